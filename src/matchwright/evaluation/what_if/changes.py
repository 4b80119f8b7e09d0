"""The changes that a what-if replays, and how they are typed."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from matchwright.data.arrays import UNTOLD, Episodes
from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER
from matchwright.errors import InputError, suggest
from matchwright.evaluation.alterations import scale_arrivals
from matchwright.evaluation.lineup import flag_of
from matchwright.problems import Problem, Trait

_MOST_SETTINGS = 100
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?"

Change = dict[tuple[str, str], float]
"""A number for each lever and the resource that it moves, or "" for none. They apply in this order."""


@dataclass(frozen=True)
class _Lever:
    least: float
    most: float
    words: str  # for a number {0} and a resource {1}
    label: str  # of the axis in a sweep; {} is the resource
    each: str = ""  # what the setting counts, if that can have a cost
    needs: tuple[Trait, ...] = ()
    refusal: str = ""  # of a problem that lacks them; {} is the problem


_NO_CAPACITY = "what-if: a vehicle has no capacity to change. Give --set-fleet N."
_NO_FLEET = (
    "--set-fleet: only dispatch has a fleet, and this is {}. "
    "Give --add-capacity NAME=1 for one more like NAME, or --set-capacity NAME=0 for one less."
)
_of_capacity = partial(_Lever, needs=(Trait.LISTED_EDGES,), refusal=_NO_CAPACITY)
_LEVERS = {
    "scale_capacity": _of_capacity(0, 1000, "every capacity times {0:g}", "Factor on every capacity"),
    "set_capacity": _of_capacity(
        0, LARGEST_NUMBER, "a capacity of {0:,.10g} for {1}", "Capacity of {}", "unit"
    ),
    "add_capacity": _of_capacity(
        -LARGEST_NUMBER, LARGEST_NUMBER, "{0:,.10g} {2} capacity for {1}", "Capacity added to {}", "unit"
    ),
    "set_fleet": _Lever(1, 100_000, "a fleet of {0:,}", "Vehicles", "vehicle", (Trait.PLACES,), _NO_FLEET),
    "scale_demand": _Lever(0.01, 10, "{0:g} times the demand", "Factor on the demand"),
}


def in_words(change: Change) -> str:
    """Such as "a fleet of 20 and 1.5 times the demand"."""
    parts = [
        _LEVERS[lever].words.format(abs(number), name, "less" if number < 0 else "more")
        for (lever, name), number in change.items()
    ]
    return " and ".join(parts) or "no change"


def as_keywords(change: Change) -> dict[str, Any]:
    """Those of `what_if`."""
    keywords: dict[str, Any] = {}
    for (lever, name), number in change.items():
        keywords[lever] = keywords.get(lever, {}) | {name: number} if name else number
    return keywords


def with_demand(episodes: Episodes, factor: float, seed: int) -> Episodes:
    """`factor` times the arrivals, as `scale_arrivals` draws them from `seed`, and forecasts to match."""
    changed = scale_arrivals(episodes, factor, np.random.default_rng(seed))
    return replace(
        changed,
        forecast=np.where(episodes.forecast == UNTOLD, UNTOLD, changed.arrival_counts),
        stated_forecast=None if episodes.stated_forecast is None else factor * episodes.stated_forecast,
    )


@dataclass(frozen=True)
class Question:
    """One change, or in a sweep one for each setting."""

    changes: list[Change]
    swept: str = ""  # what the settings are, in words
    settings: tuple[float, ...] = ()
    each: str = ""  # what they count: vehicle or unit, if either
    cost: float | None = None  # of one of those, an episode

    def check_suits(self, problem: Problem) -> None:
        """Refuse a change to something that the problem does not have."""
        for lever, _ in self.changes[0]:
            if problem.lacks(_LEVERS[lever].needs):
                raise InputError(_LEVERS[lever].refusal.format(problem))

    def check_names(self, episodes: Episodes) -> None:
        """Refuse a resource that no episode lists."""
        listed = [episodes.resource_ids[index] for index in np.unique(episodes.resource)]
        for lever, name in self.changes[0]:
            if name and name not in listed:
                raise InputError(f"{flag_of(lever)}: there is no resource {name!r}. {suggest(name, listed)}")


def read_question(cost: Any, levers: dict[str, Any]) -> Question:
    """A number may be a list or FROM:TO:STEP instead, in one place, and that setting is swept."""
    typed: dict[tuple[str, str], Any] = {}
    for lever, given in levers.items():
        if given is not None:
            amounts = _by_resource(lever, given) if _LEVERS[lever].each == "unit" else {"": given}
            typed |= {(lever, name): amount for name, amount in amounts.items()}
    numbers = {key: _numbers(key[0], given) for key, given in typed.items()}
    swept = [key for key, given in typed.items() if _is_sweep(given)]
    if len(swept) > 1:
        flags = " and ".join(flag_of(lever) for lever, _ in swept[:2])
        raise InputError(f"{flags} both sweep a setting. Give a single number for all but one.")
    if cost is not None:
        if isinstance(cost, bool) or not (isinstance(cost, Real) and 0 <= float(cost) < math.inf):
            raise InputError(f"--cost: {cost!r:.60} is no cost. Give a number of 0 or more.")
        if not swept or not _LEVERS[swept[0][0]].each:
            raise InputError(
                "--cost finds the best size in a sweep. Add --set-fleet FROM:TO:STEP, or sweep one "
                "resource's capacity."
            )
    fixed = {key: settings[0] for key, settings in numbers.items()}
    if not swept:
        return Question([fixed])
    [key], moved = swept, _LEVERS[swept[0][0]]
    changes = [fixed | {key: setting} for setting in numbers[key]]
    return Question(changes, moved.label.format(key[1]), tuple(numbers[key]), moved.each, cost)


def _by_resource(lever: str, given: Any) -> dict[str, Any]:
    """A dict, or NAME=N texts. A name may hold `=` itself, and an integer stands for its digits."""
    if hasattr(given, "items"):
        pairs = list(given.items())
    else:
        texts = given if isinstance(given, list | tuple) else [given]
        pairs = [str(text).rpartition("=")[::2] for text in texts]
    amounts = {}
    for key, amount in pairs:
        name = str(key).strip(ID_PADDING)
        if not name:
            raise InputError(
                f"{flag_of(lever)}: {amount!r} names no resource. Write NAME=N, as in Queens=250."
            )
        if name in amounts:
            raise InputError(
                f"{flag_of(lever)}: {name!r} is given twice. To sweep it, write NAME=FROM:TO:STEP."
            )
        amounts[name] = amount
    return amounts


def _is_sweep(given: Any) -> bool:
    return ":" in given if isinstance(given, str) else isinstance(given, Iterable)


def _numbers(lever: str, given: Any) -> list[float]:
    if not _is_sweep(given):
        return [_number(lever, given)]
    settings = list(islice(_range(lever, given) if isinstance(given, str) else given, _MOST_SETTINGS + 1))
    if not 0 < len(settings) <= _MOST_SETTINGS:
        raise InputError(f"{flag_of(lever)}: give a sweep at least 1 and at most {_MOST_SETTINGS} settings.")
    return sorted({_number(lever, setting) for setting in settings})


def _range(lever: str, text: str) -> Iterable[float]:
    """In decimal, so that 0.8:1.2:0.1 passes through 1 exactly and ends on 1.2."""
    parts = [part.strip() for part in text.split(":")]
    if len(parts) == 3 and all(re.fullmatch(_NUMBER, part) for part in parts):
        first, last, step = map(Decimal, parts)
        if step > 0 and first <= last:
            return (float(first + count * step) for count in range(int((last - first) / step) + 1))
    raise InputError(f"{flag_of(lever)}: {text!r} is no sweep. Write FROM:TO:STEP, rising, as in 10:50:10.")


def _number(lever: str, given: Any) -> float:
    flag, limits = flag_of(lever), _LEVERS[lever]
    is_text = isinstance(given, str) and re.fullmatch(_NUMBER, given.strip())
    if not is_text and (isinstance(given, bool) or not isinstance(given, Real | Decimal)):
        raise InputError(
            f"{flag}: {given!r:.60} is no number. Write one such as 1.5, or FROM:TO:STEP to sweep."
        )
    if not limits.least <= (number := float(given)) <= limits.most:
        raise InputError(f"{flag}: {number:g} is out of range. Give {limits.least:g} to {limits.most:g}.")
    if limits.each == "vehicle" and not number.is_integer():
        raise InputError(f"{flag}: {number:g} is no number of vehicles. Give a whole number.")
    return int(number) if limits.each == "vehicle" else number
