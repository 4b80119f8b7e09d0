"""The bodies of requests and replies, as the OpenAPI page shows them.

Values skip pydantic's validation, so that HTTP and Python share one set of checks and messages.
"""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, StrictBool

from matchwright.serving.clock import as_datetime
from matchwright.serving.database import EpisodeRow
from matchwright.serving.results import (
    Decision,
    GuardStatus,
    JobDecision,
    ResourceStatus,
    VehicleStatus,
    WorkerStatus,
)

LONGEST_LIST = 1000

_Features = dict[str, float | None]
_Time = SkipValidation[datetime | None]


def _optional(description: str) -> Any:
    return Field(None, description=description)


def _body(**example: object) -> ConfigDict:
    return ConfigDict(extra="forbid", json_schema_extra={"examples": [example]})  # type: ignore[list-item]


class Start(BaseModel):
    model_config = _body(id="monday", capacities={"ann": 1, "bo": 2}, arrivals=60)

    capacities: SkipValidation[dict[str, float] | None] = _optional("Ties go to the first resource.")
    arrivals: SkipValidation[int | None] = _optional("How many to expect; by default, as in training.")
    start: _Time = _optional(
        "With it the policy reads the clock. Without an offset, it is in the policy's zone."
    )
    end: _Time = _optional("By default, as in training.")
    id: SkipValidation[str | None] = _optional("The episode's id; by default, a random one.")
    seed: SkipValidation[int | None] = _optional("With the id, it fixes a random rule's draws.")
    groups: SkipValidation[dict[str, str] | None] = _optional("By resource, in pooled matching.")
    topics: SkipValidation[dict[str, list[str]] | None] = _optional("By resource, in coverage.")
    interests: SkipValidation[dict[str, dict[str, float]] | None] = _optional(
        "By type and topic, in coverage."
    )
    features: SkipValidation[dict[str, _Features] | None] = _optional("Extra features by resource.")
    places: SkipValidation[dict[str, str] | None] = _optional("Where each vehicle starts, in dispatch.")
    shifts: SkipValidation[dict[str, list[datetime | None]] | None] = _optional(
        "Starts and ends by resource."
    )


class Arrival(BaseModel):
    model_config = _body(id="order-1", edges={"ann": 0.7, "bo": 0.4})

    edges: SkipValidation[dict[str, float | None] | list[str] | None] = _optional(
        "Values by resource, where null is no edge. In coverage a list of resources will do."
    )
    time: _Time = _optional("By default now, if the episode has a start.")
    uses: SkipValidation[dict[str, float] | float | None] = _optional(
        "By default 1, or in adwords the value."
    )
    type: SkipValidation[str | None] = _optional("Coverage needs it.")
    id: SkipValidation[str | None] = _optional("An id that was seen before gets its first decision again.")
    features: SkipValidation[_Features | None] = _optional("The arrival's extra features.")
    edge_features: SkipValidation[dict[str, _Features] | None] = _optional("Extra features by resource.")
    duration: SkipValidation[dict[str, float] | float | None] = _optional(
        "Of the job, in seconds. By resource or for all, where resources come back."
    )
    origin: SkipValidation[str | None] = _optional("In dispatch.")
    destination: SkipValidation[str | None] = _optional("In dispatch.")
    value: SkipValidation[float | None] = _optional("In dispatch, net of the loaded trip's cost.")


class ArrivalList(BaseModel):
    model_config = _body(arrivals=[{"id": "order-2", "edges": {"bo": 0.5}}, {"id": "order-3", "edges": {}}])

    arrivals: SkipValidation[list[Arrival]] = Field(description=f"In order; at most {LONGEST_LIST:,}.")


class DecisionList(BaseModel):
    decisions: list[Decision | JobDecision]


class ResourceChange(BaseModel):
    model_config = _body(resource="bo", capacity=3)

    resource: SkipValidation[str]
    capacity: SkipValidation[float | None] = _optional("The new total. It adds a resource, or tops one up.")
    paused: StrictBool | None = _optional("A paused resource's edges are ignored.")
    group: SkipValidation[str | None] = _optional("Of a new resource.")
    topics: SkipValidation[list[str] | None] = _optional("Of a new resource.")
    features: SkipValidation[_Features | None] = _optional("Of a new resource.")
    place: SkipValidation[str | None] = _optional("Of a new vehicle.")
    shift_start: _Time = _optional("It takes matches from then on.")
    shift_end: _Time = _optional("It takes no match from then on.")


class JobEndBody(BaseModel):
    model_config = _body(id="order-1", time="2025-04-01T09:45:00")

    id: SkipValidation[str | None] = _optional("Of the job's arrival.")
    step: SkipValidation[int | None] = _optional("Of the job's decision, in place of an id.")
    time: _Time = _optional("When it ended or will end; by default, now.")


class MoveBody(BaseModel):
    model_config = _body(vehicle="cab 1", place="airport")

    vehicle: SkipValidation[str]
    place: SkipValidation[str] = Field(description="Where it is, or will be when its jobs are done.")


class EpisodeHeading(BaseModel):
    id: str
    fingerprint: Annotated[str, Field(description="Of the episode's policy.")]
    version: Annotated[int | None, Field(description="Of the episode's policy, if it was the champion.")]
    started: datetime
    closed: datetime | None


class EpisodeStatus(EpisodeHeading):
    policy: str
    decided: int
    expected: int
    matched: int
    value: float
    resources: dict[str, ResourceStatus | WorkerStatus | VehicleStatus]
    guard: GuardStatus | None
    unseen: Annotated[int | None, Field(description="How many of the resources training never saw.")]
    start: datetime | None
    end: datetime | None
    time: Annotated[datetime | None, Field(description="Of the last arrival.")]


class Health(BaseModel):
    status: Annotated[str, Field(description="ok, registry-unreadable or state-unwritable.")]
    policy: Annotated[str, Field(description="The one that new episodes get.")]
    problem: str
    guarded: bool
    fingerprint: str
    version: int | None


class Refusal(BaseModel):
    detail: Annotated[str, Field(description="The place, the value and the fix.")]


def heading(row: EpisodeRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "fingerprint": row.policy,
        "version": row.version,
        "started": as_datetime(row.started),
        "closed": as_datetime(row.closed),
    }
