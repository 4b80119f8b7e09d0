"""An optimiser's part of a checkpoint.

Its groups mix settings (the base rate, betas) with state (the rate that a schedule has reached, a step
count). To tell them apart, a checkpoint also holds the groups as they were built. A key that is now built
otherwise is a changed setting, and takes effect. Every other key goes on from where the donor left it.
"""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from matchwright.errors import suggest
from matchwright.tuning.configs import function_name
from matchwright.tuning.errors import TuningError
from matchwright.tuning.outlines import carry_over, same

if TYPE_CHECKING:
    from torch.optim import Optimizer

log = logging.getLogger("matchwright.tuning")
Group = dict[str, Any]
Hyperparameters = Mapping[str, Any]
_NEED_BUFFERS = ("amsgrad", "centered", "momentum")  # torch makes their buffers on the first step only
_BUILT: WeakKeyDictionary[Optimizer, list[Group]] = WeakKeyDictionary()


def settings_of(groups: Sequence[Group]) -> list[Group]:
    """A copy of each group without its parameters."""
    return [
        {key: copy.deepcopy(value) for key, value in group.items() if key not in ("params", "param_names")}
        for group in groups
    ]


def base_rate(group: Group) -> Any:
    return group.get("initial_lr", group.get("lr"))


def describe(optimizer: Optimizer) -> dict[str, Any]:
    """What a checkpoint holds beside the optimiser's `state_dict`."""
    return {
        "kind": function_name(optimizer),
        "built": _BUILT.get(optimizer) or _guess_built(optimizer.param_groups, _own_defaults(optimizer)),
        "default_rate": None if optimizer in _BUILT else optimizer.defaults.get("lr"),
        "dtypes": [str(parameter.dtype) for parameter in _parameters(optimizer)],
    }


def describe_released(state: dict[str, Any]) -> dict[str, Any]:
    """The same for a checkpoint of version 1, which does not hold it."""
    return {
        "kind": None,
        "built": _guess_built(state["param_groups"], {}),
        "default_rate": None,
        "dtypes": [],
    }


def _own_defaults(optimizer: Optimizer) -> Group:
    """The first values of what an optimiser may count in its groups. Torch's own count nothing there."""
    if type(optimizer).__module__.startswith("torch."):
        return {}
    first, *others = optimizer.param_groups
    return {
        key: value
        for key, value in optimizer.defaults.items()
        if key != "lr" and all(same(group.get(key), first.get(key)) for group in others)
    }


def _guess_built(groups: Sequence[Group], defaults: Group) -> list[Group]:
    """For an optimiser that never went through `restore_checkpoint`: all but what schedulers move."""
    guessed = [group | defaults for group in settings_of(groups)]
    for group in guessed:
        if "initial_lr" in group:
            del group["lr"]
        if "max_momentum" in group:
            group.pop("betas" if "betas" in group else "momentum")
    return guessed


def guess_base_rates(optimizer: Optimizer, donor: dict[str, Any]) -> None:
    """ReduceLROnPlateau notes no base rate. If this group is built with the default, so was the donor's."""
    for group, built in zip(optimizer.param_groups, donor["built"], strict=False):
        if (
            donor["default_rate"]
            and "initial_lr" not in built
            and same(group["lr"], optimizer.defaults["lr"])
        ):
            built["lr"] = donor["default_rate"]


def apply_hyperparameters(optimizer: Optimizer, changes: Sequence[Hyperparameters]) -> None:
    """Make the optimiser what it would be, had it been built with these."""
    for group, change in zip(optimizer.param_groups, changes, strict=True):
        known = [key for key in group if key not in ("params", "param_names")]
        for key in change.keys() - known:
            raise TuningError(f"hyperparameters: the optimiser has no {key!r}. {suggest(key, known)}")
        scheduled = {}
        if "lr" in change and "initial_lr" in group:
            scheduled = {"initial_lr": change["lr"], "lr": _rescaled(group, base_rate(group), change["lr"])}
        group.update(dict(change) | scheduled)


def forget_earlier_restore(optimizer: Optimizer) -> None:
    """An optimiser that is used for a second trial holds the first one's base rate."""
    for group, built in zip(optimizer.param_groups, _BUILT.get(optimizer, []), strict=False):
        if "initial_lr" not in built:
            group.pop("initial_lr", None)


def note_built(optimizer: Optimizer) -> list[Group]:
    _BUILT[optimizer] = settings_of(optimizer.param_groups)
    return _BUILT[optimizer]


def _rescaled(group: Group, old_base: Any, new_base: Any) -> Any:
    """The same share of the base rate."""
    return new_base * (group["lr"] / old_base) if old_base and new_base else new_base


def _parameters(optimizer: Optimizer) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _merged(then: Group, reached: Group, now: Group, same_kind: bool) -> Group:
    group: Group = carry_over(then, reached, now) if same_kind else dict(now)
    if "lr" in now and "lr" in reached:
        if not same_kind or not same(base_rate(then), base_rate(now)):
            group["lr"] = _rescaled(reached, base_rate(then), base_rate(now))
        # A scheduler made after the restore starts from this, which would be the donor's.
        if "initial_lr" not in reached or not same(base_rate(then), base_rate(now)):
            group["initial_lr"] = base_rate(now)
    return group


def load(optimizer: Optimizer, saved: dict[str, Any], donor: dict[str, Any], fixed: list[Group]) -> None:
    """Go on from the donor's `saved` state. The keys in `fixed` take those values, group by group."""
    groups, reached = optimizer.param_groups, settings_of(saved["param_groups"])
    sizes, saved_sizes = (
        [len(group["params"]) for group in part] for part in (groups, saved["param_groups"])
    )
    if sizes != saved_sizes:
        raise TuningError(
            f"checkpoint: its optimiser has groups of {saved_sizes} parameters, and this one of {sizes}. "
            "List keys that choose what is trained under `frozen`."
        )
    if donor["kind"]:
        same_kind = donor["kind"] == function_name(optimizer)
    else:
        same_kind = optimizer.defaults.keys() <= reached[0].keys()
    built = copy.deepcopy(_BUILT[optimizer])
    wanted = [
        _merged(then, state, now, same_kind) | values
        for then, state, now, values in zip(donor["built"], reached, built, fixed, strict=True)
    ]
    lacks_buffers = any(
        new.get(key) and not old.get(key)
        for new, old in zip(wanted, reached, strict=True)
        for key in _NEED_BUFFERS
    )
    if same_kind and not lacks_buffers:
        merged = [
            settings | {"params": group["params"]}
            for settings, group in zip(wanted, saved["param_groups"], strict=True)
        ]
        optimizer.load_state_dict(saved | {"param_groups": merged})
        _undo_casts(optimizer, saved, donor["dtypes"])
    else:
        log.info("The optimiser starts afresh: its kind, or the buffers that it needs, changed.")
    for group, settings in zip(optimizer.param_groups, wanted, strict=True):
        group.update(settings)
    check_took(optimizer, wanted)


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


def check_took(optimizer: Optimizer, wanted: list[Group]) -> None:
    for group, settings in zip(optimizer.state_dict()["param_groups"], wanted, strict=True):
        for key, value in settings.items():
            if group.get(key) is not value and not same(group.get(key), value):
                raise TuningError(
                    f"optimiser: {key} is {group.get(key)!r} after the restore, not {value!r}. "
                    "If it wraps another optimiser, restore that one."
                )
