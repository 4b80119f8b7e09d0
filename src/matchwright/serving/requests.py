"""What callers send, declared once for Python and for HTTP, and the message for each mistake.

A model checks each value by itself, in any form that callers hold it in. What depends on the policy or on
the episode, such as whether a resource exists, is checked by an `Adapter`. In every request, None is the same
as leaving a field out.
"""

import inspect
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import wraps
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, TypeVar, cast

import numpy as np
import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SkipValidation, Tag
from pydantic_core import ErrorDetails, core_schema

from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER, LONGEST_ID
from matchwright.errors import InputError, suggest

LONGEST_LIST = 1000  # of arrivals in one HTTP request
EPOCH = datetime.fromtimestamp(0, UTC)

_LONGEST_DURATION = 1e10  # in seconds, some 300 years. A time plus a duration then fits in 64 bits
_YEARS = range(1000, 9000)
_INTEGERS = int, Integral  # the first is much quicker to test for
_EACH, _ALL = "<by resource>", "<for all>"

_Value = TypeVar("_Value")
_Model = TypeVar("_Model", bound="Request")
_Method = TypeVar("_Method", bound=Callable[..., Any])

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
    if isinstance(value, _INTEGERS) and not isinstance(value, bool) and abs(int(value)) < 2**128:
        return str(int(value))
    return value


def _as_typed(value: Any, check: Callable[[Any], str]) -> str | int:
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


def _is_series(value: object) -> bool:
    """Told without importing pandas."""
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


def _with_distinct_keys(value: Any, check: Callable[[Any], Any]) -> Any:
    checked = check(_from_series(value))
    if len(checked) < len(value):
        raise ValueError("an id is there twice, both as a number and as text or with padding. Give it once.")
    return checked


def _each_once(uses: Any) -> Any:
    if not isinstance(uses, list | tuple | set):
        return uses
    if len(names := _NAMES.validate_python(uses)) < len(uses):
        raise ValueError("a resource is there twice. Give amounts by resource instead.")
    return dict.fromkeys(names)


def _shape(value: object) -> str:
    return _EACH if isinstance(value, dict | Mapping) or _is_series(value) else _ALL


def _advising(schema: core_schema.CoreSchema, fix: str) -> pydantic.GetPydanticSchema:
    """Every mistake against the `schema` gets the same `fix`."""
    with_fix = core_schema.custom_error_schema(schema, "advice", custom_error_message=fix)
    return pydantic.GetPydanticSchema(lambda _type, _handler: with_fix)


def _number(least: float, most: float, what: str = "a finite number") -> pydantic.GetPydanticSchema:
    """A real number of any type, but no text or truth value."""
    schema = core_schema.float_schema(strict=True, allow_inf_nan=False, ge=least, le=most)
    return _advising(schema, f"will not do. Give {what} from {least:g} to {most:g}.")


_TEXT = core_schema.str_schema(strict=True, min_length=1, max_length=LONGEST_ID)
_NO_ID = f"is not an id. Give text of 1 to {LONGEST_ID:,} characters, with no half of a surrogate pair."
_INTEGER = core_schema.int_schema(strict=True, gt=-(2**64), lt=2**64)

Name = Annotated[Any, _advising(_TEXT, _NO_ID), BeforeValidator(_as_text)]
"""Text without its padding. An integer stands for its digits."""

Id = Annotated[Name, pydantic.WrapValidator(_as_typed)]
"""A name that is kept as it was typed, and so may be an integer."""

Place = Annotated[
    Name, BeforeValidator(_point_as_text, json_schema_input_type=str | tuple[float, float] | dict[str, float])
]
"""A name. A point, which is a latitude and a longitude or a mapping with lat and lon, becomes "LAT,LON"."""

Moment = Annotated[Any, pydantic.PlainValidator(_as_datetime, json_schema_input_type=datetime | float)]
"""A datetime, which may be given as a date, as ISO 8601 text or as seconds since 1970."""

Names = Annotated[tuple[Name, ...], AfterValidator(lambda names: tuple(dict.fromkeys(names)))]
Number = Annotated[float, _number(-LARGEST_NUMBER, LARGEST_NUMBER)]
Amount = Annotated[float, _number(0, LARGEST_NUMBER)]
Count = Annotated[
    int, _number(0, LARGEST_NUMBER), AfterValidator(_as_whole), pydantic.WithJsonSchema({"type": "integer"})
]
Seconds = Annotated[float, _number(0, _LONGEST_DURATION, "a number of seconds"), BeforeValidator(_as_seconds)]
_Shift = tuple[Moment | None, Moment | None]
Shifts = Annotated[list[_Shift], BeforeValidator(_as_pairs, json_schema_input_type=_Shift | list[_Shift])]
Seed = Annotated[
    int,
    _advising(_INTEGER, "will not do. Give an integer of at most 64 bits."),
    BeforeValidator(lambda seed: int(seed) if isinstance(seed, Integral) else seed),
]
ByName = Annotated[dict[Name, _Value], pydantic.WrapValidator(_with_distinct_keys)]
ById = Annotated[dict[Id, _Value], pydantic.WrapValidator(_with_distinct_keys)]
ByResource = Annotated[dict[SkipValidation[str], _Value], BeforeValidator(_from_series)]
"""Its keys are checked as they are looked up in the roster, which is quicker than doing both."""

EachOrAll = Annotated[
    Annotated[ByResource[_Value | None], Tag(_EACH)] | Annotated[_Value, Tag(_ALL)],
    pydantic.Discriminator(_shape),
]
Features = dict[str, float | None]

_NAME, _NAMES = pydantic.TypeAdapter[str](Name).validator, pydantic.TypeAdapter[Any](Names).validator


class Request(BaseModel):
    """Any request. An unknown field is refused, since it may be a misspelt one."""

    model_config = ConfigDict(extra="forbid")
    called: ClassVar[str] = "this request"  # in messages


def _optional(description: str, example: object = None) -> Any:
    return Field(None, description=description, examples=None if example is None else [example])


def _example(**example: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [example]})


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
    minimums: ById[Amount] | None = _optional(
        "The least use by resource, if the policy has minimums. Without capacities, these have no limit.",
        {"ann": 1},
    )
    penalties: ById[Amount] | None = _optional("By resource, for each unit below its minimum.", {"ann": 2.5})
    groups: ByName[Name | None] | None = _optional("By resource, in pooled matching.", {"ann": "north"})
    topics: ByName[Names | None] | None = _optional("By resource, in coverage.", {"ann": ["jazz"]})
    interests: ByName[ByName[Amount] | None] | None = _optional(
        "By type and topic, in coverage.", {"student": {"jazz": 0.8}}
    )
    features: ByName[ByName[Number | None] | None] | None = _optional(
        "Extra features by resource.", {"ann": {"rating": 4.5}}
    )
    places: ById[Place | None] | None = _optional(
        "Where each vehicle starts: a zone, or [lat, lon].", {"cab 1": "airport"}
    )
    shifts: ByName[Shifts | None] | None = _optional(
        "By resource: a start and an end, or a list of such pairs.",
        {"ann": ["2025-04-01T08:00", "2025-04-01T16:00"]},
    )
    after: Name | None = _optional(
        "An earlier episode, whose jobs under way and vehicles' places carry over."
    )


class AnyArrival(Request):
    """The fields that an arrival has in every environment."""

    id: Name | None = _optional("An id that was seen before gets its first decision again.")
    time: Moment | None = _optional("By default now, if the episode has a start.")
    type: Name | None = _optional("Coverage needs it, and a rule of your own sees it.")
    features: ByName[Number | None] | None = _optional("The arrival's extra features.", {"age": 31})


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
    edge_features: ByResource[ByName[Number | None] | None] | None = _optional(
        "Extra features by resource.", {"ann": {"distance": 2.5}}
    )


class CoverageArrival(Arrival):
    """An arrival in coverage, which earns by its type's interests. A list of resources will do as edges."""

    @pydantic.field_validator(
        "edges", mode="before", json_schema_input_type=list[str] | dict[str, float | None]
    )
    @classmethod
    def _from_a_list(cls, edges: Any) -> Any:
        # A Series of floats holds values by resource. Any other lists the resources.
        if isinstance(edges, Mapping) or (_is_series(edges) and edges.dtype.kind == "f"):
            return edges
        if isinstance(edges, str | bytes) or not isinstance(edges, Iterable):
            raise ValueError(f"{shown(edges)} is not a list. Write it as in ['ann', 'bo'].")
        return dict.fromkeys(_NAMES.validate_python(edges), 0.0)


class Option(Request):
    """One way to serve an arrival: all its uses are taken together, and its value is earned once."""

    value: Number = Field(description="What it would earn.")
    uses: Annotated[ById[Amount | None], BeforeValidator(_each_once)] = Field(
        description="By resource. A list of resources takes 1 of each, or in adwords the value."
    )
    features: ByName[Number | None] | None = _optional("Its extra features, as those of an edge.")


class BundleArrival(AnyArrival):
    """An arrival where matches take several resources. Its decision names an option."""

    called = "an arrival with options"
    model_config = _example(id="ann", options={"via hub": {"value": 310, "uses": ["A-hub", "hub-B"]}})

    options: ByName[Option | None] = Field(
        description="By name, each with its value and its uses. Ties go to the first.",
        examples=[{"via hub": {"value": 310, "uses": ["A-hub", "hub-B"]}}],
    )


class Trip(AnyArrival):
    """An arrival in dispatch."""

    called = "a trip"
    model_config = _example(id="trip-1", origin="harbour", destination="airport", value=31.0)

    origin: Name = Field(description="The name of a place.")
    destination: Name = Field(description="The name of a place.")
    value: Number = Field(description="What the trip pays, net of the loaded drive's cost.")
    duration: Seconds | None = _optional("In seconds; by default, an estimate from the travel table.")


class PointTrip(AnyArrival):
    """An arrival in dispatch, for a policy that was fitted on coordinates. They are in degrees."""

    called = "a trip between coordinates"
    model_config = _example(
        origin_lat=40.76, origin_lon=-73.98, destination_lat=40.71, destination_lon=-74.01, value=31.0
    )

    origin_lat: Number = Field(description="The latitude of the pick-up.")
    origin_lon: Number = Field(description="The longitude of the pick-up.")
    destination_lat: Number = Field(description="The latitude of the drop-off.")
    destination_lon: Number = Field(description="The longitude of the drop-off.")
    value: Number = Field(description="What the trip pays, net of the loaded drive's cost.")
    duration: Seconds | None = _optional("In seconds; by default, an estimate from the policy's speed.")


EveryArrival = Arrival | CoverageArrival | BundleArrival | Trip | PointTrip


class ArrivalList(Request):
    """Arrivals that are decided in order. Each is checked in its turn, unless it is a repeat."""

    model_config = _example(arrivals=[{"id": "b", "edges": {"bo": 0.5}}, {"id": "c", "edges": {}}])

    arrivals: list[SkipValidation[EveryArrival]] = Field(
        description=f"A list of at most {LONGEST_LIST:,}.",
        max_length=LONGEST_LIST,
        examples=[[{"edges": {}}]],
    )


class Played(Request):
    """When an arrival of a whole episode comes, and when its job would end."""

    time: Moment | None = None
    actual_end: ByName[Moment | None] | None = _optional("By resource.", {"ann": "2025-04-01T10:20"})


class ResourceChange(Request):
    """A resource as it should be from now on."""

    model_config = _example(resource="bo", capacity=3)

    resource: Id = Field(description="The id of the resource to change.")
    capacity: Amount | None = _optional("The new total. It adds a resource, or changes one's.")
    minimum: Amount | None = _optional("The new least use, if the policy has minimums.")
    penalty: Amount | None = _optional("For each unit below that.")
    paused: bool | None = _optional("A paused resource's edges are ignored.")
    group: Name | None = _optional("Of a new resource: a group's name, or a member's id.")
    topics: Names | None = _optional("Of a new resource.", ["jazz"])
    features: ByName[Number | None] | None = _optional("Of a new resource.", {"rating": 4.5})
    place: Place | None = _optional("Of a new vehicle.")
    shift_start: Moment | None = _optional("It takes matches from then on. Shifts that end by then stand.")
    shift_end: Moment | None = _optional("The end of that shift, or of the last that has begun by then.")


def checked(**example: Any) -> Callable[[_Method], _Method]:
    """Make a method's signature its request. It then gets checked values, and runs under its object's lock.

    The model, with this `example` and the docstring's meanings, is the method's attribute `request`.
    """

    def decorate(method: _Method) -> _Method:
        signature = inspect.signature(method)
        meanings = dict(re.findall(r"^ +(\w+): (.*)", method.__doc__ or "", re.MULTILINE))
        fields: dict[str, Any] = {
            name: (
                one.annotation,
                Field(... if one.default is one.empty else None, description=meanings.get(name)),
            )
            for name, one in list(signature.parameters.items())[1:]
        }
        model = pydantic.create_model(
            f"{method.__name__.title().replace('_', '')}Body", __base__=Request, **fields
        )
        model.model_config.update(_example(**example))

        @wraps(method)
        def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
            given = signature.bind_partial(self, *arguments).arguments
            del given["self"]
            request = parse(model, dict(**given, **keywords))
            with self._lock:
                return method(self, **dict(request))

        vars(call)["request"] = model
        return cast(_Method, call)

    return decorate


def as_fields(given: Any) -> dict[str, Any]:
    """The unchecked fields of a request that is `given` as a mapping or a pandas Series."""
    if type(given) is dict:
        return given.copy()
    try:
        fields = _from_series(given)
    except ValueError as error:
        raise InputError(str(error)) from None
    if not isinstance(fields, dict | Mapping):
        raise InputError(f"{shown(given)} is not a mapping. Give the request's fields by name.")
    return dict(fields)


def as_name(value: object, where: str) -> str:
    """One id as text, checked as a field is. `where` begins the message."""
    try:
        return _NAME.validate_python(value)
    except pydantic.ValidationError:
        raise InputError(f"{where}: {shown(value)} {_NO_ID}") from None


def parse(model: type[_Model], fields: Mapping[str, Any]) -> _Model:
    """The `model` of these `fields`. A mistake raises an `InputError` with the place, value and fix."""
    try:
        return model.__pydantic_validator__.validate_python(fields)
    except pydantic.ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    given = {name: value for name, value in fields.items() if value is not None}
    if len(given) < len(fields):
        return parse(model, given)
    for error in errors:  # first, since a misspelt field is also a missing one
        if error["type"] in ("extra_forbidden", "invalid_key") and len(error["loc"]) == 1:
            name, what = str(error["loc"][0]), model.called
            raise InputError(f"{shown(name)} is not a field of {what}. {suggest(name, model.model_fields)}")
    field = model.model_fields[str(errors[0]["loc"][0])]
    example = f"Write it as in {field.examples[0]}." if field.examples else None
    raise InputError(_explain(errors[0], field.description or "Give it.", example))


def _explain(error: ErrorDetails, meaning: str, example: str | None) -> str:
    field, *keys = (key for key in error["loc"] if key not in (_EACH, _ALL))
    if keys[-1:] == ["[key]"]:
        del keys[-2:]
    value, rule = shown(error["input"]), error["msg"]
    not_a_mapping, not_a_list = (
        f"{value} is not a {kind}. {example or meaning}" for kind in ("mapping", "list")
    )
    complaints = {
        "advice": f"{value} {rule}",
        "value_error": rule.removeprefix("Value error, "),
        "missing": f"it is missing. {example if keys else meaning}",
        "extra_forbidden": f"there is no such field. {example}",
        "dict_type": not_a_mapping,
        "model_type": not_a_mapping,
        "list_type": not_a_list,
        "tuple_type": not_a_list,
    }
    where = f"{field}" + "".join(f"[{shown(key)}]" for key in keys)
    return f"{where}: {complaints.get(error['type'], f'{value} will not do. {rule}.')}"
