"""Everything that a report shows beside the verdict: behaviour, activity, and each episode's row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import SKIP, UNTOLD, Episodes, Flags, Floats, Indices, Offsets
from matchwright.evaluation.backtest import Findings
from matchwright.evaluation.fleet_use import FleetUse, measure_fleet_use
from matchwright.evaluation.progress import Mapper, in_turn
from matchwright.evaluation.report.delivery import Delivery, measure_delivery
from matchwright.evaluation.report.refusals import Refusals, measure_refusals
from matchwright.evaluation.rollouts import Rollouts, sample_indices
from matchwright.evaluation.statistics import jaccard
from matchwright.evaluation.stress import PriceOfSafety, Stress, measure_price_of_safety, run_stress_tests
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import main_opponent
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import JobTimes, Outcome, expected_to_come, job_times, replay, rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Trait

_MOST_POINTS = 100


@dataclass(frozen=True)
class Habits:
    """One way of deciding, measured over all episodes. S is the number of points in `Behaviour.steps`."""

    matched: float  # the share of arrivals
    jaccard_with_selected: float
    jaccard_with_greedy: float
    jaccard_with_optimum: float
    agreement_with_greedy: Floats  # [S] the share of arrivals decided alike, joint skips included
    agreement_with_optimum: Floats  # [S]
    capacity_used: Floats  # [S] the share of all capacity used by then
    matches: Floats  # [len(resource_ids)] for each episode that lists the resource


@dataclass(frozen=True)
class Behaviour:
    """How policies decide: whom they agree with, which resources they use, and when."""

    steps: Offsets  # [S] the number of the last arrival in each stretch; long episodes have long stretches
    policies: dict[str, Habits]
    optimum: Habits


def measure_behaviour(rollouts: Rollouts, selected: str) -> Behaviour:
    """How each policy decides, beside the `selected` one, greedy and hindsight."""
    episodes = rollouts.episodes
    longest = int(episodes.arrival_counts.max())
    width = max(1, -(-longest // _MOST_POINTS))
    stretch = episodes.steps() // width
    arrivals_in_stretch = np.bincount(stretch)
    points = len(arrivals_in_stretch)
    listed = np.maximum(1, np.bincount(episodes.resource, minlength=len(episodes.resource_ids)))
    greedy = rollout(fit_rule("greedy", rollouts.problem, None), episodes).choice
    optimum = rollouts.optima.choice

    def agreement(choice: Indices, other: Indices) -> Floats:
        return 1 - np.bincount(stretch[choice != other], minlength=points) / arrivals_in_stretch

    def habits(outcome: Outcome) -> Habits:
        choice = outcome.choice
        matched = np.flatnonzero(choice != SKIP)
        rows = episodes.matched_rows(choice)
        used = np.bincount(stretch[matched], outcome.used[matched], points)
        return Habits(
            matched=len(matched) / max(1, len(choice)),
            jaccard_with_selected=jaccard(choice, rollouts.outcomes[selected].choice),
            jaccard_with_greedy=jaccard(choice, greedy),
            jaccard_with_optimum=jaccard(choice, optimum),
            agreement_with_greedy=agreement(choice, greedy),
            agreement_with_optimum=agreement(choice, optimum),
            capacity_used=used.cumsum() / (episodes.capacity.sum() or 1),
            matches=np.bincount(episodes.resource[rows], minlength=len(listed)) / listed,
        )

    return Behaviour(
        steps=np.minimum((np.arange(points) + 1) * width, longest),
        policies={name: habits(outcome) for name, outcome in rollouts.outcomes.items()},
        optimum=habits(replay(episodes, rollouts.problem, optimum)),
    )


_MOST_EPISODES, _MOMENTS = 200, 288
_SHORT_DAY = 3.0
"""Hours. A log that covers no more of the day is shown in minutes."""


@dataclass(frozen=True)
class Workload:
    """What one policy made of the arrivals."""

    is_served: Flags  # [A]
    busy: Floats  # the share of all capacity, at each of `Activity.moments`
    waits: Floats | None  # seconds, of those served


@dataclass(frozen=True)
class Activity:
    """Times of day are hours after local midnight."""

    hours: Floats  # [A] of each arrival
    stretch: float  # hours, by which to count arrivals
    moments: Floats
    workloads: dict[str, Workload]


def measure_activity(rollouts: Rollouts, names: list[str]) -> Activity | None:
    """How busy the policies of these `names` keep resources that come back. None if none do."""
    episodes = rollouts.episodes
    if not rollouts.problem.has(Trait.NEEDS_CLOCK) or episodes.time is None or not len(episodes.time):
        return None
    hours = _hours_of_day(episodes.time, episodes.time_zone)
    stretch = 1.0 if np.ptp(hours) > _SHORT_DAY else 1 / 12
    which = sample_indices(episodes, _MOST_EPISODES)
    which = which[episodes.arrival_counts[which] > 0]
    times = np.array([_sample_times(episodes, episode) for episode in which], np.int64).reshape(-1, _MOMENTS)
    quarters = (_hours_of_day(times.ravel(), episodes.time_zone) * 4 / stretch).astype(np.int64)
    seen, quarter = np.unique(quarters, return_inverse=True)

    workloads = {}
    for name in names:
        outcome = rollouts.outcomes[name]
        jobs = job_times(rollouts.played_by(name), rollouts.problem, outcome.choice, outcome.moves)
        is_served = outcome.choice != SKIP
        assert jobs is not None
        shares = [
            _busy_share(episodes, one, jobs, outcome.used, at) for one, at in zip(which, times, strict=True)
        ]
        busy = np.bincount(quarter, np.ravel(shares)) / np.bincount(quarter)
        workloads[name] = Workload(is_served, busy, None if jobs.wait is None else jobs.wait[is_served])
    return Activity(hours, stretch, (seen + 0.5) * stretch / 4, workloads)


def _hours_of_day(times: Offsets, zone: str) -> Floats:
    local = pl.Series(times).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    return local.dt.time().cast(pl.Int64).to_numpy() / 3.6e12


def _sample_times(episodes: Episodes, episode: int) -> Offsets:
    assert episodes.time is not None
    if episodes.start is None or episodes.end is None:
        first, stop = episodes.arrival_start[episode : episode + 2]
        start, end = episodes.time[first], episodes.time[stop - 1]
    else:
        start, end = episodes.start[episode], episodes.end[episode]
    return start + ((np.arange(_MOMENTS) + 0.5) / _MOMENTS * (end - start)).astype(np.int64)


def _busy_share(episodes: Episodes, episode: int, jobs: JobTimes, used: Floats, times: Offsets) -> Floats:
    arrivals = slice(*episodes.arrival_start[episode : episode + 2])
    changes = np.concatenate([jobs.leaves[arrivals], jobs.ends[arrivals]])
    amounts = np.concatenate([used[arrivals], -used[arrivals]])
    busy = np.bincount(np.searchsorted(times, changes), amounts, len(times) + 1).cumsum()[:-1]
    return busy / (episodes.capacity[slice(*episodes.resource_start[episode : episode + 2])].sum() or 1)


@dataclass(frozen=True)
class DailyRow:
    """One test episode: the forecast beside what came, and what was earned."""

    episode: str
    arrivals: int
    forecast: float | None  # the whole count that the selected policy expected at the first arrival
    halfway_forecast: float | None  # and when half had come
    value: float
    opponent_value: float | None
    optimum: float


def daily_rows(rollouts: Rollouts, selected: str, opponent: str | None) -> list[DailyRow]:
    """No rows for episodes that are all alike in length and told so, as a generator's are."""
    episodes, counts = rollouts.episodes, rollouts.episodes.arrival_counts
    is_drawn = (
        not episodes.has_clock and np.all(episodes.forecast == counts[0]) and np.all(counts == counts[0])
    )
    if is_drawn or selected not in rollouts.players:
        return []
    forecasts = np.concatenate([_forecasts(*turn) for turn in rollouts.players[selected].turns(episodes)])
    return [
        DailyRow(
            episode=name,
            arrivals=int(counts[index]),
            forecast=float(forecasts[index, 0]) if counts[index] else None,
            halfway_forecast=float(forecasts[index, 1]) if counts[index] else None,
            value=float(rollouts.outcomes[selected].value[index]),
            opponent_value=float(rollouts.outcomes[opponent].value[index]) if opponent else None,
            optimum=float(rollouts.optima.value[index]),
        )
        for index, name in enumerate(episodes.episode_ids)
    ]


def _forecasts(policy: Policy, episodes: Episodes) -> Floats:
    """[E, 2] the count expected in all, after the first arrival and after the middle one."""
    forecasts = np.repeat(episodes.forecast[:, None], 2, axis=1).astype(np.float64)
    untold = np.flatnonzero((episodes.forecast == UNTOLD) & (episodes.arrival_counts > 0))
    if len(untold):
        steps = np.outer(episodes.arrival_counts[untold] // 2, [0, 1])
        to_come = expected_to_come(policy, episodes)[episodes.arrival_start[untold, None] + steps]
        forecasts[untold] = steps + 1 + to_come
    return forecasts


Story = dict[str, Any]
"""What `matchwright.tuning.story` makes of a journal."""


@dataclass(frozen=True)
class Study:
    """Everything that a report shows."""

    rollouts: Rollouts
    summary: Summary
    behaviour: Behaviour
    stress: Stress | None
    safety: PriceOfSafety | None
    activity: Activity | None
    fleet_use: dict[str, FleetUse]  # of the selected policy and its opponent, where resources have places
    refusals: Refusals
    delivery: list[Delivery]
    daily: list[DailyRow]
    tuning: Story | None
    provenance: str  # where the episodes came from, and whether any policy has seen them

    @property
    def opponent(self) -> str | None:
        """Whom the verdict and the plots set against the selected policy."""
        score = main_opponent(self.summary)
        return score.name if score else None


def make_study(findings: Findings, tuning: Story | None = None, mapper: Mapper = in_turn) -> Study:
    """Stress the policies of a backtest, and measure how they decide.

    Args:
        findings: The backtest.
        tuning: How the network was trained.
        mapper: Makes a call for each stress test.
    """
    rollouts, summary, asked = findings.tested, findings.summary, findings.backtest
    settings = asked.settings
    stress = run_stress_tests(rollouts, settings.stress_episodes, mapper)
    hardest = stress.hardest(summary.selected) if stress else None
    opponent = main_opponent(summary)
    rival = opponent.name if opponent else None
    names = [name for name in (summary.selected, rival) if name]
    uses = {
        name: measure_fleet_use(rollouts.played_by(name), rollouts.problem, rollouts.outcomes[name])
        for name in names
    }
    return Study(
        rollouts=rollouts,
        summary=summary,
        behaviour=measure_behaviour(rollouts, summary.selected),
        stress=stress,
        safety=measure_price_of_safety(
            rollouts, summary.selected, settings.safety_rhos, asked.guard, asked.train, hardest
        ),
        activity=measure_activity(rollouts, names),
        fleet_use={name: use for name, use in uses.items() if use},
        refusals=measure_refusals(rollouts, summary.selected),
        delivery=measure_delivery(rollouts, summary.selected),
        daily=daily_rows(rollouts, summary.selected, rival),
        tuning=tuning if tuning and tuning["trials"] else None,
        provenance=asked.provenance,
    )
