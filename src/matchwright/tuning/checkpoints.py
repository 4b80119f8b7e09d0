"""A torch model, its optimisers and schedulers, and any further state as bytes: safetensors, no pickle."""

from __future__ import annotations

import json
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from matchwright.tuning import optimizers, schedules
from matchwright.tuning.errors import TuningError, check_format
from matchwright.tuning.optimizers import Group, Hyperparameters, base_rate, settings_of
from matchwright.tuning.outlines import fill, outline, same

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler

FORMAT, VERSION = "matchwright-checkpoint", 2
_WRAPPERS = ("_orig_mod", "module")  # what torch.compile and DataParallel put in a name


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def pack_checkpoint(
    model: Module,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    extra: Mapping[str, Any] | None = None,
    *,
    schedulers: LRScheduler | Sequence[LRScheduler] | None = None,
) -> bytes:
    """Equal state gives equal bytes. The model's tensors are named `model/<key of its state_dict>`."""
    from safetensors.torch import save

    weights = model.state_dict()
    parts = {
        "model": weights,
        "modules": getattr(weights, "_metadata", {}),  # each module's version
        "optimizers": [(one.state_dict(), optimizers.describe(one)) for one in _listed(optimizer)],
        "schedulers": [schedules.describe(one) for one in _listed(schedulers)],
        "extra": extra,
    }
    tensors: dict[str, Tensor] = {}
    state = {name: outline(part, name, tensors) for name, part in parts.items()}
    # One entry only: safetensors writes several in an order that changes from run to run.
    return save(tensors, metadata={FORMAT: json.dumps({"version": VERSION, "state": state})})


def _unpack(checkpoint: bytes, load: Callable[[bytes], Any], only: str | None = None) -> dict[str, Any]:
    from safetensors import SafetensorError

    try:
        header = json.loads(checkpoint[8 : 8 + int.from_bytes(checkpoint[:8], "little")])
        content = json.loads(header["__metadata__"][FORMAT])
        check_format("checkpoint", content["version"], VERSION)
        tensors = load(checkpoint)
        state = {name: fill(content["state"][name], tensors) for name in _listed(only) or content["state"]}
    except TuningError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise TuningError("checkpoint: it is damaged, or pack_checkpoint did not make it.") from error
    if state.get("optimizer"):  # as version 1 has it
        state["optimizers"] = [(state["optimizer"], optimizers.describe_released(state["optimizer"]))]
    return state


def read_extra(checkpoint: bytes) -> dict[str, Any]:
    """A checkpoint's `extra`, with NumPy arrays for tensors. It does not import torch."""
    from safetensors.numpy import load

    return _unpack(checkpoint, load, only="extra")["extra"] or {}


def restore_checkpoint(
    checkpoint: bytes | None,
    model: Module,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    hyperparameters: Hyperparameters | Sequence[Hyperparameters] | None = None,
    *,
    schedulers: LRScheduler | Sequence[LRScheduler] | None = None,
) -> dict[str, Any]:
    """Load the state under the new config, check that it took, and return the extra state.

    Call it on what was just built, also with no checkpoint. What is built as the donor's was goes on as in
    an unbroken run, and a setting that is built otherwise takes effect. `hyperparameters` count as built:
    one mapping for all parameter groups, or one for each.
    """
    from safetensors.torch import load

    state = _unpack(checkpoint, load) if checkpoint is not None else {}
    if state:
        _load_model(model, state["model"], state.get("modules", {}))
    our_optimizers, our_schedulers = _listed(optimizer), _listed(schedulers)
    built = _finish_building(our_optimizers, our_schedulers, hyperparameters or {})
    if our_optimizers and state.get("optimizers"):
        _load_training(our_optimizers, our_schedulers, built, state)
    return state.get("extra") or {}


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _load_model(model: Module, saved: dict[str, Any], modules: dict[str, Any]) -> None:
    ours = model.state_dict()
    if ours.keys() != saved.keys():
        names = {_unwrapped(name): name for name in ours}
        saved = {name if name in ours else names.get(_unwrapped(name), name): saved[name] for name in saved}
        versions = {_unwrapped(name): version for name, version in modules.items()}
        modules = {name: versions.get(_unwrapped(name), {}) for name in getattr(ours, "_metadata", {})}
    weights: Any = OrderedDict(saved)
    weights._metadata = modules
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise TuningError(
            f"checkpoint: it does not fit the model. List keys that shape it under `frozen`. {error}"
        ) from error


def _finish_building(
    ours: list[Optimizer], schedulers: list[Any], given: Hyperparameters | Sequence[Hyperparameters]
) -> list[list[Group]]:
    """Apply the hyperparameters, and note what each part then is, for the next checkpoint."""
    if schedulers and not ours:
        raise TuningError("schedulers: they are given without an optimiser. Pass theirs too.")
    count = sum(len(optimizer.param_groups) for optimizer in ours)
    changes = [given] * count if isinstance(given, Mapping) else list(given)
    if ours and len(changes) != count:
        raise TuningError(f"hyperparameters: {len(changes)} given for {count} groups. Give one each.")
    built = []
    for optimizer in ours:
        optimizers.forget_earlier_restore(optimizer)
        groups = optimizer.param_groups
        rates = [base_rate(group) for group in groups]
        optimizers.apply_hyperparameters(optimizer, [changes.pop(0) for _ in groups])
        for scheduler in schedulers:
            if scheduler.optimizer is optimizer:
                state = scheduler.state_dict()
                schedules.rebase(state, rates, groups)
                scheduler.load_state_dict(state)
        built.append(optimizers.note_built(optimizer))
        optimizers.check_took(optimizer, built[-1])
    for scheduler in schedulers:
        schedules.note_built(scheduler)
    return built


def _load_training(
    ours: list[Optimizer], schedulers: list[Any], built: list[list[Group]], state: dict[str, Any]
) -> None:
    saved, donors = state["optimizers"], state.get("schedulers", [])
    if len(saved) != len(ours):
        raise TuningError(
            f"checkpoint: it has {len(saved)} optimisers, and {len(ours)} are given. "
            "Pass the same ones to both calls, and list keys that add one under `frozen`."
        )
    changed = not same(built, [donor["built"] for _, donor in saved])
    afresh = len(donors) != len(schedulers)  # a schedule was switched on or off
    stepped = bool(schedulers) and not afresh and schedules.needs_stepping(schedulers, donors, changed)
    if stepped:
        schedules.step_to(schedulers, donors)
    for optimizer, before, (reached, donor) in zip(ours, built, saved, strict=True):
        if any(schedules.states_in([donors, state["extra"]])):
            optimizers.guess_base_rates(optimizer, donor)
        scheduled = afresh or (stepped and any(one.optimizer is optimizer for one in schedulers))
        fixed = _set_by_schedule(optimizer, before) if scheduled else [{} for _ in before]
        optimizers.load(optimizer, reached, donor, fixed)
        # A trainer may keep a scheduler's state in `extra`, where it would bring back the donor's rate.
        schedules.rebase(
            state["extra"], list(map(base_rate, reached["param_groups"])), optimizer.param_groups
        )
    if not afresh and not stepped:
        for scheduler, donor in zip(schedulers, donors, strict=True):
            schedules.load(scheduler, donor)


def _set_by_schedule(optimizer: Optimizer, built: list[Group]) -> list[Group]:
    """Each group's rate, and whatever else has moved since it was built, such as a cycled momentum."""
    return [
        {key: value for key, value in now.items() if key == "lr" or not same(value, before.get(key))}
        for now, before in zip(settings_of(optimizer.param_groups), built, strict=True)
    ]
