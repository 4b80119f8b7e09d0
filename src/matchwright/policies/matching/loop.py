"""The one loop through which every policy of matching decides, in training, backtest and serving.

In training, the rollouts of one episode share their work for as long as they make the same choices. A rollout
*follows* an earlier one until its own draw differs. It then takes a copy of the leader's state and goes on
from there. On short episodes that saves over half of the work, and changes no choice.
"""

import math

import numpy as np

from matchwright.compiled import Record, inlined, kernel
from matchwright.data.arrays import SKIP
from matchwright.environments.matching.state import (
    FREE_DISPOSAL,
    State,
    States,
    Stream,
    copy_state,
    reset,
    state_at,
)
from matchwright.environments.matching.step import (
    apply,
    candidates,
    move_clock,
    offer_best,
    offer_resource,
    terminal_value,
)
from matchwright.policies.matching.chooser import (
    DUAL_DESCENT,
    PRICE_NETWORK,
    PROPOSAL,
    RANDOM_THRESHOLD,
    REPLAY,
    Chooser,
    note_level,
    reset_level,
)
from matchwright.policies.matching.features import note_job
from matchwright.policies.matching.forecast_state import (
    ForecastState,
    look_ahead,
    note_arrival,
    reset_forecast,
)
from matchwright.policies.matching.prices import descend
from matchwright.policies.matching.reserve import PackedGuard, enforce, is_outside, move_expert
from matchwright.policies.matching.scores import best_offer, score_by_network, score_by_rule, slot_of
from matchwright.policies.perceptron import Perceptron
from matchwright.policies.rollout_buffer import (
    BEST,
    IMITATE,
    NEVER_DRAWN,
    RolloutBuffer,
    count_choice,
    draw,
    record,
    softmax,
    thinning_bar,
)

JOB = np.dtype(
    [
        ("episode", "i8"),
        ("env_index", "i8"),  # where its state is
        ("fresh", "i8"),  # that state is still to be reset
        ("seed", "i8"),
        ("next", "i8"),  # the first arrival to decide
        ("stop", "i8"),  # and the first to leave
        ("proposal", "i8"),  # a controller's choice for the next arrival
        ("offers", "i8"),  # how many the last arrival had
        ("decisions", "i8"),  # choices that were drawn
        ("diverged", "i8"),  # a score was not a number
        ("pick", "i8"),  # the index of the offer that was drawn last, or SKIP
        ("behind", "i8"),  # it follows the job this many places before it
        ("later_rollouts", "i8"),  # the jobs after it that are of the same episode
        ("value", "f8"),
        ("log_prob", "f8"),  # summed over the choices that were drawn
        ("entropy", "f8"),
        # Of the last arrival, if a log is kept. A price is NaN where there is none.
        ("use", "f8"),
        ("price", "f8"),
        ("runner_up", "i8"),  # the best other choice, or SKIP
        ("runner_up_gain", "f8"),
        ("runner_up_price", "f8"),
    ],
    align=True,
)
"""A stretch of one episode to decide. The loop moves `next` on, and adds to the sums."""

SPARE_OFFERS = 3
"""After an arrival's offers come the skip, a proposal from outside and the expert's move."""


def share_rollouts(jobs: np.ndarray, rollouts: int) -> None:
    """Each run of `rollouts` fresh `jobs` is of one episode, and follows its first.

    A follower then has no state of its own, and no gains in the buffer. No guard may be on.
    """
    jobs["behind"] = np.arange(len(jobs)) % rollouts
    jobs["later_rollouts"] = rollouts - 1 - jobs["behind"]


@inlined
def _sample(
    network: Chooser,
    buffer: RolloutBuffer,
    ours: State,
    arrival: int,
    offers: np.ndarray,
    count: int,
    rows: np.ndarray,
    jobs: np.ndarray,
    leader: int,
) -> None:
    """Draw or imitate the `pick` of a job and of each that follows it, and put those in the buffer."""
    entropy, step = softmax(buffer, offers, count), ours.totals.step
    for job_index in range(leader, leader + jobs[leader].later_rollouts + 1):
        job = jobs[job_index]
        if job_index - job.behind != leader:
            continue
        if buffer.mode == IMITATE:
            picked = _label(network, arrival, offers, count)
        else:
            picked = draw(offers, count, job.seed, step)
        job.pick = picked if picked < count else SKIP
        count_choice(job, offers[picked], entropy)

        label_weight = buffer.skip_weight if buffer.mode == IMITATE and picked == count else 1.0
        bar = thinning_bar(buffer, job.seed, step)
        for index in range(count if network.kind == PRICE_NETWORK else count + 1):
            offer, is_picked = offers[index], index == picked
            surprise = abs(is_picked - offer.chance)
            if surprise > bar:
                weight = label_weight * max(1.0, buffer.thinning / surprise)
                slot = slot_of(network, ours, offers, index, count)
                record(buffer, rows[index], slot, job_index, step, offer, is_picked, entropy, weight)


@inlined
def _label(network: Chooser, arrival: int, offers: np.ndarray, count: int) -> int:
    for index in range(count):
        if offers[index].choice == network.given[arrival]:
            return index
    return count


@inlined
def _part_ways(
    jobs: np.ndarray, leader: int, stream: Stream, states: States, arrival: int, offers: np.ndarray
) -> None:
    """Before the leader's pick is accepted: let the followers that picked otherwise go their own way."""
    stop = leader + jobs[leader].later_rollouts + 1
    for index in range(leader + 1, stop):
        job = jobs[index]
        if index - job.behind != leader or job.pick == jobs[leader].pick:
            continue
        for later in range(index, stop):  # those with the same pick now follow this one
            if later - jobs[later].behind == leader and jobs[later].pick == job.pick:
                jobs[later].behind = later - index

        copy_state(states, jobs[leader].env_index, job.env_index)
        state = state_at(states, job.env_index)
        if job.pick != SKIP:
            apply(offers[job.pick], stream, state, arrival)
        state.totals.seed = job.seed
        state.totals.step += 1
        job.next = arrival + 1


@inlined
def _forced(stream: Stream, state: State, arrival: int, offers: np.ndarray, scored: int) -> int:
    """Where no skip is allowed: the best of the `scored` offers, or else the legal match that loses least."""
    if scored == 0:
        return len(offers) - 2 if offer_best(offers[len(offers) - 2], stream, state, arrival) else SKIP
    best = 0
    for index in range(1, scored):
        if (offers[index].score, offers[index].gain) > (offers[best].score, offers[best].gain):
            best = index
    return best


@inlined
def _note_runner_up(job: Record, entry: Record, stream: Stream, offers: np.ndarray, is_scored: bool) -> None:
    """A policy that Python steers leaves no scores, so its offers are ranked by gain."""
    job.use, job.price, job.runner_up, best = entry.used, np.nan, SKIP, -np.inf
    for index in range(job.offers):
        offer = offers[index]
        rank, price = (offer.score, offer.price) if is_scored else (offer.gain, np.nan)
        if offer.choice == entry.choice:
            job.price = price
            if stream.variant != FREE_DISPOSAL:
                job.use = offer.use  # the log's is a difference of sums, so it is rounded
        elif rank > best:
            job.runner_up, job.runner_up_gain, job.runner_up_price = offer.choice, offer.gain, price
            best = rank


@kernel
def advance(
    jobs: np.ndarray,
    most_arrivals: int,
    stream: Stream,
    states: States,
    expert_states: States,
    chooser: Chooser,
    forecast_state: ForecastState,
    perceptron: Perceptron,
    guard: PackedGuard,
    buffer: RolloutBuffer,
    offers: np.ndarray,
    rows: np.ndarray,
    log: np.ndarray,
) -> None:
    """Decide up to `most_arrivals` in each of the JOBs.

    The `buffer` says how choices are made, and keeps what their gradient needs. `offers` and `rows` are
    scratch. The `log` gets a DECISION for each arrival, unless it is empty.
    """
    outside_offer = len(offers) - 2
    for job_index in range(len(jobs)):
        job = jobs[job_index]
        ours = state_at(states, job.env_index)
        theirs = state_at(expert_states, job.env_index if guard.active else 0)
        if job.fresh:
            reset(ours, stream, job.episode, job.seed)
            if guard.active:
                reset(theirs, stream, job.episode, job.seed)
            reset_forecast(forecast_state, stream, ours.totals)
            reset_level(chooser, ours.totals)
            job.fresh = 0
        if job.behind:  # it has made all of its leader's choices
            job.next, job.value = jobs[job_index - job.behind].next, jobs[job_index - job.behind].value
            continue
        stop = min(job.stop, job.next + most_arrivals)
        for arrival in range(job.next, stop):
            move_clock(stream, ours, arrival)
            look_ahead(forecast_state, stream, ours.totals)
            if stream.returning:
                note_arrival(forecast_state, stream, ours.totals)
            if chooser.legal_only:
                note_level(chooser, stream, ours, arrival)
            if chooser.sees_jobs:
                note_job(chooser, stream, ours, arrival)
            count = job.offers = candidates(offers, stream, ours, arrival, chooser.legal_only)
            if guard.active:
                move_expert(guard, stream, ours, theirs, arrival, offers[len(offers) - 1])

            pick, refused = SKIP, False
            if chooser.kind <= PROPOSAL:
                wanted = chooser.given[arrival] if chooser.kind == REPLAY else job.proposal
                if wanted != SKIP:
                    refused = not offer_resource(offers[outside_offer], stream, ours, arrival, wanted)
                    pick = SKIP if refused else outside_offer
            elif count > 0:
                if chooser.kind >= PRICE_NETWORK:
                    score_by_network(
                        chooser,
                        perceptron,
                        forecast_state,
                        guard,
                        stream,
                        ours,
                        theirs,
                        arrival,
                        offers,
                        count,
                        rows,
                    )
                    for index in range(count):
                        job.diverged |= not math.isfinite(offers[index].score)
                else:
                    score_by_rule(chooser, forecast_state, stream, ours, offers, count)
                if buffer.mode == BEST:
                    random_ties = chooser.random_ties or chooser.kind == RANDOM_THRESHOLD
                    pick = best_offer(offers, count, ours.totals, random_ties)
                else:
                    if stream.must_accept and buffer.mode != IMITATE:
                        offers[count].score = NEVER_DRAWN
                    _sample(chooser, buffer, ours, arrival, offers, count, rows, jobs, job_index)
                    _part_ways(jobs, job_index, stream, states, arrival, offers)
                    pick = job.pick

            proposed = SKIP if pick == SKIP else offers[pick].choice
            if stream.must_accept and pick == SKIP and chooser.kind != REPLAY:
                pick = _forced(stream, ours, arrival, offers, count if chooser.kind > PROPOSAL else 0)
            if guard.active:
                pick = enforce(guard, stream, ours, theirs, arrival, offers, pick)
            choice, gain, relief, used_before = SKIP, 0.0, 0.0, ours.totals.used
            if pick != SKIP:
                choice, gain, relief = offers[pick].choice, offers[pick].gain, offers[pick].relief
                apply(offers[pick], stream, ours, arrival)
                if chooser.kind == DUAL_DESCENT:
                    descend(chooser, ours, offers[pick])
            if len(buffer.gains):
                buffer.gains[job_index, ours.totals.step] = gain + relief
            if len(log):
                entry = log[arrival]
                entry.choice, entry.gain, entry.used = choice, gain, ours.totals.used - used_before
                entry.overridden, entry.refused = choice != proposed, refused
                entry.outside = guard.active and is_outside(guard, stream, ours, arrival)
            ours.totals.step += 1
        if len(log) and stop > job.next:
            _note_runner_up(job, log[stop - 1], stream, offers, chooser.kind > PROPOSAL)
        job.next = stop
        job.value = terminal_value(stream, ours)
