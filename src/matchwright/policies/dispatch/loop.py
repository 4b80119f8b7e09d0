"""The one loop through which every dispatch policy decides, in training, backtest and serving.

From top to bottom: the transitions that a value function is fitted to, how offers are scored and chosen, and
the loop.
"""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined, kernel
from matchwright.data.arrays import NONE, SKIP
from matchwright.environments.dispatch.state import (
    NEVER,
    Fleet,
    TravelMatrix,
    change_shifts,
    free_by,
    reset,
    settle,
    slowed,
)
from matchwright.environments.dispatch.step import apply, candidates, write_offer
from matchwright.policies.dispatch.forecast import Forecast, count_request, update_forecast
from matchwright.policies.dispatch.planning import Plan, worth_at
from matchwright.policies.dispatch.region import Region, describe_region
from matchwright.policies.dispatch.value_function import (
    FEATURES,
    STATE,
    ValueTable,
    describe,
    keep_pace,
    watch,
)
from matchwright.policies.perceptron import Perceptron, evaluate
from matchwright.policies.rollout_buffer import (
    BEST,
    NEVER_DRAWN,
    PER_STEP,
    PER_TIE,
    RolloutBuffer,
    count_choice,
    draw,
    record,
    softmax,
    thinning_bar,
    uniform,
)

ANY, CHOSEN = range(2)
"""The two vehicles of a transition: one drawn at random, and the one that took the request."""


class Transitions(NamedTuple):
    """Vehicles as they stood after each decision. A `vehicle` is NONE if it was off shift."""

    states: np.ndarray  # [entries, 2] STATE
    rows: np.ndarray  # [entries, 2, features]
    return_to_go: np.ndarray  # [entries] what the chosen vehicle adds from this request on


def make_transitions(entries: int) -> Transitions:
    """Room for the transitions of so many `entries` of the log. With 0, the loop keeps none."""
    return Transitions(
        np.zeros((entries, 2), STATE), np.zeros((entries, 2, len(FEATURES)), np.float32), np.zeros(entries)
    )


@inlined
def record_return(
    transitions: Transitions, offer: Record, worth_after: float, without: float, fleet: Fleet, job: Record
) -> None:
    """The gain and the worth after it, less the best score that the request had `without` this vehicle."""
    has_twin = offer.leaves == job.time and fleet.stands[offer.place].idle > 1  # who would score the same
    without = offer.score if has_twin else without
    transitions.return_to_go[job.entry] = offer.gain / job.unit + worth_after - without


@inlined
def record_transition(
    transitions: Transitions, table: ValueTable, fleet: Fleet, job: Record, chosen: int
) -> None:
    for which in range(2):
        state, row = transitions.states[job.entry, which], transitions.rows[job.entry, which]
        position = chosen if which == CHOSEN else int(uniform(job.seed, PER_STEP, job.step) * job.size)
        state.vehicle = NONE
        if 0 <= position < job.size and fleet.vehicles[position].is_queued:
            vehicle = fleet.vehicles[position]
            settle(fleet, vehicle.place, job.time)
            free = max(job.time, vehicle.free)
            describe(row, state, table, fleet, job, vehicle, position, vehicle.place, free)


class Scorer(NamedTuple):
    """What a policy that weighs offers needs to score them."""

    table: ValueTable
    network: Perceptron  # corrects the table, if it has layers
    plan: Plan  # or this does, if it has a share
    forecast: Forecast  # for a policy that moves vehicles
    region: Region  # for a network that does
    slot: np.ndarray  # [P] each place's embedding
    rows: np.ndarray  # scratch: two for each offer, with its vehicle's features before and after
    states: np.ndarray  # scratch: a STATE for each row


@inlined
def describe_row(
    scorer: Scorer, index: int, fleet: Fleet, job: Record,
    vehicle: Record, position: int, place: int, free: int,
) -> None:  # fmt: skip
    """Fill one of the scorer's rows and states, for a vehicle that comes free at a settled place."""
    row, state = scorer.rows[index], scorer.states[index]
    describe(row, state, scorer.table, fleet, job, vehicle, position, place, free)
    if len(scorer.region.fare):
        describe_region(row, state, scorer.region, scorer.forecast, scorer.table, fleet, job, vehicle, free)


_LATENESS = 1.5  # fares that a late pick-up is taken to cost
_REPORTED = 0.9
"""The chance that a job's end is reported. So an overdue vehicle is taken to be busy, but not for ever."""


@inlined
def cautious_gain(offer: Record, travel: TravelMatrix, fleet: Fleet, request: Record, job: Record) -> float:
    """An offer's gain, less the risk of a late pick-up where its vehicle's `free` has a logistic error."""
    vehicle = fleet.vehicles[offer.vehicle]
    if not vehicle.doubt:
        return offer.gain
    latest = request.time + travel.max_wait - (offer.pick_up - offer.leaves)
    too_late = 1.0 / (1.0 + math.exp((latest - vehicle.free) / vehicle.doubt))
    # A vehicle holds two jobs. After more with no report, the caller sends none, and silence says nothing.
    reported = _REPORTED if job.ends_reported or job.matches <= 2 * job.size else 0.0
    unreported = 1.0 - reported / (1.0 + math.exp((vehicle.free - request.time) / vehicle.doubt))
    return offer.gain - _LATENESS * abs(request.value) * too_late / unreported


@inlined
def score_offers(
    scorer: Scorer, offers: np.ndarray, count: int, travel: TravelMatrix, fleet: Fleet, request: Record,
    job: Record,
) -> None:  # fmt: skip
    """Scores are in typical gains. After the offers comes the skip, which scores 0."""
    rows, states, plan = scorer.rows, scorer.states, scorer.plan
    settle(fleet, request.destination, request.time)
    for row in range(2 * count):
        offer, is_after = offers[row // 2], row % 2
        place, free = (request.destination, offer.ends) if is_after else (offer.place, offer.leaves)
        describe_row(scorer, row, fleet, job, fleet.vehicles[offer.vehicle], offer.vehicle, place, free)
        if plan.share:
            planned = worth_at(plan.worth, place, (free - plan.start[0]) / plan.span, scorer.table.fading)
            states[row].worth += plan.share * (planned - states[row].worth)
    for row in range(2 * count if scorer.network.layers else 0):
        state = states[row]
        state.worth += state.weight * evaluate(scorer.network, rows, row, scorer.slot[state.place])
    for index in range(count):
        offer, before, after = offers[index], states[2 * index], states[2 * index + 1]
        gain = cautious_gain(offer, travel, fleet, request, job)
        offer.score, offer.slope = gain / job.unit + after.worth - before.worth, 1.0
        job.diverged |= not math.isfinite(offer.score)
    offers[count].score = 0.0


@inlined
def best_offer(offers: np.ndarray, count: int, other_than: int) -> int:
    """The earlier offer wins a tie. Returns `count` if there is none."""
    best, best_score = count, -math.inf
    for index in range(count):
        if index != other_than and offers[index].score > best_score:
            best, best_score = index, offers[index].score
    return best


@inlined
def sample(scorer: Scorer, buffer: RolloutBuffer, offers: np.ndarray, count: int, job: Record) -> int:
    """Draw among the scored offers and the skip, and put the rows in the buffer, under the job's entry."""
    entropy, picked = softmax(buffer, offers, count), draw(offers, count, job.seed, job.step)
    count_choice(job, offers[picked], entropy)
    bar = thinning_bar(buffer, job.seed, job.step)
    for row in range(2 * count):
        offer, state, is_picked = offers[row // 2], scorer.states[row], row // 2 == picked
        surprise = abs(is_picked - offer.chance)
        if surprise > bar:
            weight = (state.weight if row % 2 else -state.weight) * max(1.0, buffer.thinning / surprise)
            slot = scorer.slot[state.place]
            record(buffer, scorer.rows[row], slot, 0, job.entry, offer, is_picked, entropy, weight)
    return picked


GREEDY, NEAREST, BY_WORTH = range(3)


_LARGEST_LOSS = 2.0
"""In typical gains. No offer that loses more is weighed."""


class Dispatcher(NamedTuple):
    """How the loop chooses."""

    kind: int  # GREEDY, NEAREST or BY_WORTH
    random_ties: bool
    given: np.ndarray  # [A] choices to take instead of the policy's, unless it is empty
    must_accept: bool


@inlined
def best_two(
    offer: Record,
    travel: TravelMatrix,
    fleet: Fleet,
    request: Record,
    job: Record,
    by_wait: bool,
    random_ties: bool,
) -> tuple[int, int]:
    """The vehicles of largest positive gain, or `by_wait` the soonest that gain. `offer` is scratch."""
    best = second = SKIP
    best_rank = second_rank = (0, 0.0, 0.0)
    for index in range(travel.approach_start[request.origin], travel.approach_start[request.origin + 1]):
        approach = travel.approaches[index]
        gain, place = request.value - approach.cost, approach.place
        if gain <= 0.0 or (second != SKIP and not by_wait and -gain > second_rank[1]):
            break
        settle(fleet, place, request.time)
        latest = request.time + travel.max_wait - slowed(approach.drive, request.slowness)
        at, stop, legal = 0, free_by(fleet, place, latest) if latest >= request.time else 0, 0
        while at < stop:
            position = fleet.queues[place, at]
            at += 1
            if not write_offer(offer, travel, fleet, request, position):
                continue
            gain = cautious_gain(offer, travel, fleet, request, job)
            if gain <= 0.0:
                continue
            legal += 1
            if legal > 1:  # two idle ones stand for all
                at = max(at, fleet.stands[place].idle)
            tie = uniform(job.seed, PER_TIE, job.step * job.size + position) if random_ties else position
            rank = (offer.pick_up + fleet.vehicles[position].doubt if by_wait else 0, -gain, tie)
            if best == SKIP or rank < best_rank:
                best, best_rank, second, second_rank = position, rank, best, best_rank
            elif second == SKIP or rank < second_rank:
                second, second_rank = position, rank
    return best, second


@inlined
def _choose_by_worth(
    scorer: Scorer, buffer: RolloutBuffer, transitions: Transitions, offers: np.ndarray,
    travel: TravelMatrix, fleet: Fleet, request: Record, job: Record, must_accept: bool,
) -> tuple[int, int]:  # fmt: skip
    """The vehicle that it wants and the best other one, either of which may be SKIP."""
    count = candidates(offers, travel, fleet, request, -_LARGEST_LOSS * job.unit)
    if count == 0:
        return SKIP, SKIP
    job.offers += count
    offers[count].vehicle = SKIP
    score_offers(scorer, offers, count, travel, fleet, request, job)
    if job.diverged:
        return SKIP, SKIP
    if buffer.mode != BEST:
        offers[count].score = NEVER_DRAWN if must_accept else 0.0
        return offers[sample(scorer, buffer, offers, count, job)].vehicle, SKIP
    best = best_offer(offers, count, count)
    is_wanted, runner_up = offers[best].score > 0.0, best_offer(offers, count, best)
    if len(transitions.return_to_go) and (is_wanted or must_accept):
        without = offers[runner_up].score if must_accept else max(offers[runner_up].score, 0.0)
        record_return(transitions, offers[best], scorer.states[2 * best + 1].worth, without, fleet, job)
        if request.cancelled < NEVER:  # in hindsight the vehicle stays as it was
            transitions.return_to_go[job.entry] = scorer.states[2 * best].worth
    return (offers[best].vehicle, offers[runner_up].vehicle) if is_wanted else (SKIP, offers[best].vehicle)


@kernel
def begin_tick(jobs: np.ndarray, vehicles: np.ndarray, fleet: Fleet, scorer: Scorer, time: int) -> None:
    """Bring one job's shifts, queues, pace and forecast up to a tick. The arguments are as in `advance`."""
    job = jobs[0]
    if job.fresh:
        reset(fleet, vehicles, job)
    if time >= job.next_shift:
        change_shifts(fleet, job, time)
    if len(scorer.table.rate):
        keep_pace(scorer.table, job, time, 0.0)
    if scorer.forecast.every:
        update_forecast(scorer.forecast, scorer.table, fleet, job, time)
    job.time = time
    for place in range(len(fleet.stands)):
        settle(fleet, place, time)


@kernel
def advance(
    jobs: np.ndarray,
    requests: np.ndarray,
    vehicles: np.ndarray,
    travel: TravelMatrix,
    fleet: Fleet,
    dispatcher: Dispatcher,
    scorer: Scorer,
    buffer: RolloutBuffer,
    transitions: Transitions,
    offers: np.ndarray,
    log: np.ndarray,
) -> None:
    """Play the jobs one after another.

    Args:
        jobs: JOBs, which this moves on.
        requests: The REQUESTs that they point into.
        vehicles: The VEHICLE rows that a fresh job starts from.
        travel: The travel matrix.
        fleet: The state of the job in hand.
        dispatcher: How to choose.
        scorer: How to score, if the policy weighs offers.
        buffer: How choices are made, and what is kept of them for the gradient.
        transitions: Filled unless it is empty.
        offers: Scratch.
        log: Gets a TRIP_DECISION for each request.
    """
    for job_index in range(len(jobs)):
        job, taken = jobs[job_index], offers[len(offers) - 1]
        if job.fresh:
            reset(fleet, vehicles, job)
        for arrival in range(job.next, job.stop):
            request, entry = requests[arrival], log[job.entry]
            if request.time >= job.next_shift:
                change_shifts(fleet, job, request.time)
            if dispatcher.kind == BY_WORTH:
                watch(scorer.table, job, request)
            if scorer.forecast.every:
                count_request(scorer.forecast, scorer.table, fleet, job, request)
            job.time = request.time

            if len(dispatcher.given):
                wanted, entry.runner_up = dispatcher.given[arrival], SKIP
            elif dispatcher.kind == BY_WORTH:
                wanted, entry.runner_up = _choose_by_worth(
                    scorer, buffer, transitions, offers, travel, fleet, request, job, dispatcher.must_accept
                )
            else:
                wanted, entry.runner_up = best_two(
                    taken, travel, fleet, request, job, dispatcher.kind == NEAREST, dispatcher.random_ties
                )
            entry.overridden = False
            if wanted == SKIP and dispatcher.must_accept and not (len(dispatcher.given) or job.diverged):
                wanted, entry.runner_up = entry.runner_up, SKIP
                if wanted == SKIP and candidates(offers, travel, fleet, request, -math.inf):
                    wanted = offers[0].vehicle  # the cheapest
                entry.overridden = wanted != SKIP

            apply(entry, taken, travel, fleet, request, job, wanted)
            if len(transitions.return_to_go):
                record_transition(transitions, scorer.table, fleet, job, entry.choice)
            job.step += 1
            job.entry += 1
        job.next = job.stop
