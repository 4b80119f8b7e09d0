"""What callers send, declared once for Python and for HTTP.

A model checks each value by itself. What depends on the policy or on the episode, such as whether a resource
exists, is checked by an `Adapter`. In every request, None is the same as leaving a field out.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, SkipValidation, TypeAdapter, field_validator

from matchwright.serving.fields import (
    Amount,
    ById,
    ByName,
    ByResource,
    Count,
    EachOrAll,
    Id,
    Moment,
    Name,
    Names,
    Number,
    Place,
    Request,
    Seconds,
    Seed,
    Shifts,
    is_series,
    shown,
)

LONGEST_LIST = 1000
"""Of arrivals in one HTTP request."""

_NAMES = TypeAdapter[Any](Names)


def _optional(description: str, example: object = None) -> Any:
    return Field(None, description=description, examples=None if example is None else [example])


def _each_once(uses: Any) -> Any:
    if not isinstance(uses, list | tuple | set):
        return uses
    if len(names := _NAMES.validate_python(uses)) < len(uses):
        raise ValueError("a resource is there twice. Give amounts by resource instead.")
    return dict.fromkeys(names)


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

    @field_validator("edges", mode="before", json_schema_input_type=list[str] | dict[str, float | None])
    @classmethod
    def _from_a_list(cls, edges: Any) -> Any:
        # A Series of floats holds values by resource. Any other lists the resources.
        if isinstance(edges, Mapping) or (is_series(edges) and edges.dtype.kind == "f"):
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
    duration: Seconds | None = _optional("In seconds; by default, the travel table's.")


class PointTrip(AnyArrival):
    """An arrival in dispatch, for a policy that was fitted on coordinates. They are in degrees."""

    called = "a trip between coordinates"
    model_config = _example(
        id="trip-1",
        origin_lat=40.76,
        origin_lon=-73.98,
        destination_lat=40.71,
        destination_lon=-74.01,
        value=31.0,
    )

    origin_lat: Number = Field(description="The latitude of the pick-up.")
    origin_lon: Number = Field(description="The longitude of the pick-up.")
    destination_lat: Number = Field(description="The latitude of the drop-off.")
    destination_lon: Number = Field(description="The longitude of the drop-off.")
    value: Number = Field(description="What the trip pays, net of the loaded drive's cost.")
    duration: Seconds | None = _optional("In seconds; by default, what the policy's speed gives.")


class ArrivalList(Request):
    """Arrivals that are decided in order. Each is checked in its turn, unless it is a repeat."""

    model_config = _example(arrivals=[{"id": "b", "edges": {"bo": 0.5}}, {"id": "c", "edges": {}}])

    arrivals: SkipValidation[list[Arrival | CoverageArrival | BundleArrival | Trip | PointTrip]] = Field(
        description=f"A list of at most {LONGEST_LIST:,}."
    )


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
    place: Place = Field(description="Where it is, or will be when its jobs are done.")
    id: Name | None = _optional("A move whose id was seen before changes nothing.")
    time: Moment | None = _optional("When it moved. A job or a move that is later than this overrules it.")


class TickBody(Request):
    """Asks which idle vehicles to move."""

    model_config = _example(time="2025-04-01T09:35:00")

    time: Moment | None = _optional(
        "By default, now. All times from one tick to the next get the same answer."
    )


class CancelBody(Request):
    """Word that a request is off."""

    model_config = _example(id="order-1", time="2025-04-01T09:35:00")

    id: Name = Field(description="Give the id of its arrival.")
    time: Moment | None = _optional("When it was cancelled; by default, now.")
    place: Place | None = _optional("Where its vehicle is; by default, where it was.")


class DeclineBody(Request):
    """Word that a resource refused its match. The same resource, or else the same time, marks a repeat."""

    model_config = _example(id="order-1", resource="ann")

    id: Name = Field(description="Give the id of its arrival.")
    time: Moment | None = _optional("When it is decided again; by default, now.")
    resource: Name | None = _optional("The one that refused.")


class CorrectBody(Request):
    """Word of what a match really paid."""

    model_config = _example(id="order-1", value=0.65)

    id: Name = Field(description="Give the id of its arrival.")
    value: Number = Field(description="It replaces the value of the edge that was taken, or of the trip.")
