"""What a job really costs a returning resource: the same hours played with it, and without it.

Two such branches differ in one decision alone, so their difference is far less noisy than that of two sampled
plays, and every offer gives one. Fitting the network's prices to them is approximate policy iteration by
rollouts (Tesauro and Galperin, 1996).
"""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import kernel
from matchwright.data.arrays import SECOND, SKIP, Episodes, Floats
from matchwright.environments.matching.state import States, Stream, copy_state
from matchwright.policies.matching.chooser import PROPOSAL, Chooser
from matchwright.policies.matching.forecast_state import ForecastState
from matchwright.policies.matching.loop import advance
from matchwright.policies.matching.price_features import typical_use, working_rate
from matchwright.policies.matching.reserve import PackedGuard
from matchwright.policies.matching.rule_scores import best_offer
from matchwright.policies.matching.simulation import TO_THE_END, Simulation
from matchwright.policies.perceptron import Perceptron
from matchwright.policies.rollout_buffer import PER_THINNING, RolloutBuffer, uniform
from matchwright.training.interface import DivergedError

_AFTERMATH = 2.5
"""Branches go on for this many usual jobs after the offered one ends. By then they have forgotten it."""

_MOST_TRIED = 3  # offers of one arrival, best first
_MOST_BRANCHED = 200_000  # arrivals that the branches of one episode play in all

STATES = 3
_PLAY, _BEFORE, _BRANCH = range(STATES)

_TRIED = np.dtype(
    [
        ("resource", "i8"),
        ("slot", "i8"),
        ("last_step", "i8"),  # of its branches
        ("score", "f8"),
        ("slope", "f8"),  # d score / d output
        ("per_gain", "f8"),  # the unit of scores
        # The value after the last step, or NaN for the branch that the play itself took
        ("taken", "f8"),
        ("skipped", "f8"),
    ],
    align=True,
)


class Lessons(NamedTuple):
    """N offers, as the network saw them."""

    rows: np.ndarray  # [N, features]
    slot: np.ndarray  # [N]
    slope: Floats  # [N] d score / d output
    error: Floats  # [N] its score, less what taking it earned over a skip


def branching(episodes: Episodes, job_seconds: float) -> tuple[float, float]:
    """The share of arrivals to branch at, and about how many plays of an episode that costs.

    Args:
        episodes: Those to train on.
        job_seconds: A usual job's duration.
    """
    assert episodes.time is not None
    first = episodes.time[: episodes.arrival_start[int(np.argmax(episodes.arrival_counts > 0)) + 1]]
    ahead = np.searchsorted(first, first + round((1 + _AFTERMATH) * job_seconds * SECOND)) - np.arange(
        len(first)
    )
    arrivals = max(len(episodes.time), 1)
    # About half of the edges lead to a resource that is free.
    plays = max(float(ahead.mean()) if len(first) else 0.0, 1.0) * min(
        len(episodes.value) / arrivals / 2, _MOST_TRIED
    )
    share = min(1.0, _MOST_BRANCHED * len(episodes) / max(plays * arrivals, 1.0))
    return share, 1.0 + share * plays


def play_with_branches(
    simulation: Simulation, episode: int, seed: int, share: float
) -> tuple[Lessons, float]:
    """The lessons of one episode, and its value.

    Args:
        simulation: A price network at work, with STATES states.
        episode: An index into its episodes.
        seed: Decides where to branch.
        share: Of the arrivals, at which to branch.
    """
    jobs, count = simulation.make_jobs([episode] * 2, seed), int(simulation.episodes.arrival_counts[episode])
    jobs["env_index"], jobs["fresh"] = (_PLAY, _BRANCH), (True, False)
    tried, earned = np.zeros(_MOST_TRIED * count, _TRIED), np.zeros(count)
    rows = np.empty((len(tried), simulation.perceptron.inputs), np.float32)
    proposer = simulation.chooser._replace(kind=PROPOSAL)
    length = _branch(tried, rows, earned, share, proposer, jobs, *simulation.arguments())
    if jobs["diverged"].any():
        raise DivergedError("a score was not a number")
    tried = tried[:length]
    taken, skipped = (
        np.where(np.isnan(tried[name]), earned[tried["last_step"]], tried[name])
        for name in ("taken", "skipped")
    )
    error = tried["score"] - (taken - skipped) * tried["per_gain"]
    return Lessons(rows[:length], tried["slot"], tried["slope"], error), float(jobs["value"][0])


@kernel
def _branch(
    tried: np.ndarray, tried_rows: np.ndarray, earned: np.ndarray, share: float, proposer: Chooser,
    jobs: np.ndarray, stream: Stream, states: States, unused: States, network: Chooser,
    forecast_state: ForecastState, perceptron: Perceptron, guard: PackedGuard, buffer: RolloutBuffer,
    offers: np.ndarray, rows: np.ndarray, log: np.ndarray,
) -> int:  # fmt: skip
    play, branch, totals, length = jobs[0], jobs[1], states.totals[_PLAY], 0
    # Counts are int64, since Numba would compile `advance` again for each literal.
    rest = (forecast_state, perceptron, guard, buffer, offers, rows, log)
    advance(jobs[:1], np.int64(0), stream, states, unused, network, *rest)  # type: ignore[arg-type]
    for step, arrival in enumerate(range(play.next, play.stop)):
        is_tried = uniform(play.seed, PER_THINNING, step) < share
        if is_tried:
            copy_state(states, _PLAY, _BEFORE)
        advance(jobs[:1], np.int64(1), stream, states, unused, network, *rest)  # type: ignore[arg-type]
        earned[step] = play.value
        if not is_tried or play.offers == 0 or play.diverged:
            continue

        # Note the best offers, since the branches will write over them.
        pick, first, longest = best_offer(offers, play.offers, totals, False), length, 0.0
        made = SKIP if pick == SKIP else offers[pick].resource
        for _ in range(min(play.offers, _MOST_TRIED)):
            best = 0
            for index in range(play.offers):
                best = index if offers[index].score > offers[best].score else best
            offer, one = offers[best], tried[length]
            one.resource, one.score, one.slope = offer.resource, offer.score, offer.slope
            one.slot = network.slot[totals.first_row + offer.resource]
            one.per_gain = 1.0 / (working_rate(network, totals) * typical_use(totals))
            for column in range(rows.shape[1]):
                tried_rows[length, column] = rows[best, column]
            longest, offer.score, length = max(longest, stream.duration[offer.edge]), -np.inf, length + 1

        stop, until = arrival + 1, totals.now + (longest + _AFTERMATH * network.job_seconds) * SECOND
        while stop < play.stop and stream.time[stop] <= until:
            stop += 1
        skipped = np.nan
        for index in range(first - 1, length):
            proposal, value = SKIP if index < first else tried[index].resource, np.nan
            if proposal != made:
                copy_state(states, _BEFORE, _BRANCH)
                branch.next, branch.stop, branch.proposal = arrival, stop, proposal
                advance(jobs[1:], np.int64(1), stream, states, unused, proposer, *rest)  # type: ignore[arg-type]
                advance(jobs[1:], np.int64(TO_THE_END), stream, states, unused, network, *rest)  # type: ignore[arg-type]
                value = branch.value
            if index < first:
                skipped = value
            else:
                one = tried[index]
                one.taken, one.skipped, one.last_step = value, skipped, step + stop - arrival - 1
    return length
