"""An independent check of decisions: plain, slow, and exact about money.

It follows docs/problems.md and shares no code with the engine or the solvers, so that they cannot be wrong
in the same way.
"""

import heapq
from decimal import Context, Decimal, localcontext

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import NONE, SECOND, SKIP, Episodes, Floats
from matchwright.data.travel import Travel
from matchwright.problems import Problem, Trait

# Amounts that were themselves computed, such as a third of a budget, may be off by this share of a capacity.
_ROUNDING = Decimal("1e-13")
_ZERO = Decimal(0)


class AuditError(ValueError):
    """A choice that the problem does not allow."""


def audit(episodes: Episodes, problem: Problem, choice: ArrayLike, moves: np.ndarray | None = None) -> Floats:
    """[E] what the choices earn in each episode. Raises AuditError at the first illegal one.

    Args:
        episodes: Those that were played.
        problem: The problem that was played.
        choice: A position or SKIP for every arrival.
        moves: Records with an `episode`, a `time`, a `resource` and a `destination`.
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
        return np.array([_earned(episodes, problem, one, positions, sent[one]) for one in range(len(sent))])


def _money(amount: float) -> Decimal:
    """The number as a person would write it: 0.1 is one tenth."""
    return Decimal(repr(float(amount)))


def _microseconds(seconds: float) -> int:
    return round(float(seconds) * SECOND)


def _time_of(episodes: Episodes, arrival: int) -> int:
    assert episodes.time is not None
    return int(episodes.time[arrival])


def _earned(
    episodes: Episodes, problem: Problem, episode: int, choice: np.ndarray, moves: list[tuple[int, int, int]]
) -> float:
    books = _BOOKS[problem.environment.name](episodes, problem, episode)
    waiting = sorted(moves, reverse=True)

    def move_until(time: float) -> None:
        while waiting and waiting[-1][0] <= time:
            assert isinstance(books, _Fleet)
            books.move(*waiting.pop())

    first, end = episodes.arrival_start[episode : episode + 2].tolist()
    for arrival, position in enumerate(choice[first:end].tolist(), first):
        if position == SKIP:
            continue
        if waiting:
            move_until(_time_of(episodes, arrival))
        try:
            _check_resource(episodes, problem, episode, choice, arrival)
            books.match(arrival, position)
        except AuditError as error:
            name = arrival - first if episodes.arrival_ids is None else episodes.arrival_ids[arrival]
            raise AuditError(f"Episode {episodes.episode_ids[episode]}, arrival {name}: {error}") from None
    move_until(np.inf)
    return float(books.total())


def _check_resource(
    episodes: Episodes, problem: Problem, episode: int, choice: np.ndarray, arrival: int
) -> None:
    """The resource must exist, and no mechanic may forbid the match."""
    rows = range(episodes.resource_start[episode], episodes.resource_start[episode + 1])
    position = choice[arrival].item()
    if problem.has(Trait.BUNDLES):  # the books look the option up
        return
    if position not in range(len(rows)):
        raise AuditError(f"position {position} is not among the {len(rows)} resources.")
    so_far = choice[episodes.arrival_start[episode] : arrival + 1]
    for variant in problem.variants:
        objection = variant.audit and variant.audit(episodes, so_far, arrival, rows[position])
        if objection:
            raise AuditError(objection)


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
        self.jobs: dict[int, list[tuple[int, Decimal]]] = {}  # each unfinished job's end and use

    def match(self, arrival: int, position: int) -> None:
        if self.problem.has(Trait.BUNDLES):
            self._take_option(arrival, position)
            return
        edge = self._edge(arrival, position)
        value, use = _money(self.episodes.value[edge]), _money(self.episodes.use[edge])
        if self.problem.has(Trait.KEEPS_BEST):
            self.offered.setdefault(position, []).append(value)
            return
        if self.problem.has(Trait.DURATIONS):
            self._begin_job(arrival, position, edge)
        paid_share = self._spend(position, use)
        row = self.first_row + position
        groups = self.episodes.group
        if self.problem.has(Trait.TOPICS):
            self._cover(arrival, row)
        elif self.problem.has(Trait.GROUPS) and groups is not None and groups[row] != NONE:
            self.best_of_group[groups[row]] = max(value, self.best_of_group.get(groups[row], _ZERO))
        else:
            self.earned += value * paid_share

    def total(self) -> Decimal:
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

    def _take_option(self, arrival: int, option: int) -> None:
        episodes = self.episodes
        assert episodes.option is not None
        edges = range(*episodes.edge_start[arrival : arrival + 2])
        rows = [edge for edge in edges if episodes.option[edge] == option]
        if not rows:
            is_known = option in range(len(episodes.option_ids))
            raise AuditError(f"it has no option {episodes.option_ids[option] if is_known else option!r}.")
        for edge in rows:
            self._spend(int(episodes.edge_resource[edge]), _money(episodes.use[edge]))
        self.earned += _money(episodes.value[rows[0]])

    def _edge(self, arrival: int, position: int) -> int:
        first, end = self.episodes.edge_start[arrival : arrival + 2].tolist()
        neighbours = self.episodes.edge_resource[first:end].tolist()
        if position not in neighbours:
            raise AuditError(f"it has no edge to resource {self.roster[position]!r}.")
        return first + neighbours.index(position)

    def _begin_job(self, arrival: int, position: int, edge: int) -> None:
        """Give back the use of the resource's jobs that have ended, and note when this one will."""
        episodes, now = self.episodes, _time_of(self.episodes, arrival)
        jobs = self.jobs.setdefault(position, [])
        while jobs and jobs[0][0] <= now:
            self.left[position] += heapq.heappop(jobs)[1]
        duration = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
        assert duration is not None
        heapq.heappush(jobs, (now + _microseconds(duration[edge]), _money(episodes.use[edge])))

    def _spend(self, position: int, use: Decimal) -> Decimal:
        """Take `use` from a resource, and return the share of it that could be paid."""
        left, rounding = self.left[position], _ROUNDING * self.capacity[position]
        if use <= left + rounding:
            self.left[position] -= use
            return Decimal(1)
        if self.problem.has(Trait.PARTIAL_USE) and left > rounding:
            self.left[position] = _ZERO
            return left / use
        raise AuditError(f"it uses {use} of resource {self.roster[position]!r}, which has {left} left.")

    def _cover(self, arrival: int, row: int) -> None:
        topics, types, interests = self.episodes.topics, self.episodes.arrival_type, self.episodes.interests
        assert topics is not None and types is not None and interests is not None
        kind = int(types[arrival])
        for topic in np.flatnonzero(topics[row]).tolist():
            if (kind, topic) not in self.covered:
                self.covered.add((kind, topic))
                self.earned += _money(float(interests[kind, topic]))


class _Fleet:
    """One episode of dispatch: where each vehicle's last job ends, and when each of its jobs does."""

    def __init__(self, episodes: Episodes, problem: Problem, episode: int) -> None:
        assert episodes.place is not None and problem.max_wait is not None
        self.episodes, self.max_wait = episodes, _microseconds(problem.max_wait)
        self.problem, self.episode, self.travel = problem, episode, Travel.of(episodes)
        self.roster = episodes.roster(episode)
        self.place = episodes.place[episodes.resource_start[episode] :][: len(self.roster)].tolist()
        self.job_ends: list[list[int]] = [[] for _ in self.roster]
        self.earned = _ZERO

    def match(self, arrival: int, vehicle: int) -> None:
        episodes, name = self.episodes, self.roster[vehicle]
        assert episodes.origin is not None and episodes.destination is not None
        assert episodes.trip_duration is not None and episodes.trip_value is not None
        assert episodes.travel_duration is not None
        now, route = _time_of(episodes, arrival), (self.place[vehicle], int(episodes.origin[arrival]))
        unfinished = [end for end in self.job_ends[vehicle] if end > now]
        if len(unfinished) >= 2:
            raise AuditError(f"vehicle {name!r} has two unfinished jobs already.")
        if np.isinf(episodes.travel_duration[route]):
            here, there = (episodes.place_ids[place] for place in route)
            raise AuditError(f"vehicle {name!r} has no route from {here!r} to {there!r}.")
        pick_up = max([now, *unfinished]) + self._drive(route, now)
        if pick_up - now > self.max_wait:
            raise AuditError(
                f"vehicle {name!r} would pick up after {(pick_up - now) / SECOND} seconds, "
                f"and the longest wait is {self.max_wait / SECOND}."
            )
        self.job_ends[vehicle] = [*unfinished, pick_up + _microseconds(episodes.trip_duration[arrival])]
        self.place[vehicle] = int(episodes.destination[arrival])
        self.earned += _money(episodes.trip_value[arrival]) - self._cost(route)

    def move(self, time: int, vehicle: int, place: int) -> None:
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
        is_tick = since >= 0 and since % _microseconds(self.problem.move_every) == 0
        require(is_tick and time < episodes.end[episode], "that is no tick")
        require(episodes.shift_start is None or episodes.shift_start[row] <= time, "its shift has not begun")
        require(episodes.shift_end is None or time < episodes.shift_end[row], "its shift has ended")
        require(all(end <= time for end in self.job_ends[vehicle]), "it is not idle")
        require(place != self.place[vehicle], "it is there already")
        route = (self.place[vehicle], place)
        require(np.isfinite(episodes.travel_duration[route]), "there is no route")
        self.job_ends[vehicle] = [time + self._drive(route, time)]
        self.place[vehicle] = place
        self.earned -= self._cost(route)

    def _drive(self, route: tuple[int, int], time: int) -> int:
        slowness = float(self.travel.slowness_at([time])[0])
        return int(_microseconds(self.travel.duration[route]) * slowness + 0.5)

    def _cost(self, route: tuple[int, int]) -> Decimal:
        if self.problem.empty_cost is not None:
            return _money(self.problem.empty_cost) * _money(self.travel.duration[route]) / 3600
        return _money(self.travel.cost[route])

    def total(self) -> Decimal:
        return self.earned


_BOOKS: dict[str, type[_Books | _Fleet]] = {"matching": _Books, "dispatch": _Fleet}
