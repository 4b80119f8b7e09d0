"""The learning-rate schedulers' part of a checkpoint.

Most of torch's schedulers compute each rate from the one before, so a changed setting cannot be patched into
their state. The new schedule is stepped from its start to where the donor stood instead.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from matchwright.tuning.configs import function_name
from matchwright.tuning.outlines import carry_over, same

State = dict[str, Any]
_PROGRESS = ("last_epoch", "_step_count", "best", "num_bad_epochs", "cooldown_counter")
_BUILT: WeakKeyDictionary[Any, State] = WeakKeyDictionary()


def describe(scheduler: Any) -> State:
    return {"kind": function_name(scheduler), "built": _BUILT.get(scheduler), "state": scheduler.state_dict()}


def note_built(scheduler: Any) -> None:
    _BUILT[scheduler] = copy.deepcopy(scheduler.state_dict())


def states_in(nested: Any) -> Iterator[State]:
    """Every scheduler's `state_dict` in nested state, a composite one's parts included."""
    if isinstance(nested, dict) and "last_epoch" in nested:
        yield nested
    if isinstance(nested, dict | list | tuple):
        for inner in nested.values() if isinstance(nested, dict) else nested:
            yield from states_in(inner)


def rebase(nested: Any, old_rates: list[Any], groups: Sequence[State]) -> None:
    """Move the scheduler states that start from `old_rates` to the rates that these groups have now."""
    new_rates = [group.get("initial_lr") for group in groups]
    for state in states_in(nested):
        if same(state.get("base_lrs"), old_rates) and not same(old_rates, new_rates):
            state["base_lrs"] = list(new_rates)
            state["_last_lr"] = [group["lr"] for group in groups]


def _position(state: State) -> int:
    return next((int(one["last_epoch"]) for one in states_in(state)), 0)


def needs_stepping(schedulers: Sequence[Any], donors: Sequence[State], optimizer_changed: bool) -> bool:
    """Whether the schedules may differ from the donor's, and can be stepped without a metric."""
    from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

    changed = optimizer_changed
    for scheduler, donor in zip(schedulers, donors, strict=True):
        built = _BUILT[scheduler]
        if not isinstance(scheduler, LRScheduler) or isinstance(scheduler, ReduceLROnPlateau):
            return False
        if _position(built) > _position(donor["state"]):
            return False
        changed |= donor["kind"] != function_name(scheduler) or not same(donor["built"], built)
        changed |= any("lr_lambdas" in state for state in states_in(built))  # no state shows what they do
    return changed


def step_to(schedulers: Sequence[Any], donors: Sequence[State]) -> None:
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


def load(scheduler: Any, donor: State) -> None:
    """Go on from the donor's state, under this scheduler's own settings. Another kind starts afresh."""
    if donor["kind"] != function_name(scheduler):
        return
    now, reached = copy.deepcopy(_BUILT[scheduler]), donor["state"]
    then = donor["built"] or reached | {key: now[key] for key in _PROGRESS if key in now}
    state = carry_over(then, reached, now)
    if "_last_lr" in state:
        state["_last_lr"] = [copy.deepcopy(group["lr"]) for group in scheduler.optimizer.param_groups]
    scheduler.load_state_dict(state)
