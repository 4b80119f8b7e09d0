"""Algebra on a model's gradients, by parameter name. The idea is that of Zygote.jl's `Grads`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor

Operand = Mapping[str, Tensor | None] | float


def _dense(gradient: Tensor) -> Tensor:
    return gradient.to_dense() if gradient.is_sparse else gradient


def _wide(tensor: Tensor) -> Tensor:
    """In float32 at least: a sum of float16 overflows at 65,504."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _norm(tensor: Tensor, order: float = 2.0) -> float:
    norm = float(torch.linalg.vector_norm(_wide(tensor), order))
    if math.isinf(norm):  # the squares of finite numbers may overflow
        widest = torch.promote_types(tensor.dtype, torch.float64)
        return float(torch.linalg.vector_norm(tensor.cpu().to(widest), order))
    return norm


class Grads(Mapping[str, Tensor]):
    """Gradients by parameter name. A missing one reads as zeros, and is written back as missing.

    Args:
        gradients: Tensors by name, which are copied.
    """

    __slots__ = ("_missing", "_values")
    # Without this, `numpy.float64(2) * grads` would treat the keys as an array.
    __array_ufunc__ = None

    def __init__(self, gradients: Mapping[str, Tensor]) -> None:
        if not isinstance(gradients, Mapping) or not all(isinstance(g, Tensor) for g in gradients.values()):
            raise TypeError("Grads takes a mapping from names to tensors. For a model, use Grads.of(model).")
        self._values = {name: _dense(gradient.detach()).clone() for name, gradient in gradients.items()}
        self._missing: frozenset[str] = gradients._missing if isinstance(gradients, Grads) else frozenset()

    @classmethod
    def _wrap(cls, names: Iterable[str], values: Iterable[Tensor], missing: frozenset[str]) -> Grads:
        grads = cls.__new__(cls)
        grads._values, grads._missing = dict(zip(names, values, strict=True)), missing
        return grads

    @classmethod
    def of(cls, model: torch.nn.Module | Mapping[str, Tensor]) -> Grads:
        """A copy of each trainable parameter's `.grad`. Tied weights count once, under their first name.

        Args:
            model: A module, or parameters by name.
        """
        parameters = _trainable(model)
        values = [
            torch.zeros_like(p) if p.grad is None else _dense(p.grad.detach()).clone()
            for p in parameters.values()
        ]
        return cls._wrap(parameters, values, frozenset(n for n, p in parameters.items() if p.grad is None))

    def write_to(self, model: torch.nn.Module | Mapping[str, Tensor]) -> None:
        """Set each `.grad` to a copy, or to None where it is missing, so that momentum leaves it alone.

        Args:
            model: A module, or parameters by name, with these keys and shapes.
        """
        parameters = _trainable(model)
        self._check_pairs(parameters)
        for name, parameter in parameters.items():
            parameter.grad = None if name in self._missing else self._values[name].to(parameter, copy=True)

    def __getitem__(self, name: str) -> Tensor:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(
            isinstance(other[name], Tensor) and torch.equal(value, other[name])
            for name, value in self.items()
        )

    def __repr__(self) -> str:
        shapes = (f"{n}: {'missing' if n in self._missing else list(g.shape)}" for n, g in self.items())
        return f"Grads({', '.join(shapes)})"

    @property
    def missing(self) -> frozenset[str]:
        return self._missing

    def copy(self) -> Grads:
        return Grads(self)

    def map(self, function: Callable[..., Tensor], *others: Operand) -> Grads:
        """`function(gradient, *the same key of each other)`, for each key. A scalar is passed as it is.

        Args:
            function: Returns a tensor of the gradient's shape.
            *others: Mappings with the same keys, or numbers.
        """
        paired = [self._paired(other) for other in others]
        missing = self._missing.intersection(*(absent for _, absent in paired))
        results = []
        for index, (name, value) in enumerate(self._values.items()):
            if name in missing:
                results.append(torch.zeros_like(value))
                continue
            given = [value, *(other[index] if isinstance(other, list) else other for other, _ in paired)]
            result = function(*given)
            if not isinstance(result, Tensor) or result.shape != value.shape:
                found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
                raise ValueError(
                    f"map: {name!r} became {found}. Return a tensor of shape {list(value.shape)}."
                )
            memory = {one.untyped_storage().data_ptr() for one in given if isinstance(one, Tensor)}
            shared = result.untyped_storage().data_ptr() in memory
            results.append(result.detach().clone() if shared else result.detach())
        return self._wrap(self._values, results, missing)

    def map_(self, function: Callable[..., Tensor], *others: Operand) -> Grads:
        """`map`, into this object's own tensors.

        Args:
            function: Returns a tensor of the gradient's shape.
            *others: Mappings with the same keys, or numbers.
        """
        mapped = self.map(function, *others)
        for name, value in self._values.items():
            value.copy_(mapped[name])
        self._missing = mapped._missing
        return self

    def _arithmetic(self, kernel: Callable[..., Any], other: Operand) -> Grads:
        operand, absent = self._paired(other)
        missing = self._missing & absent
        results = kernel(list(self._values.values()), operand) if self._values else []
        grads = self._wrap(self._values, results, missing)
        for name in missing:
            grads._values[name].zero_()
        return grads

    def __add__(self, other: Operand) -> Grads:
        return self._arithmetic(torch._foreach_add, other)

    def __sub__(self, other: Operand) -> Grads:
        return self._arithmetic(torch._foreach_sub, other)

    def __mul__(self, other: Operand) -> Grads:
        return self._arithmetic(torch._foreach_mul, other)

    def __truediv__(self, other: Operand) -> Grads:
        return self._arithmetic(torch._foreach_div, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Grads:
        return -self + other

    def __rtruediv__(self, other: Operand) -> Grads:
        return self.map(lambda mine, theirs: theirs / mine, other)

    def __neg__(self) -> Grads:
        return self * -1

    def add_(self, other: Mapping[str, Tensor | None], weight: float = 1.0) -> Grads:
        """Add `weight * other` in place: the sum over batches, in the memory of one.

        Args:
            other: A mapping with the same keys.
            weight: Its factor.
        """
        values, absent = self._paired(other)
        if not isinstance(values, list):
            raise TypeError(f"add_ takes a mapping, not {other!r}. For a scalar, use +.")
        if values:
            torch._foreach_add_(list(self._values.values()), values, alpha=weight)
        self._missing &= absent
        return self

    def scale(self, factors: Mapping[str, float]) -> Grads:
        """Multiply each layer, named by a parameter or by a module above it, by its factor.

        Args:
            factors: By layer. Other layers stay as they are.
        """
        by_name = dict.fromkeys(self._values, 1.0)
        for layer, factor in factors.items():
            for name in self._under(layer):
                by_name[name] *= factor
        return self._scaled(by_name)

    def clip(self, max_norm: float, groups: Iterable[str | Iterable[str]] | None = None) -> Grads:
        """Shrink each group (a layer or several; by default, everything) to a norm of at most `max_norm`.

        Args:
            max_norm: Above 0.
            groups: Each is the name of a parameter or a module, or several such.
        """
        if not max_norm > 0:
            raise ValueError(f"clip: max_norm is {max_norm!r}. Give a number above 0.")
        if isinstance(groups, str):
            groups = [groups]
        members = [list(self._values)] if groups is None else [self._under(group) for group in groups]
        norms, factors = self._norms(), dict.fromkeys(self._values, 1.0)
        for names in members:
            norm = sum(norms[name] ** 2 for name in names) ** 0.5
            if norm > max_norm:
                factors |= {name: min(factors[name], max_norm / norm) for name in names}
        return self._scaled(factors)

    def norm(self, order: float = 2.0) -> float:
        """The norm of all the gradients as one vector.

        Args:
            order: As in `torch.linalg.vector_norm`.
        """
        if not any(value.numel() for value in self._values.values()):
            return 0.0
        return _norm(self.to_vector(), order)

    def dot(self, other: Mapping[str, Tensor | None]) -> float:
        """The inner product with other gradients, both taken as one vector.

        Args:
            other: A mapping with the same keys.
        """
        if not isinstance(other, Mapping):
            raise TypeError(f"dot takes Grads or a mapping by name, not {type(other).__name__}.")
        wide = self._wrap(self._values, map(_wide, self._values.values()), self._missing)
        return float(sum(product.sum() for product in (wide * other).values()))

    def flow(self) -> dict[str, tuple[float, float]]:
        """The mean and the largest absolute gradient of each layer, which is the module that holds it."""
        layers: dict[str, list[Tensor]] = {}
        for name, value in self._values.items():
            if value.numel():
                layers.setdefault(name.rpartition(".")[0] or name, []).append(value.reshape(-1))
        sizes = {layer: _wide(torch.cat(values)).abs() for layer, values in layers.items()}
        return {layer: (float(size.mean()), float(size.max())) for layer, size in sizes.items()}

    def to_vector(self) -> Tensor:
        return torch.cat([value.reshape(-1) for value in self._values.values()] or [torch.empty(0)])

    def from_vector(self, vector: Tensor) -> Grads:
        """`vector` cut to these keys and shapes. What is missing here stays so while its part is zero.

        Args:
            vector: In the order of `to_vector`.
        """
        sizes = [value.numel() for value in self._values.values()]
        if vector.shape != (sum(sizes),):
            raise ValueError(f"from_vector: the shape is {list(vector.shape)}. Give {sum(sizes)} numbers.")
        parts = zip(self._values.items(), vector.detach().split(sizes) if sizes else [], strict=True)
        values = {name: part.reshape(value.shape).to(value, copy=True) for (name, value), part in parts}
        return self._wrap(values, values.values(), frozenset(n for n in self._missing if not values[n].any()))

    def _norms(self) -> dict[str, float]:
        """Of each gradient's finite entries, so that one NaN does not switch clipping off for the rest."""
        norms = torch._foreach_norm(list(map(_wide, self._values.values()))) if self._values else []
        return {
            name: norm if math.isfinite(norm) else _norm(value[value.isfinite()])
            for (name, value), norm in zip(self._values.items(), map(float, norms), strict=True)
        }

    def _scaled(self, factors: dict[str, float]) -> Grads:
        values = torch._foreach_mul(list(self._values.values()), list(factors.values())) if factors else []
        return self._wrap(self._values, values, self._missing)

    def _under(self, layers: str | Iterable[str]) -> list[str]:
        names: dict[str, None] = {}
        for layer in [layers] if isinstance(layers, str) else layers:
            if not (found := [name for name in self._values if f"{name}.".startswith(f"{layer}.")]):
                raise ValueError(f"No gradient is named {layer!r} or lies under it. There are {list(self)}.")
            names |= dict.fromkeys(found)
        return list(names)

    def _paired(self, other: object) -> tuple[list[Tensor] | float, frozenset[str]]:
        """`other` in this key order, and what it lacks. A scalar never makes a missing gradient present."""
        if isinstance(other, Real):
            return float(other), self._missing
        if not isinstance(other, Mapping):
            raise TypeError(
                f"Grads cannot be paired with a {type(other).__name__}, whose meaning is ambiguous. "
                "Use a number (tensor.item()), a mapping by name, or from_vector."
            )
        self._check_pairs(other)
        if isinstance(other, Grads):
            return [other._values[name] for name in self._values], other._missing
        values = [
            torch.zeros_like(mine) if other[name] is None else _dense(torch.as_tensor(other[name]).detach())
            for name, mine in self._values.items()
        ]
        expanded = [value.to(mine).expand_as(mine) for value, mine in zip(values, self.values(), strict=True)]
        return expanded, frozenset(name for name in self._values if other[name] is None)

    def _check_pairs(self, other: Mapping[str, Any]) -> None:
        if self._values.keys() != other.keys():
            raise ValueError(
                f"The keys differ. Only here: {sorted(self.keys() - other.keys())}. "
                f"Only in the other: {sorted(other.keys() - self.keys())}."
            )
        for name, mine in self._values.items():
            if (shape := getattr(other[name], "shape", ())) not in (mine.shape, ()):
                raise ValueError(f"The shapes of {name!r} differ: {list(mine.shape)} and {list(shape)}.")


def _trainable(model: torch.nn.Module | Mapping[str, Tensor]) -> dict[str, Tensor]:
    if not isinstance(model, torch.nn.Module | Mapping):
        raise TypeError(f"Give a module or a mapping from names to parameters, not a {type(model).__name__}.")
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, parameter in model.named_parameters() if isinstance(model, torch.nn.Module) else model.items():
        if parameter.requires_grad:
            first_names.setdefault(id(parameter), (name, parameter))
    return dict(first_names.values())
