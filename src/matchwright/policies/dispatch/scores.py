"""How the policies that weigh offers score them and choose."""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.policies.dispatch.fleet import Fleet, settle
from matchwright.policies.dispatch.plan import Plan, worth_at
from matchwright.policies.dispatch.worth import Table, describe
from matchwright.policies.engine.perceptron import Perceptron, evaluate
from matchwright.policies.engine.tape import Tape, count_choice, draw, record, softmax, thinning_bar


class Scorer(NamedTuple):
    table: Table
    network: Perceptron  # corrects the table, if it has layers
    plan: Plan  # or this does, if it has a share
    slot: np.ndarray  # [P] each place's embedding
    rows: np.ndarray  # scratch: two for each offer, with its vehicle's features before and after
    states: np.ndarray  # scratch: a STATE for each row


@inlined
def score_offers(
    scorer: Scorer, offers: np.ndarray, count: int, fleet: Fleet, request: Record, job: Record
) -> None:
    """Scores are in typical gains. After the offers comes the skip, which scores 0."""
    rows, states, plan = scorer.rows, scorer.states, scorer.plan
    settle(fleet, request.destination, request.time)
    for row in range(2 * count):
        offer, is_after = offers[row // 2], row % 2
        place, free = (request.destination, offer.ends) if is_after else (offer.place, offer.leaves)
        describe(rows[row], states[row], scorer.table, fleet, job, offer.vehicle, place, free)
        if plan.share:
            planned = worth_at(plan.worth, place, (free - plan.start[0]) / plan.span, scorer.table.fading)
            states[row].worth += plan.share * (planned - states[row].worth)
    for row in range(2 * count if scorer.network.layers else 0):
        state = states[row]
        state.worth += state.weight * evaluate(scorer.network, rows, row, scorer.slot[state.place])
    for index in range(count):
        offer, before, after = offers[index], states[2 * index], states[2 * index + 1]
        offer.score, offer.slope = offer.gain / job.unit + after.worth - before.worth, 1.0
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
def sample(scorer: Scorer, tape: Tape, offers: np.ndarray, count: int, job: Record) -> int:
    """Draw among the scored offers and the skip, and put the rows on the tape, under the job's entry."""
    entropy, picked = softmax(tape, offers, count), draw(offers, count, job.seed, job.step)
    count_choice(job, offers[picked], entropy)
    bar = thinning_bar(tape, job.seed, job.step)
    for row in range(2 * count):
        offer, state, is_picked = offers[row // 2], scorer.states[row], row // 2 == picked
        surprise = abs(is_picked - offer.chance)
        if surprise > bar:
            weight = (state.weight if row % 2 else -state.weight) * max(1.0, tape.thinning / surprise)
            slot = scorer.slot[state.place]
            record(tape, scorer.rows[row], slot, 0, job.entry, offer, is_picked, entropy, weight)
    return picked
