"""What a job really costs a returning resource: the same hours played with it, and without it.

Two such branches differ in one decision alone, so their difference is far less noisy than that of two sampled
plays, and every offer gives one. Fitting the network's prices to them is approximate policy iteration by
rollouts (Tesauro and Galperin, 1996).

Most of the noise that is left would come from the end of the branches, where one of them has just begun a
job and the other has not. So a job earns its value evenly over its time, and only up to that end.
"""

import numpy as np

from matchwright.compiled import Record, inlined, kernel
from matchwright.data.arrays import SECOND, SKIP, Episodes
from matchwright.environments.matching.state import States, Stream, copy_state
from matchwright.policies.matching.chooser import PROPOSAL, Chooser
from matchwright.policies.matching.features import typical_use, working_rate
from matchwright.policies.matching.forecast_state import ForecastState
from matchwright.policies.matching.loop import advance
from matchwright.policies.matching.reserve import PackedGuard
from matchwright.policies.matching.simulation import TO_THE_END, Simulation
from matchwright.policies.perceptron import Perceptron
from matchwright.policies.rollout_buffer import PER_THINNING, RolloutBuffer, uniform
from matchwright.training.interface import DivergedError

_AFTERMATH = 1.5
"""Branches go on for this many usual jobs after the offered one ends. By then they have forgotten it."""

_MOST_TRIED = 3  # offers of one arrival, best first
_MOST_BRANCHED = 15_000
"""Arrivals that the branches of one episode play in all. Then a batch has the lessons of many episodes."""

STATES = 3
_PLAY, _BEFORE, _BRANCH = range(STATES)

LESSON = np.dtype(
    [
        ("resource", "i8"),
        ("slot", "i8"),
        ("slope", "f8"),  # d score / d output
        ("error", "f8"),  # its score, less what taking it earned over a skip
    ],
    align=True,
)
"""An offer that was tried."""


def branching(episodes: Episodes, job_seconds: float) -> tuple[float, float]:
    """The share of arrivals to branch at, and about how many plays of an episode that costs."""
    assert episodes.time is not None
    first = episodes.time[: episodes.arrival_start[int(np.argmax(episodes.arrival_counts > 0)) + 1]]
    reach = round((1 + _AFTERMATH) * job_seconds * SECOND)
    ahead = np.searchsorted(first, first + reach) - np.arange(len(first))
    arrivals = max(len(episodes.time), 1)
    tried = min(
        len(episodes.value) / arrivals / 2, _MOST_TRIED
    )  # about half of the edges' resources are free
    plays = max(float(ahead.mean()) if len(first) else 0.0, 1.0) * tried
    share = min(1.0, _MOST_BRANCHED * len(episodes) / max(plays * arrivals, 1.0))
    return share, 2.0 + share * plays


def play_with_branches(
    simulation: Simulation, episode: int, seed: int, share: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The LESSONs from a `share` of an episode's arrivals, the rows that the network saw, and the value.

    The `simulation` is of a price network, with STATES states and a log.
    """
    whole = simulation.play([episode], seed)[0]
    jobs = simulation.make_jobs([episode] * 2, seed)
    played = simulation.log[jobs["next"][0] : jobs["stop"][0]].copy()
    jobs["env_index"], jobs["fresh"] = (_PLAY, _BRANCH), (True, False)
    lessons = np.zeros(_MOST_TRIED * len(played), LESSON)
    rows = np.empty((len(lessons), simulation.perceptron.inputs), np.float32)
    proposer = simulation.chooser._replace(kind=PROPOSAL)
    count = _branch(lessons, rows, played, share, proposer, jobs, *simulation.arguments())
    if jobs["diverged"].any():
        raise DivergedError("a score was not a number")
    return lessons[:count], rows[:count], float(whole["value"])


@inlined
def _earned(
    decisions: np.ndarray, stream: Stream, totals: Record, first: int, stop: int, until: float
) -> float:
    """What the `decisions` of the arrivals from `first` to `stop` earn `until` a time."""
    earned, closes = 0.0, stream.clocks[totals.episode].end
    for arrival in range(first, stop):
        decision, now = decisions[arrival - first], stream.time[arrival]
        for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
            if stream.edge_resource[edge] == decision.choice:
                left = min(stream.shifts[totals.first_row + decision.choice, 1], closes) - now
                held = min(stream.actual_duration[edge] * SECOND, left)
                earned += decision.gain * ((until - now) / held if held > until - now else 1.0)
    return earned


@kernel
def _branch(
    lessons: np.ndarray, lesson_rows: np.ndarray, played: np.ndarray, share: float, proposer: Chooser,
    jobs: np.ndarray, stream: Stream, states: States, unused: States, network: Chooser,
    forecast_state: ForecastState, perceptron: Perceptron, guard: PackedGuard, buffer: RolloutBuffer,
    offers: np.ndarray, rows: np.ndarray, log: np.ndarray,
) -> int:  # fmt: skip
    play, branch, totals, count = jobs[0], jobs[1], states.totals[_PLAY], 0
    # Counts are int64, since Numba would compile `advance` again for each literal.
    rest = (forecast_state, perceptron, guard, buffer, offers, rows, log)
    advance(jobs[:1], np.int64(0), stream, states, unused, network, *rest)  # type: ignore[arg-type]
    for step, arrival in enumerate(range(play.next, play.stop)):
        is_tried = uniform(play.seed, PER_THINNING, step) < share
        if is_tried:
            copy_state(states, _PLAY, _BEFORE)
        advance(jobs[:1], np.int64(1), stream, states, unused, network, *rest)  # type: ignore[arg-type]
        if not is_tried or play.offers == 0 or play.diverged:
            continue

        # Note the best offers, since the branches will write over them.
        first, longest = count, 0.0
        for _ in range(min(play.offers, _MOST_TRIED)):
            best = 0
            for index in range(play.offers):
                best = index if offers[index].score > offers[best].score else best
            offer, lesson = offers[best], lessons[count]
            lesson.resource, lesson.error, lesson.slope = offer.resource, offer.score, offer.slope
            lesson.slot = network.slot[totals.first_row + offer.resource]
            for column in range(rows.shape[1]):
                lesson_rows[count, column] = rows[best, column]
            longest, offer.score, count = max(longest, stream.duration[offer.edge]), -np.inf, count + 1

        stop, until = arrival + 1, totals.now + (longest + _AFTERMATH * network.job_seconds) * SECOND
        while stop < play.stop and stream.time[stop] <= until:
            stop += 1
        skipped, typical_gain = 0.0, working_rate(network, totals) * typical_use(totals)
        for index in range(first - 1, count):
            proposal, decisions = SKIP if index < first else lessons[index].resource, played[step:]
            if proposal != decisions[0].choice:
                copy_state(states, _BEFORE, _BRANCH)
                branch.next, branch.stop, branch.proposal = arrival, stop, proposal
                advance(jobs[1:], np.int64(1), stream, states, unused, proposer, *rest)  # type: ignore[arg-type]
                advance(jobs[1:], np.int64(TO_THE_END), stream, states, unused, network, *rest)  # type: ignore[arg-type]
                decisions = log[arrival:]
            earned = _earned(decisions, stream, totals, arrival, stop, until)
            if index < first:
                skipped = earned
            else:
                lessons[index].error -= (earned - skipped) / typical_gain
    return count
