"""How a policy uses a fleet: how much of its driving is empty, and how much of it strands."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import SECOND, SKIP, Episodes, Floats, Offsets, owners
from matchwright.evaluation.wording import percent
from matchwright.policies.rollout import JobTimes, Outcome, job_times
from matchwright.problems import Problem, Trait

_STRANDED_AFTER = 3.0
"""Idle time, in median trips."""

_WORTH_MOVING = 0.05
"""Moves are suggested from this share of lost requests, with as large a share of stranded vehicles."""


@dataclass(frozen=True)
class FleetUse:
    """What became of the vehicles under one policy.

    Attributes:
        lost: The share of requests that were not served.
        stranded: The share of the vehicles on shift that were stranded, at the moments of those requests.
        stranded_after: A vehicle is stranded once it has stood idle for this many seconds.
        empty: The share of all driving time that went to pick-ups and moves.
        moving: The part of that share that went to moves.
        stranded_at: [P] the mean number of stranded vehicles at each place, at those moments.
    """

    lost: float
    stranded: float
    stranded_after: float
    empty: float
    moving: float
    stranded_at: Floats

    def stranding(self, policy: str) -> str:
        """How much of the fleet strands, in words.

        Args:
            policy: Its name.
        """
        if not self.lost:
            return f"{policy} loses no request, so no vehicle is missed."
        after = self.stranded_after
        idle = f"{after / 60:,.0f} minutes" if after >= 120 else f"{after:.0f} seconds"
        text = (
            f"{policy} loses {percent(self.lost)} of the requests. At those moments {percent(self.stranded)} "
            f"of the fleet is stranded: it has stood idle for over {idle}."
        )
        if min(self.lost, self.stranded) >= _WORTH_MOVING:
            text += (
                " Values here assume that idle vehicles stay put. Give --moves to send them towards demand."
            )
        return text


def measure_fleet_use(episodes: Episodes, problem: Problem, outcome: Outcome) -> FleetUse | None:
    """None where resources have no places.

    Args:
        episodes: Those that were played.
        problem: The problem that was played.
        outcome: What a policy made of them.
    """
    jobs, moves = job_times(episodes, problem, outcome.choice, outcome.moves), outcome.moves
    if jobs is None or jobs.wait is None or not len(outcome.choice):
        return None
    assert episodes.time is not None and episodes.trip_duration is not None
    is_served = outcome.choice != SKIP
    busy = (jobs.ends - jobs.leaves) / SECOND
    fetching = np.minimum((episodes.time - jobs.leaves) / SECOND + jobs.wait, busy)[is_served].sum()
    moving = (moves["arrives"] - moves["time"]).sum() / SECOND
    driving = busy.sum() + moving or 1.0
    after = _STRANDED_AFTER * float(np.median(episodes.trip_duration))
    on_shift, stranded_at = _stranded(episodes, outcome, jobs, after)
    return FleetUse(
        lost=float(1 - is_served.mean()),
        stranded=float(stranded_at.sum() / (on_shift or 1)),
        stranded_after=after,
        empty=float((fetching + moving) / driving),
        moving=float(moving / driving),
        stranded_at=stranded_at / (int(np.sum(~is_served)) or 1),
    )


def stranding(episodes: Episodes, problem: Problem, outcome: Outcome, policy: str) -> str:
    """How much of a fleet that never moves strands, in words. Empty for any other problem.

    Args:
        episodes: Those that were played.
        problem: The problem that was played.
        outcome: What the policy made of them.
        policy: Its name.
    """
    use = None if problem.has(Trait.MOVES) else measure_fleet_use(episodes, problem, outcome)
    return use.stranding(policy) if use else ""


def _stranded(episodes: Episodes, outcome: Outcome, jobs: JobTimes, after: float) -> tuple[int, Floats]:
    """Summed over the lost requests: the vehicles on shift, and [P] those that are stranded."""
    start, end, time, moves = episodes.start, episodes.end, episodes.time, outcome.moves
    assert start is not None and end is not None and time is not None
    assert episodes.place is not None and episodes.destination is not None
    of_row, of_arrival = owners(episodes.resource_start), owners(episodes.arrival_start)
    span = (end - start).max() / SECOND + 1

    def clock(episode: Offsets, times: Offsets) -> Floats:
        """The episodes lie one after another, so that one search serves all."""
        return episode * span + (times.clip(start[episode], end[episode]) - start[episode]) / SECOND

    is_lost, served = outcome.choice == SKIP, np.flatnonzero(outcome.choice != SKIP)
    losses = clock(of_arrival[is_lost], time[is_lost])

    def lost_within(since: Floats, until: Floats) -> Offsets:
        return np.maximum(np.searchsorted(losses, until) - np.searchsorted(losses, since), 0)

    # A vehicle is away before its shift, on a job, on a move and in a break, and idle in between.
    vehicles, first_row = np.arange(len(of_row)), episodes.resource_start
    opens = start[of_row] if episodes.shift_start is None else episodes.shift_start
    closes = clock(of_row, end[of_row] if episodes.shift_end is None else episodes.shift_end)
    breaks = np.zeros((len(vehicles), 0, 2), np.int64) if episodes.breaks is None else episodes.breaks
    resting, breaks = vehicles.repeat(breaks.shape[1]), breaks.reshape(-1, 2)
    drivers = first_row[of_arrival[served]] + outcome.choice[served]
    absences: tuple[tuple[np.ndarray, ...], ...] = (
        (vehicles, start[of_row], opens, episodes.place),
        (drivers, jobs.leaves[served], jobs.ends[served], episodes.destination[served]),
        (
            first_row[moves["episode"]] + moves["resource"],
            moves["time"],
            moves["arrives"],
            moves["destination"],
        ),
        (resting, breaks[:, 0], breaks[:, 1], np.full(len(resting), -1)),
    )
    columns = [np.concatenate(column) for column in zip(*absences, strict=True)]
    row, leaves, returns, place = (column[np.lexsort((columns[1], columns[0]))] for column in columns)
    place = place[np.maximum.accumulate(np.where(place < 0, 0, np.arange(len(place))))]
    idle_since = np.maximum.accumulate(clock(of_row[row], returns) + row * span) - row * span
    is_last = np.append(row[1:] != row[:-1], True)
    idle_until = np.minimum(closes[row], np.where(is_last, np.inf, np.roll(clock(of_row[row], leaves), -1)))
    on_shift = lost_within(clock(of_row, opens), closes).sum()
    on_shift -= lost_within(*(clock(of_row[resting], edge) for edge in breaks.T)).sum()
    stranded = lost_within(idle_since + after, idle_until)
    return int(on_shift), np.bincount(place, stranded, len(episodes.place_ids)).astype(float)
