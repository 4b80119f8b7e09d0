"""The changes that a what-if replays: how they are typed, and what they do to episodes."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, UNTOLD, Episodes, Floats, Offsets, offsets
from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER
from matchwright.errors import InputError
from matchwright.evaluation.alterations import scale_arrivals
from matchwright.problems import Problem, Trait

_DECIMALS = 9  # so that 100 x 0.29 is 29, and fits 29 matches


@dataclass(frozen=True)
class Change:
    """Each field is a keyword of `what_if`. Capacities are scaled first, then set, then added to."""

    scale_capacity: float | None = None
    set_capacity: Mapping[str, float] = field(default_factory=dict)
    add_capacity: Mapping[str, float] = field(default_factory=dict)
    set_fleet: int | None = None
    scale_demand: float | None = None

    def __str__(self) -> str:
        parts = [] if self.scale_capacity is None else [f"every capacity times {self.scale_capacity:g}"]
        parts += [f"a capacity of {amount:,.10g} for {name}" for name, amount in self.set_capacity.items()]
        for name, amount in self.add_capacity.items():
            parts.append(f"{abs(amount):,.10g} {'less' if amount < 0 else 'more'} capacity for {name}")
        if self.set_fleet is not None:
            parts.append(f"a fleet of {self.set_fleet:,}")
        if self.scale_demand is not None:
            parts.append(f"{self.scale_demand:g} times the demand")
        return " and ".join(parts) or "no change"

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None and value != {}}

    def check_suits(self, problem: Problem) -> None:
        """Refuse a change to something that the problem does not have."""
        for lever in self.to_dict():
            if problem.lacks(_LEVERS[lever].needs):
                raise InputError(_LEVERS[lever].refusal.format(problem))

    def check_names(self, episodes: Episodes) -> None:
        """Refuse a resource that no episode lists."""
        listed = [episodes.resource_ids[index] for index in np.unique(episodes.resource)]
        for flag, names in (("--set-capacity", self.set_capacity), ("--add-capacity", self.add_capacity)):
            for name in names:
                if name not in listed:
                    raise InputError(
                        f"{flag}: there is no resource {name!r}. The nearest are {_nearest(name, listed)}."
                    )


def _nearest(name: str, known: list[str]) -> str:
    def likeness(other: str) -> float:
        return difflib.SequenceMatcher(None, name.casefold(), other.casefold()).ratio()

    return ", ".join(map(repr, sorted(known, key=likeness, reverse=True)[:3]))


def with_capacities(episodes: Episodes, change: Change) -> Episodes:
    """A resource changes only in the episodes that list it."""
    capacity = episodes.capacity.copy()
    if change.scale_capacity not in (None, 1):
        capacity = np.round(capacity * change.scale_capacity, _DECIMALS)
    for name, amount in change.set_capacity.items():
        capacity[_rows_of(episodes, name)] = amount
    for name, amount in change.add_capacity.items():
        rows = _rows_of(episodes, name)
        if amount:
            capacity[rows] = _added(capacity[rows], amount, name)
    return replace(episodes, capacity=capacity)


def _rows_of(episodes: Episodes, name: str) -> Offsets:
    if name not in episodes.resource_ids:  # The days to fit on may lack it.
        return np.zeros(0, np.int64)
    return np.flatnonzero(episodes.resource == episodes.resource_ids.index(name))


def _added(capacity: Floats, amount: float, name: str) -> Floats:
    total = np.round(capacity + amount, _DECIMALS)
    if np.any(total < 0):
        raise InputError(
            f"--add-capacity: {amount:g} would leave {name!r} below 0, since it has {capacity.min():g} in "
            "some episodes. Take less, or close it with --set-capacity."
        )
    return total


def with_fleet(episodes: Episodes, size: int) -> Episodes:
    """The vehicles that stay, or that get a twin, are evenly spaced along each roster."""
    rows = []
    for first, count in zip(episodes.resource_start, episodes.resource_counts, strict=False):
        if size <= count:
            rows.append(first + _evenly_spaced(size, count))
        elif count:
            rows.append(first + np.append(np.arange(count), _evenly_spaced(size - count, count)))
        else:
            raise InputError("--set-fleet: an episode has no vehicle to copy. List one, or leave it out.")
    return _with_vehicles(episodes, rows)


def with_vehicle_at(episodes: Episodes, place: str) -> Episodes:
    """One more vehicle, which starts at the `place` of this id and works throughout."""
    if place not in episodes.place_ids:  # The days to fit on may lack it.
        return episodes
    rosters = zip(episodes.resource_start, episodes.resource_counts, strict=False)
    larger = _with_vehicles(episodes, [np.append(first + np.arange(count), 0) for first, count in rosters])
    columns = larger.columns("resource")
    added = {
        "place": episodes.place_ids.index(place),
        "shift_start": EARLIEST,
        "shift_end": LATEST,
        "breaks": LATEST,
    }
    for name in added.keys() & columns:
        columns[name][larger.resource_start[1:] - 1] = added[name]
    return larger


def _evenly_spaced(wanted: int, among: int) -> Offsets:
    return (2 * np.arange(wanted) + 1) * among // (2 * wanted)


def _with_vehicles(episodes: Episodes, rosters: list[Offsets]) -> Episodes:
    """Each roster is made of these rows. Those past its old length are new vehicles, with new ids."""
    rows, sizes = np.concatenate(rosters), [len(roster) for roster in rosters]
    columns: dict[str, Any] = {name: column[rows] for name, column in episodes.columns("resource").items()}
    starts = offsets(sizes)
    added = np.arange(len(rows)) - np.repeat(starts[:-1] + episodes.resource_counts, sizes)
    columns["resource"][added >= 0] = len(episodes.resource_ids) + added[added >= 0]
    return replace(
        episodes,
        resource_ids=episodes.resource_ids
        + tuple(f"added-{number + 1}" for number in range(added.max() + 1)),
        resource_start=starts,
        resource_extras=episodes.resource_extras.take(rows),
        **columns,
    )


def with_demand(episodes: Episodes, factor: float, seed: int) -> Episodes:
    """`factor` times the arrivals, as `scale_arrivals` draws them from `seed`, and forecasts to match."""
    changed = scale_arrivals(episodes, factor, np.random.default_rng(seed))
    return replace(
        changed,
        forecast=np.where(episodes.forecast == UNTOLD, UNTOLD, changed.arrival_counts),
        stated_forecast=None if episodes.stated_forecast is None else factor * episodes.stated_forecast,
    )


MOST_SETTINGS = 100
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?"


@dataclass(frozen=True)
class _Lever:
    least: float
    most: float
    label: str  # of the axis in a sweep; {} is the resource
    each: str = ""  # what the setting counts, if that can have a cost
    is_whole: bool = False
    needs: tuple[Trait, ...] = ()
    refusal: str = ""  # of a problem that lacks them; {} is the problem


_of_capacity = partial(
    _Lever,
    needs=(Trait.LISTED_EDGES,),
    refusal="what-if: a vehicle has no capacity to change. Give --set-fleet N.",
)
_NO_FLEET = (
    "--set-fleet: only dispatch has a fleet, and this is {}. "
    "Give --add-capacity NAME=1 for one more like NAME, or --set-capacity NAME=0 for one less."
)
_LEVERS = {
    "scale_capacity": _of_capacity(0, 1000, "Factor on every capacity"),
    "set_capacity": _of_capacity(0, LARGEST_NUMBER, "Capacity of {}", "unit"),
    "add_capacity": _of_capacity(-LARGEST_NUMBER, LARGEST_NUMBER, "Capacity added to {}", "unit"),
    "set_fleet": _Lever(1, 100_000, "Vehicles", "vehicle", True, needs=(Trait.PLACES,), refusal=_NO_FLEET),
    "scale_demand": _Lever(0.01, 10, "Factor on the demand"),
}
_BY_RESOURCE = ("set_capacity", "add_capacity")
_Key = tuple[str, str]
"""A lever, and the resource that it moves, or "" for none."""


@dataclass(frozen=True)
class Question:
    """One change, or in a sweep one for each setting."""

    changes: list[Change]
    swept: str = ""  # what the settings are, in words
    settings: tuple[float, ...] = ()
    each: str = ""  # what they count: vehicle or unit, if either
    cost: float | None = None  # of one of those, an episode


def read_question(cost: Any = None, **levers: Any) -> Question:
    """A number may be a list or FROM:TO:STEP instead, in one place, and that setting is swept."""
    typed: dict[_Key, Any] = {}
    for lever, given in levers.items():
        if given is not None and lever in _BY_RESOURCE:
            typed |= {(lever, name): amount for name, amount in _by_resource(lever, given).items()}
        elif given is not None:
            typed[lever, ""] = given
    numbers = {key: _numbers(key[0], given) for key, given in typed.items()}
    swept = [key for key, given in typed.items() if _is_sweep(given)]
    if len(swept) > 1:
        flags = " and ".join(_flag(lever) for lever, _ in swept[:2])
        raise InputError(f"{flags} both sweep a setting. Give a single number for all but one.")
    fixed = {key: settings[0] for key, settings in numbers.items()}
    if cost is not None:
        if isinstance(cost, bool) or not (isinstance(cost, Real) and 0 <= float(cost) < math.inf):
            raise InputError(f"--cost: {cost!r:.60} is no cost. Give a number of 0 or more.")
        if not swept or not _LEVERS[swept[0][0]].each:
            raise InputError(
                "--cost finds the best size in a sweep. Add --set-fleet FROM:TO:STEP, or sweep one "
                "resource's capacity."
            )
    if not swept:
        return Question([_change(fixed)])
    [key] = swept
    changes = [_change(fixed | {key: setting}) for setting in numbers[key]]
    moved = _LEVERS[key[0]]
    return Question(changes, moved.label.format(key[1]), tuple(numbers[key]), moved.each, cost)


def _flag(lever: str) -> str:
    return f"--{lever.replace('_', '-')}"


def _change(numbers: Mapping[_Key, float]) -> Change:
    fields: dict[str, Any] = {}
    for (lever, name), number in numbers.items():
        if lever in _BY_RESOURCE:
            fields.setdefault(lever, {})[name] = number
        else:
            fields[lever] = number
    return Change(**fields)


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
            raise InputError(f"{_flag(lever)}: {amount!r} names no resource. Write NAME=N, as in Queens=250.")
        if name in amounts:
            raise InputError(
                f"{_flag(lever)}: {name!r} is given twice. To sweep it, write NAME=FROM:TO:STEP."
            )
        amounts[name] = amount
    return amounts


def _is_sweep(given: Any) -> bool:
    return ":" in given if isinstance(given, str) else isinstance(given, Iterable)


def _numbers(lever: str, given: Any) -> list[float]:
    if not _is_sweep(given):
        return [_number(lever, given)]
    settings = _range(lever, given) if isinstance(given, str) else given
    numbers = []
    for setting in settings:
        numbers.append(_number(lever, setting))
        if len(numbers) > MOST_SETTINGS:
            raise InputError(
                f"{_flag(lever)}: a sweep has at most {MOST_SETTINGS} settings. Take larger steps."
            )
    if not numbers:
        raise InputError(f"{_flag(lever)}: the sweep has no setting. Give at least one number.")
    return sorted(set(numbers))


def _range(lever: str, text: str) -> Iterable[float]:
    """In decimal, so that 0.8:1.2:0.1 passes through 1 exactly and ends on 1.2."""
    parts = [part.strip() for part in text.split(":")]
    if len(parts) == 3 and all(re.fullmatch(_NUMBER, part) for part in parts):
        first, last, step = map(Decimal, parts)
        if step > 0 and first <= last:
            return (float(first + count * step) for count in range(int((last - first) / step) + 1))
    raise InputError(f"{_flag(lever)}: {text!r} is no sweep. Write FROM:TO:STEP, rising, as in 10:50:10.")


def _number(lever: str, given: Any) -> float:
    is_text = isinstance(given, str) and re.fullmatch(_NUMBER, given.strip())
    if not is_text and (isinstance(given, bool) or not isinstance(given, Real | Decimal)):
        raise InputError(
            f"{_flag(lever)}: {given!r:.60} is no number. Write one such as 1200 or 1.5, "
            "or FROM:TO:STEP to sweep."
        )
    number, limits = float(given), _LEVERS[lever]
    if not (math.isfinite(number) and limits.least <= number <= limits.most):
        raise InputError(
            f"{_flag(lever)}: {number:g} is out of range. Give {limits.least:g} to {limits.most:g}."
        )
    if limits.is_whole and not number.is_integer():
        raise InputError(f"{_flag(lever)}: {number:g} is no number of vehicles. Give a whole number.")
    return int(number) if limits.is_whole else number
