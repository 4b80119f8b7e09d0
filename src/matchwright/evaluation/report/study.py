"""Everything that a report measures beside the verdict."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, SKIP, UNTOLD, Episodes, Flags, Floats, Indices, Offsets, owners
from matchwright.environments.interface import PROBE
from matchwright.environments.registry import make_environment
from matchwright.evaluation.alterations import time_spans
from matchwright.evaluation.backtest import Findings
from matchwright.evaluation.environments import specifics
from matchwright.evaluation.progress import Mapper, in_turn
from matchwright.evaluation.rollouts import Rollouts, sample_indices
from matchwright.evaluation.statistics import PairedTest, jaccard, paired_test
from matchwright.evaluation.stress import PriceOfSafety, Stress, measure_price_of_safety, run_stress_tests
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import main_opponent
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import JobTimes, Outcome, expected_to_come, job_times, replay, rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Trait

Story = dict[str, Any]
"""What `matchwright.tuning.story` makes of a journal."""

_MOST_POINTS = 100
_MOST_TIMED, _MOMENTS = 200, 288
_MOST_PROBED, _MOST_PROBED_SIZE = 10_000, 5_000_000
_MOST_GROUPS, _MOST_CONTRACTS = 12, 20

_SHORT_DAY = 3.0
"""Hours. A log that covers no more of the day is shown in minutes."""

_STAGES = (0.25, 0.5, 0.75, 1.0)
"""Shares of an episode's arrivals. A contract is on pace if it has that share of its minimum by then."""


@dataclass(frozen=True)
class Study:
    """What a report shows."""

    rollouts: Rollouts
    summary: Summary
    stress: Stress | None
    safety: PriceOfSafety | None
    tuning: Story | None
    provenance: str  # where the episodes came from, and whether any policy has seen them

    @property
    def opponent(self) -> str | None:
        """Whom the verdict and the plots set against the selected policy."""
        score = main_opponent(self.summary)
        return score.name if score else None

    @property
    def pair(self) -> list[str]:
        """The selected policy, and its opponent if it has one."""
        return [name for name in (self.summary.selected, self.opponent) if name]

    @cached_property
    def behaviour(self) -> "Behaviour":
        return measure_behaviour(self.rollouts, self.summary.selected)

    @cached_property
    def activity(self) -> "Activity | None":
        return measure_activity(self.rollouts, self.pair)

    @cached_property
    def forecasts(self) -> Floats:
        return measure_forecasts(self.rollouts, self.summary.selected)


def make_study(findings: Findings, tuning: Story | None = None, mapper: Mapper = in_turn) -> Study:
    """Stress the policies of a backtest. `tuning` is how its network was trained."""
    rollouts, summary, asked = findings.tested, findings.summary, findings.backtest
    stress = run_stress_tests(rollouts, asked.settings.stress_episodes, mapper)
    hardest, rhos = stress.hardest(summary.selected) if stress else None, asked.settings.safety_rhos
    safety = measure_price_of_safety(rollouts, summary.selected, rhos, asked.guard, asked.train, hardest)
    return Study(
        rollouts, summary, stress, safety, tuning if tuning and tuning["trials"] else None, asked.provenance
    )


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
    which = sample_indices(episodes, _MOST_TIMED)
    which = which[episodes.arrival_counts[which] > 0]
    starts, lengths = (column[which, None] for column in time_spans(episodes))
    times = starts + ((np.arange(_MOMENTS) + 0.5) / _MOMENTS * lengths).astype(np.int64)
    quarters = (_hours_of_day(times.ravel(), episodes.time_zone) * 4 / stretch).astype(np.int64)
    seen, quarter = np.unique(quarters, return_inverse=True)

    workloads = {}
    for name in names:
        outcome = rollouts.outcomes[name]
        jobs = job_times(rollouts.played_by(name), rollouts.problem, outcome.choice, outcome.moves)
        is_served = outcome.choice != SKIP
        assert jobs is not None
        shares = [_busy_share(episodes, *one, jobs, outcome.used) for one in zip(which, times, strict=True)]
        busy = np.bincount(quarter, np.ravel(shares)) / np.bincount(quarter)
        workloads[name] = Workload(is_served, busy, None if jobs.wait is None else jobs.wait[is_served])
    return Activity(hours, stretch, (seen + 0.5) * stretch / 4, workloads)


def _hours_of_day(times: Offsets, zone: str) -> Floats:
    local = pl.Series(times).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    return local.dt.time().cast(pl.Int64).to_numpy() / 3.6e12


def _busy_share(episodes: Episodes, episode: int, times: Offsets, jobs: JobTimes, used: Floats) -> Floats:
    arrivals = slice(*episodes.arrival_start[episode : episode + 2])
    changes = np.concatenate([jobs.leaves[arrivals], jobs.ends[arrivals]])
    amounts = np.concatenate([used[arrivals], -used[arrivals]])
    busy = np.bincount(np.searchsorted(times, changes), amounts, len(times) + 1).cumsum()[:-1]
    return busy / (episodes.capacity[slice(*episodes.resource_start[episode : episode + 2])].sum() or 1)


def measure_forecasts(rollouts: Rollouts, name: str) -> Floats:
    """[E, 2] the count that a policy expected in all, after the first arrival and after the middle one.

    It has no rows for episodes that are all alike in length and told so, as a generator's are.
    """
    episodes, counts = rollouts.episodes, rollouts.episodes.arrival_counts
    is_drawn = not episodes.has_clock and np.all((episodes.forecast == counts[0]) & (counts == counts[0]))
    if is_drawn or name not in rollouts.players:
        return np.zeros((0, 2))
    forecasts = np.concatenate([_forecasts(*turn) for turn in rollouts.players[name].turns(episodes)])
    return np.where(counts[:, None] > 0, forecasts, np.nan)


def _forecasts(policy: Policy, episodes: Episodes) -> Floats:
    forecasts = np.repeat(episodes.forecast[:, None], 2, axis=1).astype(np.float64)
    untold = np.flatnonzero((episodes.forecast == UNTOLD) & (episodes.arrival_counts > 0))
    if len(untold):
        steps = np.outer(episodes.arrival_counts[untold] // 2, [0, 1])
        to_come = expected_to_come(policy, episodes)[episodes.arrival_start[untold, None] + steps]
        forecasts[untold] = steps + 1 + to_come
    return forecasts


class Fates(NamedTuple):
    """What became of some arrivals."""

    served: int
    refused: int  # the policy skipped them, though a resource could have taken them
    unreachable: int

    @property
    def refused_share(self) -> float:
        """Of those that could have been served."""
        return self.refused / max(1, self.served + self.refused)


@dataclass(frozen=True)
class Refusals:
    """Of one policy, in a sample of the episodes."""

    episodes: int
    total: Fates
    groups: dict[str, dict[str, Fates]]  # by origin, destination or type: the names with most arrivals lost
    must_accept: PairedTest | None  # what the policy gains an episode if it may refuse nothing


def measure_refusals(rollouts: Rollouts, name: str) -> Refusals:
    """Part the arrivals that the policy `name` lost, and price a duty to accept."""
    episodes, problem = rollouts.played_by(name), rollouts.problem
    which = sample_indices(episodes, _MOST_PROBED, _MOST_PROBED_SIZE)
    sample, outcome = episodes.take(which), rollouts.outcomes[name].take(episodes, which)
    is_lost = outcome.choice == SKIP
    _, probed = make_environment(problem, sample).replay(
        np.where(is_lost, PROBE, outcome.choice), outcome.moves
    )
    fate = is_lost * np.where(probed["refused"], 1, 2)  # which field of Fates
    total, price = Fates(*np.bincount(fate, minlength=3).tolist()), None
    columns = specifics(problem).groups(sample).items()
    groups = {key: _by_group(fate, codes, ids) for key, (codes, ids) in columns if codes is not None}
    if total.refused and name in rollouts.players:
        duty = replace(problem, must_accept=True)
        player = rollouts.players[name].changed(lambda policy: policy.unguarded().for_problem(duty))
        values = player.rollout(episodes, rollouts.seed).value, rollouts.outcomes[name].value
        price = paired_test(*map(rollouts.by_day, values))
    return Refusals(len(sample), total, {key: rows for key, rows in groups.items() if rows}, price)


def _by_group(fate: np.ndarray, codes: Indices, ids: tuple[str, ...]) -> dict[str, Fates]:
    is_known = codes != NONE
    counts = np.bincount(3 * codes[is_known] + fate[is_known], minlength=3 * len(ids)).reshape(-1, 3)
    refused, lost = counts[:, 1], counts[:, 1:].sum(axis=1)
    # Half of the rows go to the most refused, who could otherwise hide among the unreachable.
    most_refused = np.argsort(-refused, kind="stable")[: _MOST_GROUPS // 2]
    ranked = [*most_refused[refused[most_refused] > 0], *np.argsort(-lost, kind="stable")]
    shown = [code for code in dict.fromkeys(ranked) if lost[code]][:_MOST_GROUPS]
    return {ids[code]: Fates(*counts[code].tolist()) for code in shown}


@dataclass(frozen=True)
class Delivery:
    """One resource under one policy, as means over the episodes in which it had a minimum."""

    minimum: float
    missed: float  # the share of those episodes
    penalty: float
    delivered: Floats  # at each of the stages, as a share of the minimum


def measure_delivery(rollouts: Rollouts, name: str) -> dict[str, Delivery]:
    """By resource, the contracts of the policy `name`, those that cost most first."""
    episodes, minimum = rollouts.episodes, rollouts.episodes.minimum
    if minimum is None or episodes.penalty is None:
        return {}
    arrival, rows = owners(episodes.edge_start), episodes.edge_rows()
    use = episodes.use * (episodes.edge_choice == rollouts.outcomes[name].choice[arrival])
    if episodes.cancelled_after is not None:
        use *= np.isinf(episodes.cancelled_after)[arrival]
    phase = ((episodes.steps() + 1) / np.repeat(episodes.arrival_counts, episodes.arrival_counts))[arrival]
    delivered = [np.bincount(rows, use * (phase <= stage), len(minimum)) for stage in _STAGES]
    short = (minimum - delivered[-1]).clip(min=0.0)

    counts = np.bincount(episodes.resource, minimum > 0)
    owed, missed, penalty, *stages = (
        np.bincount(episodes.resource, column * (minimum > 0)) / np.maximum(counts, 1)
        for column in (minimum, short > 1e-9 * minimum, short * episodes.penalty, *delivered)
    )
    dearest = [slot for slot in np.argsort(-penalty, kind="stable") if counts[slot]][:_MOST_CONTRACTS]
    by_stage = np.column_stack(stages)
    return {
        episodes.resource_ids[at]: Delivery(owed[at], missed[at], penalty[at], by_stage[at] / owed[at])
        for at in dearest
    }
