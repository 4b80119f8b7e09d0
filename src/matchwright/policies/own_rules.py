"""A user's rule: a function from a Request to a resource's id, or None to skip, in any environment."""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import LATEST, NONE, SECOND, SKIP, Episodes, Extras
from matchwright.errors import InputError
from matchwright.plugins import import_object

Features = Mapping[str, float | None]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Offer:
    """A legal match of positive gain.

    Attributes:
        resource: Its id, or with bundles the option's.
        gain: What the match would earn.
        use: The capacity that it would take.
        left: Of the resource's capacity.
        capacity: The resource's.
        seen: The resource's earlier edges in this episode.
        mean_value: The mean value of those edges.
        wait: In dispatch, the seconds until the pick-up.
        duration: Where resources come back, the seconds until the job should end.
        shift_left: The seconds until the resource's shift ends, if it does.
        place: In dispatch, where the vehicle would set out from.
        relief: With minimums, the penalty that the match would avoid.
        features: Those of the resource and of the edge, by name. An unknown value is None.
    """

    resource: str
    gain: float
    use: float
    left: float
    capacity: float
    seen: int
    wait: float = 0.0
    mean_value: float = 0.0
    duration: float | None = None
    shift_left: float | None = None
    place: str | None = None
    relief: float = 0.0
    features: Features = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Request:
    """An arrival that has at least one offer.

    Attributes:
        offers: In the order of the roster.
        step: How many arrivals came before.
        forecast: How many are expected in all.
        seed: The same throughout an episode, for a rule that draws at random.
        time: In the log's time zone, if arrivals have times.
        time_left: The seconds until the episode ends, if it has a clock.
        type: The arrival's, if it has one.
        features: The arrival's, by name. An unknown value is None.
        origin: In dispatch, where the trip starts.
        destination: And where it ends.
        supply: In dispatch, by place, the vehicles on shift that are there or bound for it.
    """

    offers: tuple[Offer, ...]
    step: int
    forecast: int
    seed: int
    time: datetime | None = None
    time_left: float | None = None
    type: str | None = None
    features: Features = field(default_factory=dict, hash=False)
    origin: str | None = None
    destination: str | None = None
    supply: Mapping[str, int] = field(default_factory=dict, hash=False)


RuleFunction = Callable[[Request], str | None]

_HELD_PREFIX = "_in_memory_"
_held: dict[str, RuleFunction] = {}


def rule_name(function: RuleFunction) -> str:
    """A function's import path. One that has none, as in a notebook, gets a name for this process."""
    module, name = getattr(function, "__module__", ""), short_name(function)
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}"
    path = f"{_HELD_PREFIX}{id(function)}:{name}"
    _held[path] = function
    return path


def short_name(function: RuleFunction) -> str:
    """What results call a function."""
    function = getattr(function, "func", function)
    return re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))


def shown_name(name: str) -> str:
    """A policy's name, without the part that `rule_name` made up."""
    return name.partition(":")[2] if name.startswith(_HELD_PREFIX) else name


def check_importable(name: str) -> None:
    """Refuse to store a rule that no other process could find."""
    if (function := shown_name(name)) != name:
        raise InputError(
            f"rule: {function!r} exists only in this process, and a saved policy holds no code. Put it in a "
            f"file such as my_rules.py, and pass what `from my_rules import {function}` gives."
        )


class Details(NamedTuple):
    """What a user's rule sees of an arrival beyond its offers. A live episode has it from the caller."""

    type: str | None
    features: Features
    of_offers: Mapping[int, Features]  # by position, or by option


class OwnRule:
    """Shows an environment's candidates to a user's function.

    Attributes:
        details: Of the next arrival, where the episodes do not hold them.
    """

    def __init__(self, name: str) -> None:
        self._function = _held[name] if name in _held else import_object(name, "rule")
        self._name = shown_name(name)
        self.details: Details | None = None
        if not callable(self._function):
            raise InputError(f"rule: {name!r} is not a function. Name one that takes a Request.")

    def choose(
        self, environment: Any, arrival: int, first_row: int, step: int, forecast: int, seed: int
    ) -> int:
        """The position that the function picks, or SKIP. It is asked only if there is an offer.

        Args:
            environment: An `Environment`, with the episode under way.
            arrival: The next one to decide.
            first_row: Of the episode's roster.
            step: How many arrivals came before.
            forecast: How many are expected in all.
            seed: The episode's.
        """
        candidates, episodes = environment.candidates(arrival), environment.episodes
        if not len(candidates):
            return SKIP
        choices = positions = candidates["resource"]
        if episodes.option is not None:  # An option stands for its first resource.
            positions = episodes.edge_resource[_edges(episodes, arrival, choices)]
        rows = first_row + positions
        time, of_request, of_offers = _VIEWS[environment.problem.environment.name](
            environment, arrival, candidates, positions
        )
        details = self.details or _details(episodes, arrival, choices, rows)
        if time is not None:
            of_request |= _times(episodes, first_row, time)
            of_offers["shift_left"] = _shifts_left(episodes, rows, time)
        of_offers |= {name: candidates[name].tolist() for name in _CANDIDATE_FIELDS}
        of_offers["features"] = [details.of_offers.get(choice, {}) for choice in choices.tolist()]
        ids = [episodes.choice_name(first_row, choice) for choice in choices.tolist()]
        offers = tuple(
            Offer(name, **dict(zip(of_offers, fields, strict=True)))
            for name, *fields in zip(ids, *of_offers.values(), strict=True)
        )
        of_request |= {"type": details.type, "features": details.features}
        answer = self._function(Request(offers, int(step), int(forecast), int(seed) % 2**63, **of_request))
        if answer is None:
            return SKIP
        if answer not in ids:
            raise InputError(
                f"rule {self._name!r} chose {answer!r:.80} at step {step}, but was offered {ids[:20]}. "
                "Return the resource of one of request.offers, or None."
            )
        return int(choices[ids.index(answer)])


_CANDIDATE_FIELDS = ("gain", "use", "left", "capacity", "seen", "wait")

_View = tuple[int | None, dict[str, Any], dict[str, Sequence[Any]]]
"""An arrival's time, and what only one environment knows: fields of its Request, and of each Offer."""


def _view_of_edges(environment: Any, arrival: int, candidates: np.ndarray, positions: np.ndarray) -> _View:
    episodes = environment.episodes
    resources = environment.states.resources[environment.env_index][positions]
    of_offers = {"mean_value": (resources["worth_sum"] / np.maximum(resources["seen"], 1)).tolist()}
    if len(environment.stream.minimum):
        of_offers["relief"] = environment.reliefs(len(candidates))
    if environment.stream.returning:
        of_offers["duration"] = episodes.duration[_edges(episodes, arrival, positions)].tolist()
    return None if episodes.time is None else int(episodes.time[arrival]), {}, of_offers


def _view_of_trip(environment: Any, arrival: int, candidates: np.ndarray, positions: np.ndarray) -> _View:
    request, names = environment.requests[arrival], environment.episodes.place_ids
    time, vehicles = int(request["time"]), environment.fleet.vehicles[: environment.job["size"][0]]
    counts = np.bincount(vehicles["place"][vehicles["is_queued"] != 0], minlength=len(names))
    of_request = {
        "origin": names[request["origin"]],
        "destination": names[request["destination"]],
        "supply": dict(zip(names, counts.tolist(), strict=True)),
    }
    places = [names[place] for place in vehicles["place"][positions].tolist()]
    durations = candidates["wait"] + request["duration"] / SECOND
    return time, of_request, {"place": places, "duration": durations.tolist()}


_VIEWS: dict[str, Callable[[Any, int, np.ndarray, np.ndarray], _View]] = {
    "matching": _view_of_edges,
    "dispatch": _view_of_trip,
}


def _edges(episodes: Episodes, arrival: int, choices: np.ndarray) -> np.ndarray:
    first, stop = episodes.edge_start[arrival : arrival + 2]
    named, edges = np.unique(episodes.edge_choice[first:stop], return_index=True)
    return first + edges[np.searchsorted(named, choices)]


def _details(episodes: Episodes, arrival: int, choices: np.ndarray, rows: np.ndarray) -> Details:
    kind = NONE if episodes.arrival_type is None else episodes.arrival_type[arrival]
    of_offers = {}
    if episodes.resource_extras.names or episodes.edge_extras.names:
        edges = _edges(episodes, arrival, choices)
        of_offers = {
            choice: _features(episodes.resource_extras, row) | _features(episodes.edge_extras, edge)
            for choice, row, edge in zip(choices.tolist(), rows, edges, strict=True)
        }
    return Details(
        None if kind == NONE else episodes.type_ids[kind],
        _features(episodes.arrival_extras, arrival),
        of_offers,
    )


def _features(extras: Extras, row: int) -> dict[str, float | None]:
    """Features are held in 32 bits. Through their text, 0.1 is 0.1 again, as it is live."""
    values = [float(str(value)) for value in extras.values[row]] if extras.names else []
    return {name: None if math.isnan(one) else one for name, one in zip(extras.names, values, strict=True)}


def _times(episodes: Episodes, first_row: int, time: int) -> dict[str, Any]:
    moment = (_EPOCH + timedelta(microseconds=time)).astimezone(ZoneInfo(episodes.time_zone))
    if episodes.end is None:
        return {"time": moment}
    episode = np.searchsorted(episodes.resource_start, first_row, side="right") - 1
    return {"time": moment, "time_left": (int(episodes.end[episode]) - time) / SECOND}


def _shifts_left(episodes: Episodes, rows: np.ndarray, time: int) -> list[float | None]:
    ends = np.full(len(rows), LATEST) if episodes.shift_end is None else episodes.shift_end[rows]
    if episodes.breaks is not None:
        pauses = episodes.breaks[rows, :, 0]
        ends = np.minimum(ends, np.where(pauses > time, pauses, LATEST).min(axis=1))
    return [None if end == LATEST else (end - time) / SECOND for end in ends.tolist()]
