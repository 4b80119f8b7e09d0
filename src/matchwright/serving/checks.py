"""Checks on single values of live input. Each names the place, the value and the fix."""

import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER, LONGEST_ID
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait

Id = str | int
Features = dict[str, float | None]

_printer = reprlib.Repr()
_printer.maxstring = _printer.maxother = 60


class ConflictError(InputError):
    """The call is sound, but does not agree with what has happened."""


def shown(value: object) -> str:
    """A value for a message, however long it is."""
    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge integer"
    return _printer.repr(value)


def check_trait(problem: Problem, trait: Trait, where: str) -> None:
    if not problem.has(trait):
        raise InputError(f"{where}: this needs {trait.value}, and the policy is for {problem}. Leave it out.")


def as_id(value: object, where: str) -> Id:
    """Text, or an integer that stands for its digits."""
    if not isinstance(value, (str, bool)) and isinstance(value, (int, Integral)) and abs(int(value)) < 2**128:
        return int(value)
    if not isinstance(value, str) or len(value) > LONGEST_ID or not unpadded(value):
        raise InputError(
            f"{where}: {shown(value)} is not an id. Give text of 1 to {LONGEST_ID:,} characters."
        )
    if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
        raise InputError(f"{where}: {shown(value)} holds half of a surrogate pair. Give valid Unicode.")
    return str(value)


def as_text(value: object, where: str) -> str:
    return unpadded(str(as_id(value, where)))


def unpadded(name: str) -> str:
    return name.strip(ID_PADDING)


def folded(name: str) -> str:
    """As in tables, ids that look the same are the same: an accent may be one character or two."""
    if name.isascii():
        return unpadded(name)
    return unicodedata.normalize("NFC", unpadded(name)).replace("\u00a0", " ").replace("\u202f", " ")


def as_number(value: Any, where: str, least: float = -LARGEST_NUMBER, most: float = LARGEST_NUMBER) -> float:
    if type(value) is float and least <= value <= most:
        return value
    is_real = isinstance(value, Real) or (isinstance(value, Decimal) and value.is_finite())
    if not is_real or isinstance(value, bool) or not least <= value <= most:
        raise InputError(
            f"{where}: {shown(value)} will not do. Give a finite number from {least:g} to {most:g}."
        )
    return float(value)


def as_count(value: object, where: str) -> int:
    number = as_number(value, where, 0)
    if not number.is_integer():
        raise InputError(f"{where}: {shown(value)} is not a whole number. Round it.")
    return int(number)


def is_series(value: object) -> bool:
    """Whether it is a pandas Series, told without importing pandas."""
    return hasattr(value, "isna") and getattr(value, "ndim", None) == 1 and hasattr(value, "items")


def from_series(value: Any, where: str) -> Any:
    """A pandas Series as a dict, with None for what is missing. Anything else stays as it is."""
    if not is_series(value):
        return value
    if value.index.has_duplicates:
        twice = value.index[value.index.duplicated()].tolist()[0]
        raise InputError(f"{where}: {shown(twice)} is in the index twice. Give it once.")
    pairs = zip(value.items(), value.isna(), strict=True)
    return {key: None if is_missing else item for (key, item), is_missing in pairs}


def as_mapping(value: Any, where: str, example: str) -> dict[str, Any]:
    """With its keys as text. None is empty."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        if is_series(value):
            return as_mapping(from_series(value, where), where, example)
        raise InputError(f"{where}: {shown(value)} is not a mapping. Write it as in {example}.")
    by_text = {as_text(key, where): item for key, item in value.items()}
    if len(by_text) < len(value):
        raise InputError(
            f"{where}: an id is there twice, both as a number and as text or with padding. Give it once."
        )
    return by_text


def as_names(value: object, where: str) -> tuple[str, ...]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InputError(f"{where}: {shown(value)} is not a list. Write it as in ['a', 'b'].")
    return tuple(dict.fromkeys(as_text(name, where) for name in value))


def as_features(value: object, where: str, needed: Sequence[str]) -> Features:
    """Features that the policy does not read are kept too, since the next policy may."""
    given = as_mapping(value, where, "{'age': 31}")
    for name in needed:
        if name not in given:
            raise InputError(
                f"{where}: the policy was trained with the feature {name!r}, which is missing. "
                "Give its value, or None if that is unknown."
            )
    return {
        name: None if number is None else as_number(number, f"{where}[{name!r}]")
        for name, number in given.items()
    }
