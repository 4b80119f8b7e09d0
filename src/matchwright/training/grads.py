"""Algebra on a model's gradients, by parameter name. The idea is that of Zygote.jl's `Grads`."""

from __future__ import annotations

import math
import operator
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


def _finite_norm(tensor: Tensor) -> float:
    """Of the finite entries, so that one NaN does not switch clipping off for the rest."""
    return norm if math.isfinite(norm := _norm(tensor)) else _norm(tensor[tensor.isfinite()])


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
        """A copy of each trainable `.grad` of `model`: a module, or parameters by name.

        Tied weights count once, under their first name, and sparse gradients become dense.
        """
        parameters = _trainable(model)
        values = [
            torch.zeros_like(p) if p.grad is None else _dense(p.grad.detach()).clone()
            for p in parameters.values()
        ]
        return cls._wrap(parameters, values, frozenset(n for n, p in parameters.items() if p.grad is None))

    def write_to(self, model: torch.nn.Module | Mapping[str, Tensor]) -> None:
        """Set each `.grad` of `model` to a copy, or to None if it is missing, so momentum leaves it alone."""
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
        """The parameters that the loss never reached."""
        return self._missing

    def copy(self) -> Grads:
        """One that shares no memory with this."""
        return Grads(self)

    def map(self, function: Callable[..., Tensor], *others: Operand) -> Grads:
        """`function(gradient, *the same key of each of the others)`, for each key. A number goes as it is."""
        paired = [self._paired(other) for other in others]
        missing = self._missing.intersection(*(absent for _, absent in paired))
        results = []
        for name, value in self._values.items():
            if name in missing:
                results.append(torch.zeros_like(value))
                continue
            given = [value, *(other[name] for other, _ in paired)]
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
        """`map` of `function` and `others`, into this object's own tensors."""
        mapped = self.map(function, *others)
        for name, value in self._values.items():
            value.copy_(mapped[name])
        self._missing = mapped._missing
        return self

    def __add__(self, other: Operand) -> Grads:
        return self.map(operator.add, other)

    def __sub__(self, other: Operand) -> Grads:
        return self.map(operator.sub, other)

    def __mul__(self, other: Operand) -> Grads:
        return self.map(operator.mul, other)

    def __truediv__(self, other: Operand) -> Grads:
        return self.map(operator.truediv, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Grads:
        return -self + other

    def __rtruediv__(self, other: Operand) -> Grads:
        return self.map(lambda mine, theirs: theirs / mine, other)

    def __neg__(self) -> Grads:
        return self * -1

    def add_(self, other: Mapping[str, Tensor | None], weight: float = 1.0) -> Grads:
        """Add `weight * other` in place: the sum over batches, in the memory of one."""
        if isinstance(other, Real):
            raise TypeError(f"add_ takes a mapping, not {other!r}. For a scalar, use +.")
        values, absent = self._paired(other)
        for name, value in self._values.items():
            value.add_(values[name], alpha=weight)
        self._missing &= absent
        return self

    def scale(self, factors: Mapping[str, float]) -> Grads:
        """Multiply the layers in `factors`, each named by a parameter or by a module above it."""
        by_name = dict.fromkeys(self._values, 1.0)
        for layer, factor in factors.items():
            for name in self._under(layer):
                by_name[name] *= factor
        return self._scaled(by_name)

    def clip(self, max_norm: float, groups: Iterable[str | Iterable[str]] | None = None) -> Grads:
        """Shrink each of `groups` (a layer or several; by default, all) to a norm of at most `max_norm`."""
        if not max_norm > 0:
            raise ValueError(f"clip: max_norm is {max_norm!r}. Give a number above 0.")
        if isinstance(groups, str):
            groups = [groups]
        members = [list(self._values)] if groups is None else [self._under(group) for group in groups]
        norms = {name: _finite_norm(value) for name, value in self._values.items()}
        factors = dict.fromkeys(self._values, 1.0)
        for names in members:
            norm = sum(norms[name] ** 2 for name in names) ** 0.5
            if norm > max_norm:
                factors |= {name: min(factors[name], max_norm / norm) for name in names}
        return self._scaled(factors)

    def norm(self, order: float = 2.0) -> float:
        """The norm of that `order`, of all the gradients as one vector."""
        if not any(value.numel() for value in self._values.values()):
            return 0.0
        return _norm(self.to_vector(), order)

    def dot(self, other: Mapping[str, Tensor | None]) -> float:
        """The inner product with `other`, both taken as one vector."""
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
        """All the gradients in one flat tensor."""
        return torch.cat([value.reshape(-1) for value in self._values.values()] or [torch.empty(0)])

    def from_vector(self, vector: Tensor) -> Grads:
        """`vector` cut to these keys and shapes. What is missing here stays so while its part is zero."""
        sizes = [value.numel() for value in self._values.values()]
        if vector.shape != (sum(sizes),):
            raise ValueError(f"from_vector: the shape is {list(vector.shape)}. Give {sum(sizes)} numbers.")
        parts = zip(self._values.items(), vector.detach().split(sizes) if sizes else [], strict=True)
        values = {name: part.reshape(value.shape).to(value, copy=True) for (name, value), part in parts}
        return self._wrap(values, values.values(), frozenset(n for n in self._missing if not values[n].any()))

    def _scaled(self, factors: dict[str, float]) -> Grads:
        return self._wrap(
            self._values, (value * factors[name] for name, value in self.items()), self._missing
        )

    def _under(self, layers: str | Iterable[str]) -> list[str]:
        names: dict[str, None] = {}
        for layer in [layers] if isinstance(layers, str) else layers:
            if not (found := [name for name in self._values if f"{name}.".startswith(f"{layer}.")]):
                raise ValueError(f"No gradient is named {layer!r} or lies under it. There are {list(self)}.")
            names |= dict.fromkeys(found)
        return list(names)

    def _paired(self, other: object) -> tuple[Mapping[str, Any], frozenset[str]]:
        """`other` by these keys, and what it lacks. A scalar never makes a missing gradient present."""
        if isinstance(other, Real):
            return dict.fromkeys(self._values, float(other)), self._missing
        if not isinstance(other, Mapping):
            raise TypeError(
                f"Grads cannot be paired with a {type(other).__name__}, whose meaning is ambiguous. "
                "Use a number (tensor.item()), a mapping by name, or from_vector."
            )
        self._check_pairs(other)
        if isinstance(other, Grads):
            return other._values, other._missing
        absent = frozenset(name for name in self._values if other[name] is None)
        given = {
            name: torch.as_tensor(0 if name in absent else other[name]).detach() for name in self._values
        }
        return {name: _dense(given[name]).to(mine).expand_as(mine) for name, mine in self.items()}, absent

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
