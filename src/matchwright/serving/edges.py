"""The adapters for arrivals that list their edges or their options: every problem but dispatch."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from matchwright.data.arrays import LATEST, NONE, SECOND, SKIP, Episodes, offsets
from matchwright.data.interests import Interests, interests_of, make_interests, overlay
from matchwright.errors import InputError, suggest
from matchwright.policies.live import LiveRollout, Snapshot
from matchwright.policies.matching.live import LiveMatching
from matchwright.policies.matching.live_player import EdgeArrival, as_extras
from matchwright.policies.policy import Catalogue, Policy
from matchwright.problems import Trait
from matchwright.problems.contracts import NO_LIMIT
from matchwright.serving.adapter import Adapter, lacking, with_needed
from matchwright.serving.events import Change
from matchwright.serving.history import History
from matchwright.serving.requests import Arrival, BundleArrival, CoverageArrival, Start, shown
from matchwright.serving.spec import EpisodeSpec, Resource, penalties

_MOST_OPTION_ROWS = 2048
"""Of one arrival's options together, unless the roster is longer still."""

_CORRECTED = "Corrections in coverage, where a backtest earns the interests alone"
_OVERLAPPED = "Matches that a late job left no room for, which a backtest plays as skips"


class EdgeAdapter(Adapter):
    """Reads an `Arrival` into an `EdgeArrival`, for a `LiveMatching`."""

    record = EdgeArrival

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._has_topics, self._has_durations, self._keeps_best, self._use_is_value = map(
            self.problem.has, (Trait.TOPICS, Trait.DURATIONS, Trait.KEEPS_BEST, Trait.USE_IS_VALUE)
        )
        self._types = dict.fromkeys(policy.catalogue.type_ids)
        self.schema = CoverageArrival if self._has_topics else Arrival

    def open(self, spec: EpisodeSpec, saved: Snapshot | None) -> LiveRollout:
        return LiveMatching(self.policy, self._buffer(spec), spec.seed, saved, spec.features)

    def read(self, spec: EpisodeSpec, request: Any, time: int | None) -> tuple[EpisodeSpec, EdgeArrival]:
        needed, kind = self._needed, request.type
        positions, values = _in_roster_order(spec, request.edges)
        if self._has_topics:
            values = [0.0] * len(positions)
        features = edge_features = durations = None
        if request.features is not None or needed["arrival"]:
            features = with_needed(request.features, needed["arrival"], "features")
        if request.edge_features is not None or needed["edge"]:
            given = _by_position(spec, request.edge_features or {}, "edge_features")
            edge_features = [
                with_needed(given.get(at), needed["edge"], f"edge_features[{spec.ids[at]!r}]")
                for at in positions
            ]
        if self._has_durations:
            durations = _durations(spec, request.duration, positions)
        elif request.duration is not None:
            raise lacking(self.problem, Trait.DURATIONS, "duration")
        if self._has_topics and kind not in self._types and kind not in spec.interests:
            raise _unknown_type(kind, [*self._types, *spec.interests][:1000])
        uses = (
            [value if value > 0.0 else 0.0 for value in values] if self._use_is_value else [1.0] * len(values)
        )
        if request.uses is not None:
            uses = _for_each(spec, request.uses, "uses", positions, uses)
            if self._keeps_best and (others := [use for use in uses if use != 1]):
                raise InputError(f"uses: {others[0]!r} is not 1, as free disposal needs. Leave the uses out.")
        return spec, EdgeArrival(positions, values, uses, kind, features, edge_features, time, durations)

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        policy = self.policy
        roster = policy.settings.get("roster") or ["any"]
        capacities = policy.settings.get("capacities") or [1] * len(roster)
        start = {
            "capacities": dict(zip(roster, capacities, strict=True)),
            "topics": dict.fromkeys(roster, ()),
            "interests": {"any": {}},
            "minimums": {},
            "features": dict.fromkeys(roster, dict.fromkeys(self._needed["resource"])),
        }
        return start, {"edges": {}, "type": "any", "features": dict.fromkeys(self._needed["arrival"])}

    def settle(self, history: History) -> dict[str, np.ndarray]:
        _settle_matches(history)
        rows, resources = history.kept, history.spec.resources
        arrivals = [row.arrival for row in rows]

        def joined(lists: Iterable[list[Any]], kind: type = np.float64) -> np.ndarray:
            return np.fromiter(chain.from_iterable(lists), kind)

        columns = {
            "edge_count": np.array([len(one.positions) for one in arrivals], np.int64),
            "edge_resource": joined((one.positions for one in arrivals), np.int32),
            "value": joined(one.values for one in arrivals),
            "use": joined(one.uses for one in arrivals),
            "group": _group_leaders(resources),
        }
        history.add_features(
            "edge", [row for one in arrivals for row in one.edge_features or [{}] * len(one.uses)]
        )
        if self._has_durations:
            columns["duration"] = joined(one.durations for one in arrivals)
            columns["actual_duration"] = actual = columns["duration"].copy()
            for row, first in zip(rows, offsets(columns["edge_count"]).tolist(), strict=False):
                if row.ends is not None:
                    actual[first + row.arrival.positions.index(row.choice)] = row.lasted
        if self.problem.has(Trait.MINIMUMS):
            _charge_penalties(history)
            # Tables allow no minimum above a capacity that was lowered.
            columns["minimum"] = np.array([min(one.minimum, one.capacity) for one in resources], float)
            columns["penalty"] = np.array([one.penalty for one in resources], float)
        if self._has_topics:
            history.unplayable[_CORRECTED] = sum(row.paid is not None and not row.cancelled for row in rows)
        history.unplayable[_OVERLAPPED] = history.double_booked
        return columns

    def with_shared_tables(self, episodes: Episodes, histories: list[History]) -> Episodes:
        """Tables hold one row of interests for a type, so the newest episode that it came to decides."""
        if not self._has_topics:
            return episodes
        newest, all_topics = dict[str, dict[str, float]](), dict[str, None]()
        for history in histories:
            type_ids, topic_ids, table = _interest_table(
                history.adapter.policy.catalogue, history.spec.interests
            )
            all_topics |= dict.fromkeys(topic_ids)
            came = set(history.columns["arrival_type"])
            for row, kind in enumerate(type_ids):
                if kind in came:
                    newest[kind] = {
                        topic_ids[topic]: value for topic, value in interests_of(table, row).items()
                    }
        given = {kind: newest[kind] for kind in episodes.type_ids}
        _, topic_ids, interests = _interest_table(Catalogue(topic_ids=tuple(all_topics)), given)
        topics = _topic_flags([one for history in histories for one in history.spec.resources], topic_ids)
        return replace(episodes, topic_ids=topic_ids, topics=topics, interests=interests)

    def _usual_capacities(self, request: Start) -> dict[Any, float]:
        if request.minimums is not None:
            return dict.fromkeys(request.minimums, NO_LIMIT)
        raise InputError("capacities: None is not a mapping. To add every resource later, give {}.")

    def _check_capacity(self, capacity: float, where: str) -> None:
        if not capacity.is_integer() and self._keeps_best:
            raise InputError(f"{where}, under free disposal: {capacity!r} is not a whole number. Round it.")

    def _buffer(self, spec: EpisodeSpec) -> Episodes:
        """The roster, with room for one arrival that has an edge to every resource."""
        resources, size = spec.resources, len(spec.resources)
        buffer = replace(
            self._roster_episode(spec),
            arrival_start=np.array([0, 1], np.int64),
            time=None if spec.start is None else np.array([spec.start], np.int64),
            duration=np.zeros(size) if self._has_durations else None,
            edge_start=np.zeros(2, np.int64),
            edge_resource=np.arange(size, dtype=np.int32),
            value=np.zeros(size),
            use=np.ones(size),
            group=_group_leaders(resources),
            resource_extras=as_extras(self._needed["resource"], [entry.features for entry in resources]),
            arrival_extras=as_extras(self._needed["arrival"], [{}]),
            edge_extras=as_extras(self._needed["edge"], [{}] * size),
        )
        if self.problem.has(Trait.MINIMUMS):
            minimum, penalty = np.array([(one.minimum, one.penalty) for one in resources]).reshape(-1, 2).T
            buffer = replace(buffer, minimum=minimum.copy(), penalty=penalty.copy())
        if not self._has_topics:
            return buffer
        type_ids, topic_ids, interests = _interest_table(self.policy.catalogue, spec.interests)
        return replace(
            buffer,
            topic_ids=topic_ids,
            topics=_topic_flags(resources, topic_ids),
            type_ids=type_ids,
            arrival_type=np.zeros(1, np.int32),
            interests=interests,
        )


class OptionAdapter(EdgeAdapter):
    """Reads a `BundleArrival` into an `EdgeArrival`. A choice is an index into its `option_names`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.schema = BundleArrival

    def read(self, spec: EpisodeSpec, request: Any, time: int | None) -> tuple[EpisodeSpec, EdgeArrival]:
        """An option that takes a paused resource is left out."""
        offered = {name: option for name, option in request.options.items() if option is not None}
        rows: list[tuple[Any, ...]] = []
        for choice, (name, option) in enumerate(offered.items()):
            where = f"options[{shown(name)}]"
            uses = {spec.position(id, f"{where}['uses']"): use for id, use in option.uses.items()}
            if not 0 < len(uses) == len(option.uses):
                raise InputError(f"{where}: its uses name no resource, or one twice. Name each once.")
            features = with_needed(option.features, self._needed["edge"], f"{where}['features']")
            usual = max(option.value, 0.0) if self._use_is_value else 1.0
            if spec.paused.isdisjoint(uses):
                rows += [
                    (position, option.value, usual if use is None else use, features, choice)
                    for position, use in sorted(uses.items())
                ]
        if len(rows) > max(_MOST_OPTION_ROWS, len(spec.resources)):
            raise InputError(f"options: {len(rows):,} uses are over {_MOST_OPTION_ROWS:,}. Offer fewer.")
        positions, values, amounts, of_rows, options = ([row[index] for row in rows] for index in range(5))
        features = with_needed(request.features, self._needed["arrival"], "features")
        return spec, EdgeArrival(
            positions, values, amounts, request.type, features or None, of_rows if any(of_rows) else None,
            time, options=options, option_names=list(offered),
        )  # fmt: skip

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        start, arrival = super().example()
        return start, {"options": {}, "features": arrival["features"]}

    def choice_names(self, spec: EpisodeSpec, arrival: EdgeArrival) -> Sequence[Any]:
        return arrival.option_names or ()

    def choice_named(self, spec: EpisodeSpec, arrival: EdgeArrival, name: str) -> int:
        names = arrival.option_names or []
        if name not in names:
            raise InputError(f"resource: {shown(name)} is no option of this arrival. {suggest(name, names)}")
        return names.index(name)

    def settle(self, history: History) -> dict[str, np.ndarray]:
        """Options go by their names, since each arrival numbers its own."""
        columns, rows = super().settle(history), history.kept
        options = [row.arrival.option_names[one] for row in rows for one in row.arrival.options]
        chosen = [None if row.choice == SKIP else row.arrival.option_names[row.choice] for row in rows]
        return columns | {"option": np.array(options, object), "chosen": np.array(chosen, object)}

    def _buffer(self, spec: EpisodeSpec) -> Episodes:
        rows = max(_MOST_OPTION_ROWS, len(spec.resources))
        return replace(
            super()._buffer(spec),
            edge_start=np.array([0, rows]),
            edge_resource=np.zeros(rows, np.int32),
            option=np.zeros(rows, np.int32),
            value=np.zeros(rows),
            use=np.ones(rows),
            edge_extras=as_extras(self._needed["edge"], [{}] * rows),
        )


def _in_roster_order(spec: EpisodeSpec, edges: dict[Any, Any]) -> tuple[list[int], list[float]]:
    """The positions and values of the `edges`, less those that are None or go to a paused resource."""
    known, texts = spec.exact_positions, spec.id_texts
    try:  # nearly every id is spelled as at the start
        positions = [known[id] for id in edges]
        positions.sort()
        values = [edges[texts[position]] for position in positions]
        if not spec.paused and None not in values:
            return positions, values
    except KeyError:
        pass
    found = _by_position(spec, edges, "edges")
    positions = sorted(found.keys() - spec.paused)
    return positions, [found[position] for position in positions]


def _by_position(spec: EpisodeSpec, by_id: dict[Any, Any], where: str) -> dict[int, Any]:
    """Without the entries that are None."""
    found, known = {}, spec.exact_positions
    for id, value in by_id.items():
        position = known[id] if id in known else spec.position(id, where)
        if position in found:
            raise InputError(f"{where}: {shown(id)} is there twice, in two spellings. Give it once.")
        found[position] = value
    return {position: value for position, value in found.items() if value is not None}


def _for_each(spec: EpisodeSpec, given: Any, where: str, positions: list[int], usual: list[Any]) -> list[Any]:
    """For each of the `positions`, what is `given` by resource or for all, or else the `usual`."""
    if not isinstance(given, dict):
        return [given] * len(positions)
    return list(map(_by_position(spec, given, where).get, positions, usual))


def _durations(spec: EpisodeSpec, given: Any, positions: list[int]) -> list[float]:
    durations = _for_each(spec, given, "duration", positions, [None] * len(positions))
    if None in durations:
        raise InputError(
            f"duration: the job's for {shown(spec.ids[positions[durations.index(None)]])} is missing. "
            "Give seconds by resource, or one number for all."
        )
    return durations


def _unknown_type(name: str | None, known: list[str]) -> InputError:
    if name is None:
        return InputError("type: coverage earns by the arrival's interests. Give its type.")
    return InputError(
        f"type: the interests of {shown(name)} are unknown. Give them when the episode starts. "
        + (suggest(name, known) if known else "")
    )


def _group_leaders(resources: Sequence[Resource]) -> np.ndarray:
    """For each of `resources`, the position of the first in its group, or NONE."""
    first: dict[str, int] = {}
    leaders = [
        NONE if resource.group is None else first.setdefault(resource.group, position)
        for position, resource in enumerate(resources)
    ]
    return np.array(leaders, np.int32)


def _topic_flags(resources: Sequence[Resource], topic_ids: Sequence[str]) -> np.ndarray:
    """[resources, topic_ids] which has which. A topic in which no type has an interest needs no column."""
    column = {topic: index for index, topic in enumerate(topic_ids)}
    flags = np.zeros((len(resources), len(topic_ids)), np.bool_)
    for position, resource in enumerate(resources):
        flags[position, [column[topic] for topic in resource.topics if topic in column]] = True
    return flags


def _interest_table(
    catalogue: Catalogue, given: dict[str, dict[str, float]]
) -> tuple[tuple[str, ...], tuple[str, ...], Interests]:
    """The types, topics and interests of a `catalogue`, with those that are `given` in place of its own."""
    if not given and catalogue.interests is not None:
        return catalogue.type_ids, catalogue.topic_ids, catalogue.interests
    topic_ids = dict.fromkeys([*catalogue.topic_ids, *(topic for row in given.values() for topic in row)])
    columns = {topic: column for column, topic in enumerate(topic_ids)}
    rows = {kind: row for row, kind in enumerate(dict.fromkeys([*catalogue.type_ids, *given]))}
    stated = make_interests(
        (len(given), len(columns)),
        [index for index, row in enumerate(given.values()) for _ in row],
        [columns[topic] for row in given.values() for topic in row],
        [value for row in given.values() for value in row.values()],
    )
    layers = [(stated, np.array([rows[kind] for kind in given], np.int64), np.arange(len(columns)))]
    if catalogue.interests is not None:
        known_types, known_topics = catalogue.interests.shape
        layers.insert(0, (catalogue.interests, np.arange(known_types), np.arange(known_topics)))
    return tuple(rows), tuple(columns), overlay((len(rows), len(columns)), layers)


def _settle_matches(history: History) -> None:
    """Put what was paid on the edges that were taken, and give each resource room for all that it took."""
    problem, resources = history.adapter.problem, history.spec.resources
    capacity, has_jobs = [one.capacity for one in resources], problem.has(Trait.DURATIONS)
    matches = [row for row in history.kept if row.choice != SKIP]
    for time, event in history.timeline:
        was = event.was["capacity"] if isinstance(event, Change) and event.was else None
        if was is not None and was != resources[event.resource].capacity:
            history.is_resized |= time > history.rows[0].time
            if has_jobs:
                capacity[event.resource] = max(capacity[event.resource], was)
    is_amended = history.is_resized or any(row.paid is not None for row in matches)
    if not (is_amended or any(row.ends is not None for row in matches)):
        return
    held, returns = [0.0] * len(capacity), list[tuple[int, int, float]]()
    for row in matches:
        arrival, bid = row.arrival, row.paid if problem.has(Trait.USE_IS_VALUE) else None
        now = row.time if has_jobs else row.step
        while returns and returns[0][0] <= now:
            _, freed, amount = heapq.heappop(returns)
            held[freed] -= amount
        for edge, use in arrival.held(row.choice, row.use, bid):
            if row.use < arrival.uses[edge] and problem.has(Trait.PARTIAL_USE) and is_amended:
                arrival.values[edge] *= row.use / arrival.uses[edge]
            if row.paid is not None and not problem.has(Trait.TOPICS):
                arrival.values[edge] = row.paid
            if problem.has(Trait.KEEPS_BEST):
                continue
            position, back = (
                arrival.positions[edge],
                row.cancelled[0 if has_jobs else 1] if row.cancelled else LATEST,
            )
            if has_jobs:
                back = min(
                    back, now + round(SECOND * (arrival.durations[edge] if row.ends is None else row.lasted))
                )
            heapq.heappush(returns, (back, position, use))
            arrival.uses[edge], held[position] = use, held[position] + use
            if held[position] > capacity[position] * (1 + 1e-13):
                history.double_booked += has_jobs
                capacity[position] = capacity[position] if has_jobs else held[position]
    roster = tuple(replace(one, capacity=most) for one, most in zip(resources, capacity, strict=True))
    history.spec = replace(history.spec, resources=roster)


def _charge_penalties(history: History) -> None:
    """They count with the last decision."""
    rows, delivered = history.kept, [0.0] * len(history.spec.resources)
    for row in rows:
        if row.choice != SKIP and not row.cancelled:
            for edge, use in row.arrival.held(row.choice, row.use, None):
                delivered[row.arrival.positions[edge]] += use
    rows[-1].earned -= penalties(history.spec.resources, delivered)
