"""The values in a request, in the forms that callers hold them in, and the message for each mistake."""

import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    PlainValidator,
    SkipValidation,
    Tag,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)
from pydantic_core import ErrorDetails, core_schema

from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER, LONGEST_ID
from matchwright.errors import InputError, suggest

LONGEST_DURATION = 1e10
"""In seconds, some 300 years. A time plus a duration then fits in 64 bits."""

EPOCH = datetime.fromtimestamp(0, UTC)
_YEARS = range(1000, 9000)

_Value = TypeVar("_Value")
_Model = TypeVar("_Model", bound="Request")

_printer = reprlib.Repr()
_printer.maxstring = _printer.maxother = 60


class ConflictError(InputError):
    """The call is sound, but does not agree with what has happened."""


def shown(value: object) -> str:
    """A value for a message, however long it is."""
    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge integer"
    return _printer.repr(value)


def folded(name: str) -> str:
    """As in tables, ids that look the same are the same: an accent may be one character or two."""
    name = name.strip(ID_PADDING)
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name).replace("\u00a0", " ").replace("\u202f", " ")


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip(ID_PADDING)
    if isinstance(value, int | Integral) and not isinstance(value, bool) and abs(int(value)) < 2**128:
        return str(int(value))
    return value


def _as_typed(value: Any, check: ValidatorFunctionWrapHandler) -> str | int:
    check(value)
    return str.__str__(value) if isinstance(value, str) else int(value)  # an enum stands for its value


def _as_whole(number: float) -> int:
    if not number.is_integer():
        raise ValueError(f"{number!r} is not a whole number. Round it.")
    return int(number)


def _as_seconds(value: Any) -> Any:
    if isinstance(value, np.timedelta64):
        return value / np.timedelta64(1, "s")
    return value.total_seconds() if isinstance(value, timedelta) else value


def _as_datetime(value: Any) -> datetime:
    """Pydantic's own reading would guess whether a number counts seconds or milliseconds."""
    moment = None
    with suppress(ValueError, OverflowError):
        plain = value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value
        if isinstance(plain, str):
            text = plain.strip()
            # Python would read the milliseconds '1712010900123' as a time in the year 1712.
            moment = None if text.isdigit() and len(text) > 8 else datetime.fromisoformat(text)
        elif isinstance(plain, datetime):  # by parts, since pandas' kind counts nanoseconds and may be NaT
            moment = datetime.combine(plain.date(), plain.timetz())
        elif isinstance(plain, date):
            moment = datetime(plain.year, plain.month, plain.day)
        elif isinstance(value, float | Real) and not isinstance(value, bool):
            moment = EPOCH + timedelta(microseconds=round(float(value) * 1e6))
    if moment is None or moment.year not in _YEARS:
        raise ValueError(
            f"{shown(value)} cannot be read as a time. Give a datetime, text such as "
            "'2025-04-01T09:30:00', or a number of seconds since 1970."
        )
    return moment


def _as_pairs(shifts: Any) -> Any:
    def is_list(value: object) -> bool:
        return isinstance(value, Sequence) and not isinstance(value, str)

    pairs = shifts if is_list(shifts) and shifts and all(map(is_list, shifts)) else [shifts]
    if not all(is_list(pair) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"{shown(shifts)} is no shift. Give a start and an end, or a list of such pairs.")
    return pairs


def _point_as_text(place: Any) -> Any:
    if isinstance(place, Mapping) and place.keys() == {"lat", "lon"}:
        place = (place["lat"], place["lon"])
    is_pair = isinstance(place, list | tuple | np.ndarray) and np.shape(np.array(place, object)) == (2,)
    is_point = is_pair and all(isinstance(part, Real) and not isinstance(part, bool) for part in place)
    return f"{place[0]},{place[1]}" if is_point else place


def is_series(value: object) -> bool:
    """Whether `value` is a pandas Series, told without importing pandas."""
    return hasattr(value, "isna") and getattr(value, "ndim", None) == 1 and hasattr(value, "items")


def _from_series(value: Any) -> Any:
    """A pandas Series as a dict, with None for what is missing. Anything else stays as it is."""
    if type(value) is dict or not is_series(value):
        return value
    if value.index.has_duplicates:
        twice = value.index[value.index.duplicated()].tolist()[0]
        raise ValueError(f"{shown(twice)} is in the index twice. Give it once.")
    pairs = zip(value.items(), value.isna(), strict=True)
    return {key: None if is_missing else item for (key, item), is_missing in pairs}


def _with_distinct_keys(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    checked = check(_from_series(value))
    if len(checked) < len(value):
        raise ValueError("an id is there twice, both as a number and as text or with padding. Give it once.")
    return checked


def _number(least: float, most: float, what: str = "a finite number") -> GetPydanticSchema:
    """A real number of any type, but no text or truth value. Every mistake gets the whole range."""
    schema = core_schema.float_schema(strict=True, allow_inf_nan=False, ge=least, le=most)
    return _advising(schema, f"Give {what} from {least:g} to {most:g}")


def _advising(schema: core_schema.CoreSchema, fix: str) -> GetPydanticSchema:
    with_fix = core_schema.custom_error_schema(schema, "number", custom_error_message=fix)
    return GetPydanticSchema(lambda _type, _handler: with_fix)


def _shape(value: object) -> str:
    return _EACH if isinstance(value, dict | Mapping) or is_series(value) else _ALL


_EACH, _ALL = "<by resource>", "<for all>"

Name = Annotated[str, Field(strict=True, min_length=1, max_length=LONGEST_ID), BeforeValidator(_as_text)]
"""Text without its padding. An integer stands for its digits."""

Id = Annotated[Name, WrapValidator(_as_typed)]
"""A name that is kept as it was typed, and so may be an integer."""

Place = Annotated[
    Name, BeforeValidator(_point_as_text, json_schema_input_type=str | tuple[float, float] | dict[str, float])
]
"""A name. A point, which is a latitude and a longitude or a mapping with lat and lon, becomes "LAT,LON"."""

Names = Annotated[tuple[Name, ...], AfterValidator(lambda names: tuple(dict.fromkeys(names)))]
Number = Annotated[float, _number(-LARGEST_NUMBER, LARGEST_NUMBER)]
Amount = Annotated[float, _number(0, LARGEST_NUMBER)]
Count = Annotated[
    int, _number(0, LARGEST_NUMBER), AfterValidator(_as_whole), WithJsonSchema({"type": "integer"})
]
Seconds = Annotated[float, _number(0, LONGEST_DURATION, "a number of seconds"), BeforeValidator(_as_seconds)]
Moment = Annotated[datetime, PlainValidator(_as_datetime, json_schema_input_type=datetime | float)]
_Shift = tuple[Moment | None, Moment | None]
Shifts = Annotated[list[_Shift], BeforeValidator(_as_pairs, json_schema_input_type=_Shift | list[_Shift])]
Seed = Annotated[
    int,
    _advising(
        core_schema.int_schema(strict=True, gt=-(2**64), lt=2**64), "Give an integer of at most 64 bits"
    ),
    BeforeValidator(lambda seed: int(seed) if isinstance(seed, Integral) else seed),
]

ByName = Annotated[dict[Name, _Value], WrapValidator(_with_distinct_keys)]
ById = Annotated[dict[Id, _Value], WrapValidator(_with_distinct_keys)]
ByResource = Annotated[dict[SkipValidation[str], _Value], BeforeValidator(_from_series)]
"""Its keys are checked as they are looked up in the roster, which is quicker than doing both."""

EachOrAll = Annotated[
    Annotated[ByResource[_Value | None], Tag(_EACH)] | Annotated[_Value, Tag(_ALL)], Discriminator(_shape)
]
Features = dict[str, float | None]


class Request(BaseModel):
    """Any request. An unknown field is refused, since it may be a misspelt one."""

    model_config = ConfigDict(extra="forbid")
    called: ClassVar[str] = "this request"  # in messages


_NAME = TypeAdapter[str](Name)
_AMOUNT, _MOMENT = TypeAdapter[float](Amount), TypeAdapter[datetime](Moment)
_NO_ID = f"is not an id. Give text of 1 to {LONGEST_ID:,} characters."
_COMPLAINTS = {
    "string_type": _NO_ID,
    "string_too_short": _NO_ID,
    "string_too_long": _NO_ID,
    "string_unicode": "holds half of a surrogate pair. Give valid Unicode.",
    "bool_parsing": "will not do. Give true or false.",
    "bool_type": "will not do. Give true or false.",
    "dict_type": "is not a mapping. Write it as in {example}.",
    "model_type": "is not a mapping. Write it as in {example}.",
    "tuple_type": "is not a list. Write it as in {example}.",
}


def as_fields(given: Any, model: type[Request]) -> dict[str, Any]:
    """The unchecked fields of a request for a `model`, `given` as a mapping or a pandas Series."""
    try:
        fields = _from_series(given)
    except ValueError as error:
        raise InputError(str(error)) from None
    if not isinstance(fields, dict | Mapping):
        extra: Any = model.model_config.get("json_schema_extra")
        raise InputError(f"{shown(given)} is not a mapping. Write it as in {extra['examples'][0]}.")
    return dict(fields)


def parse(model: type[_Model], fields: Mapping[str, Any]) -> _Model:
    """The `model` of these `fields`. A mistake raises an `InputError` with the place, value and fix."""
    try:
        return model.__pydantic_validator__.validate_python(fields)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    given = {name: value for name, value in fields.items() if value is not None}
    if len(given) < len(fields):
        return parse(model, given)
    for error in errors:  # first, since a misspelt field is also a missing one
        if error["type"] in ("extra_forbidden", "invalid_key") and len(error["loc"]) == 1:
            name, what = str(error["loc"][0]), model.called
            raise InputError(f"{shown(name)} is not a field of {what}. {suggest(name, model.model_fields)}")
    name = str(errors[0]["loc"][0])
    field = model.model_fields[name]
    if errors[0]["type"] == "missing" and len(errors[0]["loc"]) == 1:
        raise InputError(f"{name}: it is missing. {field.description}")
    raise InputError(_explain(name, errors[0]["loc"][1:], errors[0], next(iter(field.examples or ()), None)))


def as_name(value: object, where: str) -> str:
    """One id as text, checked as a field is. `where` begins the message."""
    return _checked(_NAME, value, where)


def as_amount(value: object, where: str) -> float:
    """One number of at least 0, checked as a field is. `where` begins the message."""
    return _checked(_AMOUNT, value, where)


def as_moment(value: object, where: str) -> datetime:
    """One time, checked as a field is. `where` begins the message."""
    return _checked(_MOMENT, value, where)


def _checked(kind: TypeAdapter[_Value], value: object, where: str) -> _Value:
    try:
        return kind.validator.validate_python(value)
    except ValidationError as invalid:
        raise InputError(_explain(where, (), invalid.errors()[0], None)) from None


def _explain(field: str, path: Sequence[str | int], error: ErrorDetails, example: object) -> str:
    keys = [key for key in path if key not in (_EACH, _ALL)]
    if keys[-1:] == ["[key]"]:
        del keys[-2:]
    where = field + "".join(f"[{shown(key)}]" for key in keys)
    if error["type"] == "value_error":
        return f"{where}: {error['ctx']['error']}"
    if error["type"] in ("missing", "extra_forbidden"):
        trouble = "it is missing" if error["type"] == "missing" else "there is no such field"
        return f"{where}: {trouble}. Write it as in {example}."
    complaint = _COMPLAINTS.get(error["type"], "will not do. {rule}.")
    return f"{where}: {shown(error['input'])} {complaint.format(example=example, rule=error['msg'])}"
