"""An independent check of decisions: plain, slow, and exact about money.

It follows docs/problems.md and shares no code with the engine or the solvers, so that they cannot be wrong
in the same way.
"""

import heapq
import math
from contextlib import suppress
from dataclasses import replace
from decimal import Context, Decimal, localcontext
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import EARLIEST, NONE, SECOND, SKIP, Episodes, Floats
from matchwright.data.travel import Travel
from matchwright.problems import Problem, Trait

# Amounts that were themselves computed, such as a third of a budget, may be off by this share of a capacity.
_ROUNDING = Decimal("1e-13")
_ZERO = Decimal(0)


class AuditError(ValueError):
    """A choice that the problem does not allow."""


def audit(
    episodes: Episodes,
    problem: Problem,
    choice: ArrayLike,
    moves: np.ndarray | None = None,
    is_log: bool = False,
) -> Floats:
    """[E] what the choices earn in each episode. Raises AuditError at the first illegal one.

    Args:
        episodes: Those that were played.
        problem: The problem that was played.
        choice: A position or SKIP for every arrival.
        moves: Records with an `episode`, a `time`, a `resource` and a `destination`.
        is_log: The choices are a log's own, which no duty to accept binds, nor the times of ticks.
    """
    positions = np.asarray(choice)
    if positions.shape != (episodes.arrival_start[-1],):
        raise AuditError(f"{episodes.arrival_start[-1]} arrivals need as many choices, not {positions.size}.")
    sent: list[list[tuple[int, int, int]]] = [[] for _ in episodes.episode_ids]
    if moves is not None and len(moves):
        if not problem.moves:
            raise AuditError(f"{problem} allows no moves, and {len(moves)} were made.")
        for episode, *move in moves[["episode", "time", "resource", "destination"]].tolist():
            sent[episode].append(tuple(move))
    with localcontext(Context(prec=60)):
        problem = replace(problem, must_accept=False) if is_log else problem
        return np.array(
            [_earned(episodes, problem, one, positions, sent[one], is_log) for one in range(len(sent))]
        )


def _money(amount: float) -> Decimal:
    """The number as a person would write it: 0.1 is one tenth."""
    return Decimal(repr(float(amount)))


def _microseconds(seconds: float) -> int:
    return round(float(seconds) * SECOND)


def _time_of(episodes: Episodes, arrival: int) -> int:
    assert episodes.time is not None
    return int(episodes.time[arrival])


def _earned(
    episodes: Episodes,
    problem: Problem,
    episode: int,
    choice: np.ndarray,
    moves: list[tuple[int, int, int]],
    is_log: bool,
) -> float:
    books = _BOOKS[problem.environment.name](episodes, problem, episode)
    waiting = sorted(moves, reverse=True)

    def move_until(time: float) -> None:
        while waiting and waiting[-1][0] <= time:
            assert isinstance(books, _Fleet)
            books.move(*waiting.pop(), is_log)

    first, end = episodes.arrival_start[episode : episode + 2].tolist()
    for arrival, position in enumerate(choice[first:end].tolist(), first):
        if position == SKIP and not problem.must_accept:
            continue
        if waiting:
            move_until(_time_of(episodes, arrival))
        try:
            if position == SKIP:
                _check_skip(books, episode, choice, arrival)
                continue
            _check_resource(episodes, problem, episode, choice[first : arrival + 1], arrival)
            books.check(arrival, position)
            books.match(arrival, position)
        except AuditError as error:
            name = arrival - first if episodes.arrival_ids is None else episodes.arrival_ids[arrival]
            raise AuditError(f"Episode {episodes.episode_ids[episode]}, arrival {name}: {error}") from None
    move_until(np.inf)
    return float(books.total())


def _check_resource(
    episodes: Episodes, problem: Problem, episode: int, so_far: np.ndarray, arrival: int
) -> None:
    """The last of the choices `so_far` must be a resource, and no mechanic may forbid the match."""
    rows = range(episodes.resource_start[episode], episodes.resource_start[episode + 1])
    position = so_far[-1].item()
    if problem.has(Trait.BUNDLES):  # the books look the option up
        return
    if position not in range(len(rows)):
        raise AuditError(f"position {position} is not among the {len(rows)} resources.")
    for variant in problem.variants:
        objection = variant.audit and variant.audit(episodes, so_far, arrival, rows[position])
        if objection:
            raise AuditError(objection)


def _check_skip(books: "_Books | _Fleet", episode: int, choice: np.ndarray, arrival: int) -> None:
    """Under a duty to accept, every match must have been illegal."""
    episodes, legal = books.episodes, None
    so_far = choice[episodes.arrival_start[episode] : arrival + 1].copy()
    for position in books.choices(arrival):
        so_far[-1] = position
        with suppress(AuditError):
            books.check(arrival, position)
            _check_resource(episodes, books.problem, episode, so_far, arrival)
            legal = episodes.choice_name(episodes.resource_start[episode], position)
    if legal is not None:
        raise AuditError(f"it was skipped, and {legal!r} could have taken it.")


def _moment(episodes: Episodes, arrival: int) -> int:
    """Without a clock, an arrival's number is its time."""
    return _time_of(episodes, arrival) if episodes.has_clock else arrival


def _cancelled_at(episodes: Episodes, arrival: int) -> float:
    after = math.inf if episodes.cancelled_after is None else float(episodes.cancelled_after[arrival])
    if after == math.inf:
        return after
    return _moment(episodes, arrival) + (_microseconds(after) if episodes.has_clock else 1 + int(after))


def _carried(episodes: Episodes, episode: int, position: int) -> list[tuple[int, float]]:
    """The end and the use of each job that a resource brings from the episode before."""
    if episodes.carried is None or episodes.start is None:
        return []
    jobs, start = episodes.carried[episodes.resource_start[episode] + position], int(episodes.start[episode])
    return [(start + _microseconds(seconds), use) for seconds, _, use in jobs.tolist() if seconds > 0]


def _check_overtime(episodes: Episodes, problem: Problem, row: int, now: int, ends: int) -> None:
    stops = [] if episodes.breaks is None else episodes.breaks[row, :, 0].tolist()
    stops += [] if episodes.shift_end is None else [int(episodes.shift_end[row])]
    overtime = ends - min((stop for stop in stops if stop > now), default=ends)
    if problem.max_overtime is not None and overtime > _microseconds(problem.max_overtime):
        raise AuditError(
            f"it would end {overtime / SECOND} seconds after the shift, of {problem.max_overtime} allowed."
        )


class _Books:
    """One episode's accounts."""

    def __init__(self, episodes: Episodes, problem: Problem, episode: int) -> None:
        self.episodes, self.problem = episodes, problem
        self.first_row = int(episodes.resource_start[episode])
        self.roster = episodes.roster(episode)
        self.capacity = [_money(amount) for amount in episodes.capacity[self.first_row :][: len(self.roster)]]
        self.left = list(self.capacity)
        self.earned = _ZERO
        self.offered: dict[int, list[Decimal]] = {}
        self.best_of_group: dict[int, Decimal] = {}
        self.covered: set[tuple[int, int]] = set()
        # A heap of what comes back, as a job ends or a match is cancelled: when, to whom, and how much
        self.returns: list[tuple[float, int, Decimal]] = []
        for position in range(len(self.roster)):
            for end, use in _carried(episodes, episode, position):
                self.left[position] -= _money(use)
                heapq.heappush(self.returns, (end, position, _money(use)))

    def choices(self, arrival: int) -> list[int]:
        return self.episodes.edge_choice[slice(*self.episodes.edge_start[arrival : arrival + 2])].tolist()

    def check(self, arrival: int, choice: int) -> None:
        episodes, problem, now = self.episodes, self.problem, _moment(self.episodes, arrival)
        self._give_back(now)
        for edge in self._rows(arrival, choice):
            position, use = int(episodes.edge_resource[edge]), _money(episodes.use[edge])
            left, rounding = self.left[position], _ROUNDING * self.capacity[position]
            pays_part = problem.has(Trait.PARTIAL_USE) and left > rounding
            if use > left + rounding and not pays_part and not problem.has(Trait.KEEPS_BEST):
                name = self.roster[position]
                raise AuditError(f"it uses {use} of resource {name!r}, which has {left} left.")
            if problem.max_overtime is not None and episodes.duration is not None:
                ends = now + _microseconds(episodes.duration[edge])
                _check_overtime(episodes, problem, self.first_row + position, now, ends)

    def match(self, arrival: int, choice: int) -> None:
        episodes, rows = self.episodes, self._rows(arrival, choice)
        value, cancelled_at = _money(episodes.value[rows[0]]), _cancelled_at(episodes, arrival)
        for edge in () if self.problem.has(Trait.KEEPS_BEST) else rows:
            position, use, back = int(episodes.edge_resource[edge]), _money(episodes.use[edge]), cancelled_at
            if use > self.left[position] + _ROUNDING * self.capacity[position]:  # it pays what is left
                value, use = value * self.left[position] / use, self.left[position]
            self.left[position] -= use
            if self.problem.has(Trait.DURATIONS):
                duration = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
                assert duration is not None
                back = min(back, _time_of(episodes, arrival) + _microseconds(duration[edge]))
            if back < math.inf:
                heapq.heappush(self.returns, (back, position, use))
        if cancelled_at == math.inf:
            self._earn(arrival, choice, value)

    def _earn(self, arrival: int, position: int, value: Decimal) -> None:
        row, groups = self.first_row + position, self.episodes.group
        if self.problem.has(Trait.KEEPS_BEST):
            self.offered.setdefault(position, []).append(value)
        elif self.problem.has(Trait.TOPICS):
            self._cover(arrival, row)
        elif self.problem.has(Trait.GROUPS) and groups is not None and groups[row] != NONE:
            self.best_of_group[groups[row]] = max(value, self.best_of_group.get(groups[row], _ZERO))
        else:
            self.earned += value

    def total(self) -> Decimal:
        self._give_back(math.inf)
        kept = [
            max(value, _ZERO)
            for position, values in self.offered.items()
            for value in heapq.nlargest(int(self.capacity[position]), values)
        ]
        return self.earned + sum(kept) + sum(self.best_of_group.values()) - self._penalties()

    def _penalties(self) -> Decimal:
        minimum, penalty = self.episodes.minimum, self.episodes.penalty
        if not self.problem.has(Trait.MINIMUMS) or minimum is None or penalty is None:
            return _ZERO
        owed = _ZERO
        for row, (capacity, left) in enumerate(zip(self.capacity, self.left, strict=True), self.first_row):
            owed += max(_money(minimum[row]) - (capacity - left), _ZERO) * _money(penalty[row])
        return owed

    def _rows(self, arrival: int, choice: int) -> list[int]:
        """The edge to a resource, or the edges of an option."""
        episodes = self.episodes
        first = int(episodes.edge_start[arrival])
        if rows := [edge for edge, named in enumerate(self.choices(arrival), first) if named == choice]:
            return rows
        if not self.problem.has(Trait.BUNDLES):
            raise AuditError(f"it has no edge to resource {self.roster[choice]!r}.")
        is_known = choice in range(len(episodes.option_ids))
        raise AuditError(f"it has no option {episodes.option_ids[choice] if is_known else choice!r}.")

    def _give_back(self, now: float) -> None:
        while self.returns and self.returns[0][0] <= now:
            _, position, use = heapq.heappop(self.returns)
            self.left[position] += use

    def _cover(self, arrival: int, row: int) -> None:
        topics, types, interests = self.episodes.topics, self.episodes.arrival_type, self.episodes.interests
        assert topics is not None and types is not None and interests is not None
        kind = int(types[arrival])
        for topic in np.flatnonzero(topics[row]).tolist():
            if (kind, topic) not in self.covered:
                self.covered.add((kind, topic))
                self.earned += _money(float(interests[kind, topic]))


class _Fleet:
    """One episode of dispatch."""

    def __init__(self, episodes: Episodes, problem: Problem, episode: int) -> None:
        assert episodes.place is not None and problem.max_wait is not None
        self.episodes, self.max_wait = episodes, _microseconds(problem.max_wait)
        self.problem, self.episode, self.travel = problem, episode, Travel.of(episodes)
        self.roster = episodes.roster(episode)
        places = episodes.place[episodes.resource_start[episode] :][: len(self.roster)].tolist()
        # Each vehicle's jobs: the end, the destination, and when it is cancelled. The first is its start.
        self.jobs = [
            [(end, place, math.inf) for end, _ in [(EARLIEST, 0.0), *_carried(episodes, episode, vehicle)]]
            for vehicle, place in enumerate(places)
        ]
        self.slowness = cache(lambda time: float(self.travel.slowness_at([time])[0]))
        self.earned = _ZERO

    def choices(self, arrival: int) -> list[int]:
        return list(range(len(self.roster)))

    def check(self, arrival: int, vehicle: int) -> None:
        self._trip(arrival, vehicle)

    def match(self, arrival: int, vehicle: int) -> None:
        episodes, (route, ends) = self.episodes, self._trip(arrival, vehicle)
        assert episodes.destination is not None and episodes.trip_value is not None
        cancelled_at = _cancelled_at(episodes, arrival)
        self.jobs[vehicle].append((ends, int(episodes.destination[arrival]), cancelled_at))
        if cancelled_at == math.inf:
            self.earned += _money(episodes.trip_value[arrival]) - self._cost(route)

    def _where(self, vehicle: int, now: int) -> tuple[int, list[int]]:
        """The place of a vehicle's last job, and the ends of those that are unfinished."""
        jobs = self.jobs[vehicle] = [job for job in self.jobs[vehicle] if job[2] > now]
        return jobs[-1][1], [end for end, _, _ in jobs if end > now]

    def _trip(self, arrival: int, vehicle: int) -> tuple[tuple[int, int], int]:
        """The route to the pick-up, and the end of the job."""
        episodes, name, now = self.episodes, self.roster[vehicle], _time_of(self.episodes, arrival)
        assert episodes.origin is not None and episodes.trip_duration is not None
        place, unfinished = self._where(vehicle, now)
        route = (place, int(episodes.origin[arrival]))
        if len(unfinished) >= 2:
            raise AuditError(f"vehicle {name!r} has two unfinished jobs already.")
        if np.isinf(self.travel.duration[route]):
            here, there = (episodes.place_ids[place] for place in route)
            raise AuditError(f"vehicle {name!r} has no route from {here!r} to {there!r}.")
        pick_up = max([now, *unfinished]) + self._drive(route, now)
        if pick_up - now > self.max_wait:
            raise AuditError(
                f"vehicle {name!r} would pick up after {(pick_up - now) / SECOND} seconds, "
                f"and the longest wait is {self.max_wait / SECOND}."
            )
        ends = pick_up + _microseconds(episodes.trip_duration[arrival])
        _check_overtime(episodes, self.problem, episodes.resource_start[self.episode] + vehicle, now, ends)
        return route, ends

    def move(self, time: int, vehicle: int, place: int, is_log: bool) -> None:
        episodes, episode = self.episodes, self.episode
        assert episodes.start is not None and episodes.end is not None
        assert episodes.travel_duration is not None
        row, since = episodes.resource_start[episode] + vehicle, time - int(episodes.start[episode])

        def require(is_so: object, fault: str) -> None:
            if not is_so:
                where = f"Episode {episodes.episode_ids[episode]}, the move of vehicle {vehicle}"
                raise AuditError(f"{where} after {since / SECOND} seconds: {fault}.")

        require(vehicle in range(len(self.roster)), "there is no such vehicle")
        require(place in range(len(episodes.place_ids)), "there is no such place")
        is_tick = since >= 0 and (is_log or since % _microseconds(self.problem.move_every) == 0)
        require(is_tick and time < episodes.end[episode], "that is no tick")
        require(episodes.shift_start is None or episodes.shift_start[row] <= time, "its shift has not begun")
        require(episodes.shift_end is None or time < episodes.shift_end[row], "its shift has ended")
        breaks = [] if episodes.breaks is None else episodes.breaks[row].tolist()
        require(not any(start <= time < end for start, end in breaks), "it is on a break")
        here, unfinished = self._where(vehicle, time)
        require(not unfinished, "it is not idle")
        require(place != here, "it is there already")
        route = (here, place)
        require(np.isfinite(episodes.travel_duration[route]), "there is no route")
        self.jobs[vehicle].append((time + self._drive(route, time), place, math.inf))
        self.earned -= self._cost(route)

    def _drive(self, route: tuple[int, int], time: int) -> int:
        return int(_microseconds(self.travel.duration[route]) * self.slowness(time) + 0.5)

    def _cost(self, route: tuple[int, int]) -> Decimal:
        if self.problem.empty_cost is not None:
            return _money(self.problem.empty_cost) * _money(self.travel.duration[route]) / 3600
        return _money(self.travel.cost[route])

    def total(self) -> Decimal:
        return self.earned


_BOOKS: dict[str, type[_Books | _Fleet]] = {"matching": _Books, "dispatch": _Fleet}
