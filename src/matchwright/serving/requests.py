"""What callers send, declared once for Python and for HTTP, and the message for each mistake.

A model checks each value by itself. What depends on the policy or on the episode, such as whether a resource
exists, is checked by an `Adapter`. In every request, None is the same as leaving a field out.
"""

import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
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
    field_validator,
)
from pydantic_core import ErrorDetails, core_schema

from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER, LONGEST_ID
from matchwright.errors import InputError, suggest

LONGEST_LIST = 1000
"""Of arrivals in one HTTP request."""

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


# Values in the forms that callers hold them in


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


def _as_pair(shift: Any) -> Any:
    if isinstance(shift, str) or not isinstance(shift, Sequence) or len(shift) != 2:
        raise ValueError(f"{shown(shift)} is no shift. Give a start and an end; either may be None.")
    return shift


def _is_series(value: object) -> bool:
    """Whether it is a pandas Series, told without importing pandas."""
    return hasattr(value, "isna") and getattr(value, "ndim", None) == 1 and hasattr(value, "items")


def _from_series(value: Any) -> Any:
    """A pandas Series as a dict, with None for what is missing. Anything else stays as it is."""
    if type(value) is dict or not _is_series(value):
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
    return _EACH if isinstance(value, dict | Mapping) or _is_series(value) else _ALL


_EACH, _ALL = "<by resource>", "<for all>"

Name = Annotated[str, Field(strict=True, min_length=1, max_length=LONGEST_ID), BeforeValidator(_as_text)]
"""Text without its padding. An integer stands for its digits."""

Id = Annotated[Name, WrapValidator(_as_typed)]
"""A name that is kept as it was typed, and so may be an integer."""

Names = Annotated[tuple[Name, ...], AfterValidator(lambda names: tuple(dict.fromkeys(names)))]
Number = Annotated[float, _number(-LARGEST_NUMBER, LARGEST_NUMBER)]
Amount = Annotated[float, _number(0, LARGEST_NUMBER)]
Count = Annotated[
    int, _number(0, LARGEST_NUMBER), AfterValidator(_as_whole), WithJsonSchema({"type": "integer"})
]
Seconds = Annotated[float, _number(0, LONGEST_DURATION, "a number of seconds"), BeforeValidator(_as_seconds)]
Moment = Annotated[datetime, PlainValidator(_as_datetime, json_schema_input_type=datetime | float)]
Shift = Annotated[tuple[Moment | None, Moment | None], BeforeValidator(_as_pair)]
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


# The requests


def _optional(description: str, example: object = None) -> Any:
    return Field(None, description=description, examples=None if example is None else [example])


def _example(**example: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [example]})


class Request(BaseModel):
    """Any request. An unknown field is refused, since it may be a misspelt one."""

    model_config = ConfigDict(extra="forbid")
    called: ClassVar[str] = "this request"  # in messages


class Start(Request):
    """Opens an episode. What is left out is as in the training data."""

    model_config = _example(id="monday", capacities={"ann": 1, "bo": 2}, arrivals=60)

    capacities: ById[Amount] | None = _optional(
        "By resource, and ties go to the first. In dispatch, 1 for each vehicle.", {"ann": 1, "bo": 2}
    )
    arrivals: Count | None = _optional("How many to expect.")
    start: Moment | None = _optional("With it the policy reads the clock. Without, it counts arrivals.")
    end: Moment | None = _optional("Arrivals are refused from then on.")
    id: Name | None = _optional("The episode's id; by default, a random one.")
    seed: Seed | None = _optional("With the id, it makes a random rule draw as in a backtest.")
    groups: ByName[Name | None] | None = _optional("By resource, in pooled matching.", {"ann": "north"})
    topics: ByName[Names | None] | None = _optional("By resource, in coverage.", {"ann": ["jazz"]})
    interests: ByName[ByName[Amount] | None] | None = _optional(
        "By type and topic, in coverage.", {"student": {"jazz": 0.8}}
    )
    features: ByName[ByName[Number | None] | None] | None = _optional(
        "Extra features by resource.", {"ann": {"rating": 4.5}}
    )
    places: ById[Name | None] | None = _optional("Where each vehicle starts.", {"cab 1": "airport"})
    shifts: ByName[Shift | None] | None = _optional(
        "A start and an end by resource.", {"ann": ["2025-04-01T08:00", "2025-04-01T16:00"]}
    )


class AnyArrival(Request):
    """The fields that an arrival has in every environment."""

    id: Name | None = _optional("An id that was seen before gets its first decision again.")
    time: Moment | None = _optional("By default now, if the episode has a start.")


class Arrival(AnyArrival):
    """An arrival with its edges: the resources that could take it, and what each would earn."""

    called = "an arrival with edges"
    model_config = _example(id="order-1", edges={"ann": 0.7, "bo": 0.4})

    edges: ByResource[Number | None] = Field(
        description="Values by resource. For an arrival without edges, give {}.",
        examples=[{"ann": 0.7, "bo": 0.4}],
    )
    uses: EachOrAll[Amount] | None = _optional("The capacity that a match takes: 1, or in adwords the value.")
    duration: EachOrAll[Seconds] | None = _optional("Of the job, in seconds, where resources come back.")
    type: Name | None = _optional("Coverage needs it.")
    features: ByName[Number | None] | None = _optional("The arrival's extra features.", {"age": 31})
    edge_features: ByResource[ByName[Number | None] | None] | None = _optional(
        "Extra features by resource.", {"ann": {"distance": 2.5}}
    )


class CoverageArrival(Arrival):
    """An arrival in coverage, which earns by its type's interests. A list of resources will do as edges."""

    @field_validator("edges", mode="before", json_schema_input_type=list[str] | dict[str, float | None])
    @classmethod
    def _from_a_list(cls, edges: Any) -> Any:
        # A Series of floats holds values by resource. Any other lists the resources.
        if isinstance(edges, Mapping) or (_is_series(edges) and edges.dtype.kind == "f"):
            return edges
        if isinstance(edges, str | bytes) or not isinstance(edges, Iterable):
            raise ValueError(f"{shown(edges)} is not a list. Write it as in ['ann', 'bo'].")
        return dict.fromkeys(_NAMES.validate_python(edges), 0.0)


class Trip(AnyArrival):
    """An arrival in dispatch."""

    called = "a trip"
    model_config = _example(id="trip-1", origin="harbour", destination="airport", value=31.0)

    origin: Name = Field(description="One of the places that the policy was made with.")
    destination: Name = Field(description="One of the places that the policy was made with.")
    value: Number = Field(description="What the trip pays, net of the loaded drive's cost.")
    duration: Seconds | None = _optional("In seconds; by default, the travel table's.")


class ArrivalList(Request):
    """Arrivals that are decided in order. Each is checked in its turn, unless it is a repeat."""

    model_config = _example(arrivals=[{"id": "b", "edges": {"bo": 0.5}}, {"id": "c", "edges": {}}])

    arrivals: SkipValidation[list[Arrival | CoverageArrival | Trip]] = Field(
        description=f"A list of at most {LONGEST_LIST:,}."
    )


class ResourceChange(Request):
    """A resource as it should be from now on."""

    model_config = _example(resource="bo", capacity=3)

    resource: Id = Field(description="The id of the resource to change.")
    capacity: Amount | None = _optional("The new total. It adds a resource, or tops one up.")
    paused: bool | None = _optional("A paused resource's edges are ignored.")
    group: Name | None = _optional("Of a new resource: a group's name, or a member's id.")
    topics: Names | None = _optional("Of a new resource.", ["jazz"])
    features: ByName[Number | None] | None = _optional("Of a new resource.", {"rating": 4.5})
    place: Name | None = _optional("Of a new vehicle.")
    shift_start: Moment | None = _optional("It takes matches from then on.")
    shift_end: Moment | None = _optional("It takes no match from then on.")


class JobEndBody(Request):
    """Word that a job ended, or will end."""

    model_config = _example(id="order-1", time="2025-04-01T09:45:00")

    id: Name | None = _optional("Of the job's arrival.")
    step: Count | None = _optional("Of the job's decision, in place of an id.")
    time: Moment | None = _optional("When it ended or will end; by default, now.")


class MoveBody(Request):
    """Word that a vehicle moved without a job."""

    model_config = _example(vehicle="cab 1", place="airport")

    vehicle: Name = Field(description="The id of the vehicle that moved.")
    place: Name = Field(description="Where it is, or will be when its jobs are done.")


# Checking them

_NAME, _NAMES = TypeAdapter[str](Name), TypeAdapter[Any](Names)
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
    "tuple_type": "is not a list. Write it as in {example}.",
}


def as_fields(given: Any, model: type[Request]) -> dict[str, Any]:
    """The fields of a request, unchecked.

    Args:
        given: A mapping or a pandas Series.
        model: What it is meant to be, for the message.
    """
    try:
        fields = _from_series(given)
    except ValueError as error:
        raise InputError(str(error)) from None
    if not isinstance(fields, dict | Mapping):
        extra: Any = model.model_config.get("json_schema_extra")
        raise InputError(f"{shown(given)} is not a mapping. Write it as in {extra['examples'][0]}.")
    return dict(fields)


def parse(model: type[_Model], fields: Mapping[str, Any]) -> _Model:
    """A checked request. A mistake raises an `InputError` with the place, the value and the fix.

    Args:
        model: The kind of request.
        fields: As the caller gave them.
    """
    try:
        return model.__pydantic_validator__.validate_python(fields)  # type: ignore[no-any-return]
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    given = {name: value for name, value in fields.items() if value is not None}
    if len(given) < len(fields):
        return parse(model, given)
    for error in errors:  # first, since a misspelt field is also a missing one
        if error["type"] in ("extra_forbidden", "invalid_key"):
            name, what = str(error["loc"][0]), model.called
            raise InputError(f"{shown(name)} is not a field of {what}. {suggest(name, model.model_fields)}")
    name = str(errors[0]["loc"][0])
    field = model.model_fields[name]
    if errors[0]["type"] == "missing":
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
        return kind.validator.validate_python(value)  # type: ignore[no-any-return]
    except ValidationError as invalid:
        raise InputError(_explain(where, (), invalid.errors()[0], None)) from None


def _explain(field: str, path: Sequence[str | int], error: ErrorDetails, example: object) -> str:
    keys = [key for key in path if key not in (_EACH, _ALL)]
    if keys[-1:] == ["[key]"]:
        del keys[-2:]
    where = field + "".join(f"[{shown(key)}]" for key in keys)
    if error["type"] == "value_error":
        return f"{where}: {error['ctx']['error']}"
    complaint = _COMPLAINTS.get(error["type"], "will not do. {rule}.")
    return f"{where}: {shown(error['input'])} {complaint.format(example=example, rule=error['msg'])}"
