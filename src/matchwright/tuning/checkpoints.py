"""A torch model, its optimiser and any further state as bytes, in safetensors and without pickle."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from matchwright.tuning.errors import TuningError, check_format, suggest

if TYPE_CHECKING:
    import torch

FORMAT, VERSION = "matchwright-checkpoint", 1
Hyperparameters = Mapping[str, Any]


def _outline(value: Any, path: str, tensors: dict[str, torch.Tensor]) -> Any:
    """`value` as JSON, with its tensors and arrays moved into `tensors`."""
    import torch

    if isinstance(value, torch.Tensor | np.ndarray):
        is_array = isinstance(value, np.ndarray)
        tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value.detach().cpu()
        while path in tensors:
            path += "'"
        # Safetensors refuses shared memory, which tied weights have.
        tensors[path] = tensor.clone(memory_format=torch.contiguous_format)
        return {"array" if is_array else "tensor": path}
    if isinstance(value, Mapping):
        pairs = [[_outline(k, path, tensors), _outline(v, f"{path}/{k}", tensors)] for k, v in value.items()]
        return {"dict": pairs}
    if isinstance(value, list | tuple):
        items = [_outline(item, f"{path}/{index}", tensors) for index, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TuningError(
        f"{path}: a {type(value).__name__} cannot go in a checkpoint. "
        "Use tensors, arrays, numbers, text, lists and dicts."
    )


def _fill(outline: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    if not isinstance(outline, dict):
        return outline
    [(kind, content)] = outline.items()
    if kind in ("tensor", "array"):
        return tensors[content] if kind == "tensor" else np.asarray(tensors[content])
    if kind == "dict":
        return {_fill(key, tensors): _fill(value, tensors) for key, value in content}
    items = [_fill(item, tensors) for item in content]
    return items if kind == "list" else tuple(items)


def pack_checkpoint(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    extra: Mapping[str, Any] | None = None,
) -> bytes:
    """Equal state gives equal bytes. The model's tensors are named `model/<key of its state_dict>`."""
    from safetensors.torch import save

    tensors: dict[str, torch.Tensor] = {}
    parts = {"model": model.state_dict(), "optimizer": optimizer and optimizer.state_dict(), "extra": extra}
    state = {name: _outline(part, name, tensors) for name, part in parts.items()}
    # One entry only: safetensors writes several in an order that changes from run to run.
    return save(tensors, metadata={FORMAT: json.dumps({"version": VERSION, "state": state})})


def _unpack(checkpoint: bytes, load: Callable[[bytes], Any], *parts: str) -> dict[str, Any]:
    from safetensors import SafetensorError

    try:
        header = json.loads(checkpoint[8 : 8 + int.from_bytes(checkpoint[:8], "little")])
        content = json.loads(header["__metadata__"][FORMAT])
        check_format("checkpoint", content["version"], VERSION)
        tensors = load(checkpoint)
        return {name: _fill(content["state"][name], tensors) for name in parts}
    except TuningError:
        raise
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise TuningError("checkpoint: it is damaged, or pack_checkpoint did not make it.") from error


def read_extra(checkpoint: bytes) -> dict[str, Any]:
    """A checkpoint's `extra`, with NumPy arrays for tensors. It does not import torch."""
    from safetensors.numpy import load

    return _unpack(checkpoint, load, "extra")["extra"] or {}


def restore_checkpoint(
    checkpoint: bytes | None,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    hyperparameters: Hyperparameters | Sequence[Hyperparameters] | None = None,
) -> dict[str, Any]:
    """Load the state, apply the new config, check that it took, and return the extra state.

    Loading an optimiser's state brings back its old learning rate. Here it keeps the settings that it was
    built with, and then takes `hyperparameters`: one mapping for all parameter groups, or one for each.
    """
    from safetensors.torch import load

    state = _unpack(checkpoint, load, "model", "optimizer", "extra") if checkpoint is not None else {}
    if state:
        try:
            model.load_state_dict(state["model"])
        except RuntimeError as error:
            raise TuningError(
                f"checkpoint: it does not fit the model. List keys that shape it under `frozen`. {error}"
            ) from error
    if optimizer is not None:
        wanted = _wanted_settings(optimizer, hyperparameters or {})
        if state.get("optimizer"):
            optimizer.load_state_dict(state["optimizer"])
        for group, settings in zip(optimizer.param_groups, wanted, strict=True):
            group.update(settings)
        _check_settings_took(optimizer, wanted)
    return state.get("extra") or {}


def _wanted_settings(
    optimizer: torch.optim.Optimizer, given: Hyperparameters | Sequence[Hyperparameters]
) -> list[dict[str, Any]]:
    groups = optimizer.param_groups
    changes = [given] * len(groups) if isinstance(given, Mapping) else given
    if len(changes) != len(groups):
        raise TuningError(f"hyperparameters: {len(changes)} given for {len(groups)} groups. Give one each.")
    wanted = []
    for group, change in zip(groups, changes, strict=True):
        current = {key: value for key, value in group.items() if key not in ("params", "param_names")}
        for key in change.keys() - current.keys():
            raise TuningError(f"hyperparameters: the optimiser has no {key!r}. {suggest(key, current)}")
        # A scheduler made after the restore starts from initial_lr, which would be the donor's.
        if "initial_lr" not in current or "lr" in change:
            current["initial_lr"] = change.get("lr", current.get("lr"))
        wanted.append(current | dict(change))
    return wanted


def _check_settings_took(optimizer: torch.optim.Optimizer, wanted: list[dict[str, Any]]) -> None:
    for group, settings in zip(optimizer.state_dict()["param_groups"], wanted, strict=True):
        for key, value in settings.items():
            if group.get(key) is not value and group.get(key) != value:
                raise TuningError(
                    f"optimiser: {key} is {group.get(key)!r} after the restore, not {value!r}. "
                    "If it wraps another optimiser, restore that one."
                )
