"""From the flags of a what-if, as typed or passed, to the changes that it replays."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER
from matchwright.errors import InputError
from matchwright.evaluation.what_if.changes import Change

MOST_SETTINGS = 100
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?"


@dataclass(frozen=True)
class _Lever:
    least: float
    most: float
    label: str  # of the axis in a sweep; {} is the resource
    is_whole: bool = False


_LEVERS = {
    "scale_capacity": _Lever(0, 1000, "Factor on every capacity"),
    "set_capacity": _Lever(0, LARGEST_NUMBER, "Capacity of {}"),
    "add_capacity": _Lever(-LARGEST_NUMBER, LARGEST_NUMBER, "Capacity added to {}"),
    "set_fleet": _Lever(1, 100_000, "Vehicles", is_whole=True),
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


def read_question(**levers: Any) -> Question:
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
    if not swept:
        return Question([_change(fixed)])
    [key] = swept
    changes = [_change(fixed | {key: setting}) for setting in numbers[key]]
    return Question(changes, _LEVERS[key[0]].label.format(key[1]), tuple(numbers[key]))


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
