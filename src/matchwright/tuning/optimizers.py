"""The optimisers' and schedulers' part of a checkpoint: how they go on under a changed config.

An optimiser's groups mix settings (the base rate, betas) with state (the rate that a schedule has reached, a
step count). To tell them apart, a checkpoint also holds the groups as they were built. A key that is now
built otherwise is a changed setting, and takes effect. Every other key goes on from where the donor left it.

Most of torch's schedulers compute each rate from the one before, so a changed setting cannot be patched into
their state. The new schedule is stepped from its start to where the donor stood instead.
"""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from matchwright.errors import suggest
from matchwright.tuning.configs import function_name
from matchwright.tuning.errors import TuningError

if TYPE_CHECKING:
    from torch.optim import Optimizer

log = logging.getLogger("matchwright.tuning")
Group = dict[str, Any]  # one of an optimiser's `param_groups`
State = dict[str, Any]
_NEED_BUFFERS = ("amsgrad", "centered", "momentum")  # torch makes their buffers on the first step only
_PROGRESS = ("last_epoch", "_step_count", "best", "num_bad_epochs", "cooldown_counter")  # of a scheduler
_BUILT: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""Each optimiser's groups and each scheduler's state, as `restore` found them."""


def state_of(optimizers: list[Optimizer], schedulers: list[Any]) -> State:
    """What a checkpoint holds of them."""
    return {
        "optimizers": [(one.state_dict(), _describe(one)) for one in optimizers],
        "schedulers": [
            {"kind": function_name(one), "built": _BUILT.get(one), "state": one.state_dict()}
            for one in schedulers
        ],
    }


def restore(optimizers: list[Optimizer], schedulers: list[Any], hyperparameters: Any, state: State) -> None:
    """Note how they are built, and go on from a checkpoint's `state`, which is empty if there is none."""
    if schedulers and not optimizers:
        raise TuningError("schedulers: they are given without an optimiser. Pass theirs too.")
    count = sum(len(optimizer.param_groups) for optimizer in optimizers)
    changes = [hyperparameters] * count if isinstance(hyperparameters, Mapping) else list(hyperparameters)
    if optimizers and len(changes) != count:
        raise TuningError(f"hyperparameters: {len(changes)} given for {count} groups. Give one each.")
    for optimizer in optimizers:
        _finish_building(optimizer, schedulers, [changes.pop(0) for _ in optimizer.param_groups])
    for scheduler in schedulers:
        _BUILT[scheduler] = copy.deepcopy(scheduler.state_dict())
    saved = state.get("optimizers")
    if only := state.get("optimizer"):  # Version 1 held one, and no description of it.
        built = _guess_built(only["param_groups"], {})
        saved = [(only, {"kind": None, "built": built, "default_rate": None, "dtypes": []})]
    if optimizers and saved:
        _load(optimizers, schedulers, saved, state.get("schedulers", []), state["extra"])


def _finish_building(optimizer: Optimizer, schedulers: list[Any], changes: list[Mapping[str, Any]]) -> None:
    """Make the optimiser and its schedulers what they would be, had it been built with these `changes`."""
    groups = optimizer.param_groups
    for group, built in zip(groups, _BUILT.get(optimizer, []), strict=False):
        if "initial_lr" not in built:  # It is used for a second trial, and holds the first one's base rate.
            group.pop("initial_lr", None)
    rates = list(map(_base_rate, groups))
    for group, known, change in zip(groups, _settings_of(groups), changes, strict=True):
        for key in change.keys() - known:
            raise TuningError(f"hyperparameters: the optimiser has no {key!r}. {suggest(key, known)}")
        scheduled = {}
        if "lr" in change and "initial_lr" in group:
            scheduled = {"initial_lr": change["lr"], "lr": _rescaled(group, _base_rate(group), change["lr"])}
        group.update(dict(change) | scheduled)
    for scheduler in schedulers:
        if scheduler.optimizer is optimizer:
            _rebase(state := scheduler.state_dict(), rates, groups)
            scheduler.load_state_dict(state)
    _BUILT[optimizer] = _settings_of(groups)
    _check_took(optimizer, _BUILT[optimizer])


def _load(
    optimizers: list[Optimizer], schedulers: list[Any], saved: list[Any], donors: list[State], extra: Any
) -> None:
    """`saved` holds the donor's optimisers and `donors` its schedulers, as `state_of` gave them."""
    if len(saved) != len(optimizers):
        raise TuningError(
            f"checkpoint: it has {len(saved)} optimisers, and {len(optimizers)} are given. "
            "Pass the same ones to both calls, and list keys that add one under `frozen`."
        )
    changed = not _same([_BUILT[one] for one in optimizers], [donor["built"] for _, donor in saved])
    afresh = len(donors) != len(schedulers)  # a schedule was switched on or off
    stepped = bool(schedulers) and not afresh and _needs_stepping(schedulers, donors, changed)
    if stepped:
        _step_to(schedulers, donors)
    for optimizer, (reached, donor) in zip(optimizers, saved, strict=True):
        if any(_schedules_in([donors, extra])):
            _guess_base_rates(optimizer, donor)
        is_scheduled = afresh or (stepped and any(one.optimizer is optimizer for one in schedulers))
        _load_optimizer(optimizer, reached, donor, is_scheduled)
        # A trainer may keep a scheduler's state in `extra`, where it would bring back the donor's rate.
        _rebase(extra, list(map(_base_rate, reached["param_groups"])), optimizer.param_groups)
    if not afresh and not stepped:
        for scheduler, donor in zip(schedulers, donors, strict=True):
            _load_scheduler(scheduler, donor)


# Optimisers.


def _load_optimizer(optimizer: Optimizer, saved: State, donor: State, is_scheduled: bool) -> None:
    """Go on from the donor's `saved` state. If `is_scheduled`, what our schedule has set stays."""
    groups, theirs = optimizer.param_groups, saved["param_groups"]
    sizes, saved_sizes = ([len(group["params"]) for group in part] for part in (groups, theirs))
    if sizes != saved_sizes:
        raise TuningError(
            f"checkpoint: its optimiser has groups of {saved_sizes} parameters, and this one of {sizes}. "
            "List keys that choose what is trained under `frozen`."
        )
    if donor["kind"]:
        same_kind = donor["kind"] == function_name(optimizer)
    else:
        same_kind = optimizer.defaults.keys() <= theirs[0].keys()
    wanted, keeps_state = [], same_kind
    parts = donor["built"], _settings_of(theirs), copy.deepcopy(_BUILT[optimizer]), _settings_of(groups)
    for then, reached, built, now in zip(*parts, strict=True):
        group = _merged_group(then, reached, built, same_kind)
        if is_scheduled:  # the rate, and whatever else has moved, such as a cycled momentum
            group |= {key: one for key, one in now.items() if key == "lr" or not _same(one, built.get(key))}
        keeps_state &= not any(group.get(key) and not reached.get(key) for key in _NEED_BUFFERS)
        wanted.append(group)
    if keeps_state:
        merged = [ours | {"params": group["params"]} for ours, group in zip(wanted, theirs, strict=True)]
        optimizer.load_state_dict(saved | {"param_groups": merged})
        _undo_casts(optimizer, saved, donor["dtypes"])
    else:
        log.info("The optimiser starts afresh: its kind, or the buffers that it needs, changed.")
    for group, settings in zip(optimizer.param_groups, wanted, strict=True):
        group.update(settings)
    _check_took(optimizer, wanted)


def _merged_group(then: Group, reached: Group, now: Group, same_kind: bool) -> Group:
    group = dict(_carry_over(then, reached, now) if same_kind else now)
    if "lr" in now and "lr" in reached:
        if not same_kind or not _same(_base_rate(then), _base_rate(now)):
            group["lr"] = _rescaled(reached, _base_rate(then), _base_rate(now))
        # A scheduler made after the restore starts from this, which would be the donor's.
        if "initial_lr" not in reached or not _same(_base_rate(then), _base_rate(now)):
            group["initial_lr"] = _base_rate(now)
    return group


def _undo_casts(optimizer: Optimizer, saved: dict[str, Any], dtypes: list[str]) -> None:
    """Torch casts state to its parameter's type, which is right only if that type has changed."""
    indices = [index for group in saved["param_groups"] for index in group["params"]]
    for parameter, index, dtype in zip(_parameters(optimizer), indices, dtypes, strict=False):
        if dtype == str(parameter.dtype) and parameter in optimizer.state:
            optimizer.state[parameter] = _as_packed(optimizer.state[parameter], saved["state"].get(index))


def _as_packed(loaded: Any, packed: Any) -> Any:
    import torch

    if isinstance(loaded, torch.Tensor) and isinstance(packed, torch.Tensor):
        return loaded if loaded.dtype == packed.dtype else packed.to(loaded.device)
    if isinstance(loaded, dict) and isinstance(packed, dict):
        return {key: _as_packed(value, packed.get(key)) for key, value in loaded.items()}
    if isinstance(loaded, list | tuple) and isinstance(packed, list | tuple):
        return type(packed)(map(_as_packed, loaded, packed))
    return packed if isinstance(packed, str) else loaded


def _check_took(optimizer: Optimizer, wanted: list[Group]) -> None:
    for group, settings in zip(optimizer.state_dict()["param_groups"], wanted, strict=True):
        for key, value in settings.items():
            if group.get(key) is not value and not _same(group.get(key), value):
                raise TuningError(
                    f"optimiser: {key} is {group.get(key)!r} after the restore, not {value!r}. "
                    "If it wraps another optimiser, restore that one."
                )


def _describe(optimizer: Optimizer) -> dict[str, Any]:
    """What a checkpoint holds beside the optimiser's `state_dict`."""
    return {
        "kind": function_name(optimizer),
        "built": _BUILT.get(optimizer) or _guess_built(optimizer.param_groups, _own_defaults(optimizer)),
        "default_rate": None if optimizer in _BUILT else optimizer.defaults.get("lr"),
        "dtypes": [str(parameter.dtype) for parameter in _parameters(optimizer)],
    }


def _own_defaults(optimizer: Optimizer) -> Group:
    """The first values of what an optimiser may count in its groups. Torch's own count nothing there."""
    if type(optimizer).__module__.startswith("torch."):
        return {}
    first, *others = optimizer.param_groups
    return {
        key: value
        for key, value in optimizer.defaults.items()
        if key != "lr" and all(_same(group.get(key), first.get(key)) for group in others)
    }


def _guess_built(groups: Sequence[Group], defaults: Group) -> list[Group]:
    """For an optimiser that never went through `restore_checkpoint`: all but what schedulers move."""
    guessed = [group | defaults for group in _settings_of(groups)]
    for group in guessed:
        if "initial_lr" in group:
            del group["lr"]
        if "max_momentum" in group:
            group.pop("betas" if "betas" in group else "momentum")
    return guessed


def _guess_base_rates(optimizer: Optimizer, donor: dict[str, Any]) -> None:
    """ReduceLROnPlateau notes no base rate. If this group is built with the default, so was the donor's."""
    for group, built in zip(optimizer.param_groups, donor["built"], strict=False):
        is_unnoted = donor["default_rate"] and "initial_lr" not in built
        if is_unnoted and _same(group["lr"], optimizer.defaults["lr"]):
            built["lr"] = donor["default_rate"]


def _settings_of(groups: Sequence[Group]) -> list[Group]:
    """A copy of each group without its parameters."""
    return [
        {key: copy.deepcopy(value) for key, value in group.items() if key not in ("params", "param_names")}
        for group in groups
    ]


def _base_rate(group: Group) -> Any:
    return group.get("initial_lr", group.get("lr"))


def _rescaled(group: Group, old_base: Any, new_base: Any) -> Any:
    """The same share of the base rate."""
    return new_base * (group["lr"] / old_base) if old_base and new_base else new_base


def _parameters(optimizer: Optimizer) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


# Schedulers.


def _schedules_in(nested: Any) -> Iterator[State]:
    """Every scheduler's `state_dict` in nested state, a composite one's parts included."""
    if isinstance(nested, dict) and "last_epoch" in nested:
        yield nested
    if isinstance(nested, dict | list | tuple):
        for inner in nested.values() if isinstance(nested, dict) else nested:
            yield from _schedules_in(inner)


def _rebase(nested: Any, old_rates: list[Any], groups: Sequence[State]) -> None:
    """Move the scheduler states that start from `old_rates` to the rates that these groups have now."""
    new_rates = [group.get("initial_lr") for group in groups]
    for state in _schedules_in(nested):
        if _same(state.get("base_lrs"), old_rates) and not _same(old_rates, new_rates):
            state["base_lrs"] = list(new_rates)
            state["_last_lr"] = [group["lr"] for group in groups]


def _position(state: State) -> int:
    return next((int(one["last_epoch"]) for one in _schedules_in(state)), 0)


def _needs_stepping(schedulers: Sequence[Any], donors: Sequence[State], optimizer_changed: bool) -> bool:
    """Whether the schedules may differ from the donor's, and can be stepped without a metric."""
    from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

    changed = optimizer_changed
    for scheduler, donor in zip(schedulers, donors, strict=True):
        built = _BUILT[scheduler]
        if not isinstance(scheduler, LRScheduler) or isinstance(scheduler, ReduceLROnPlateau):
            return False
        if _position(built) > _position(donor["state"]):
            return False
        changed |= donor["kind"] != function_name(scheduler) or not _same(donor["built"], built)
        changed |= any("lr_lambdas" in state for state in _schedules_in(built))  # no state shows what they do
    return changed


def _step_to(schedulers: Sequence[Any], donors: Sequence[State]) -> None:
    behind = [
        _position(donor["state"]) - _position(_BUILT[scheduler])
        for scheduler, donor in zip(schedulers, donors, strict=True)
    ]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        for step in range(max(behind, default=0)):
            for scheduler, steps in zip(schedulers, behind, strict=True):
                if step < steps:
                    scheduler.step()


def _load_scheduler(scheduler: Any, donor: State) -> None:
    """Go on from the donor's state, under this scheduler's own settings. Another kind starts afresh."""
    if donor["kind"] != function_name(scheduler):
        return
    now, reached = copy.deepcopy(_BUILT[scheduler]), donor["state"]
    then = donor["built"] or reached | {key: now[key] for key in _PROGRESS if key in now}
    state = _carry_over(then, reached, now)
    if "_last_lr" in state:
        state["_last_lr"] = [copy.deepcopy(group["lr"]) for group in scheduler.optimizer.param_groups]
    scheduler.load_state_dict(state)


# Nested state.


def _same(first: Any, second: Any) -> bool:
    """Whether two pieces of nested state are equal."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if hasattr(first, "tolist") or hasattr(second, "tolist"):
        return _same(*(one.tolist() if hasattr(one, "tolist") else one for one in (first, second)))
    return bool(first == second)


def _carry_over(built_then: Any, reached: Any, built_now: Any) -> Any:
    """A three-way merge: the state that a donor `reached`, with the settings that are now built otherwise."""
    if _same(built_then, built_now):
        return reached
    parts = (built_then, reached, built_now)
    if all(type(part) is dict for part in parts):
        merged = dict(reached)
        for key, value in built_now.items():
            if key not in reached:
                merged[key] = value
            elif key in built_then:
                merged[key] = _carry_over(built_then[key], reached[key], value)
        return merged
    if all(isinstance(part, list | tuple) for part in parts) and len({len(part) for part in parts}) == 1:
        return type(built_now)(map(_carry_over, *parts))
    return built_now
