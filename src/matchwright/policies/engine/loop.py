"""The one loop through which every policy decides, in training, backtest and serving."""

import math

import numpy as np

from matchwright.compiled import inlined, kernel, record_type
from matchwright.data.arrays import SKIP
from matchwright.environments.ledger import Account, Ledger, account_of, open_account
from matchwright.environments.moves import accept, move_clock, offer_resource, receive
from matchwright.environments.stream import Stream
from matchwright.policies.engine.chance import PER_SWITCH, uniform
from matchwright.policies.engine.chooser import (
    DUAL_DESCENT,
    PRICE_NETWORK,
    PROPOSAL,
    RANDOM_THRESHOLD,
    REPLAY,
    RETURNING_PRICES,
    Chooser,
)
from matchwright.policies.engine.level import note_level, open_level
from matchwright.policies.engine.network_choice import sample, score_by_network
from matchwright.policies.engine.outlook import Outlook, look_ahead, note_arrival, open_outlook
from matchwright.policies.engine.perceptron import Perceptron
from matchwright.policies.engine.reserve import Promise, is_outside, margin, move_expert, reserve_change
from matchwright.policies.engine.return_prices import holding_price, rush_now
from matchwright.policies.engine.rule_scores import best_offer, descend, score_by_rule
from matchwright.policies.engine.shared_plays import part_ways
from matchwright.policies.engine.tape import BEST, Tape

JOB = record_type(
    whole="episode lane fresh seed next stop proposal offers decisions diverged pick behind later_plays",
    real="value log_chance entropy",
)
"""Play the arrivals from `next` up to `stop` of an episode in a lane, opening it first if `fresh`.

The loop moves `next` on, clears `fresh`, and adds to the sums. `offers` counts the last arrival's.
A job may follow the one that is `behind` places before it (shared_plays.py).
"""

ENTRY = np.dtype(
    [
        ("gain", "f8"),
        ("used", "f8"),
        ("choice", "i4"),
        ("overridden", "?"),
        ("outside", "?"),
        ("refused", "?"),
    ],
    align=True,
)
"""What happened to one arrival."""

SPARE_OFFERS = 3
"""After an arrival's offers come the skip, a proposal from outside and the expert's move."""


@inlined
def _reserve_change(
    promise: Promise,
    stream: Stream,
    ours: Account,
    theirs: Account,
    arrival: int,
    offers: np.ndarray,
    pick: int,
) -> float:
    return 0.0 if pick == SKIP else reserve_change(promise, stream, ours, theirs, arrival, offers[pick])


@inlined
def _enforce(
    promise: Promise,
    stream: Stream,
    ours: Account,
    theirs: Account,
    arrival: int,
    offers: np.ndarray,
    pick: int,
) -> int:
    """Keep a safe pick; otherwise copy the expert if that is legal, else skip. Updates the reserve."""
    change = _reserve_change(promise, stream, ours, theirs, arrival, offers, pick)
    spare = margin(promise, ours, theirs, 0.0 if pick == SKIP else offers[pick].gain, change)
    if promise.temperature > 0.0:
        # Logistic noise: the pick stands with chance sigmoid(spare / temperature).
        chance = uniform(ours.totals.seed, PER_SWITCH, ours.totals.step)
        spare += promise.temperature * math.log(chance / (1.0 - chance))
    if not spare >= 0.0:  # also if it is not a number
        copy = len(offers) - 1
        is_legal = offer_resource(offers[copy], stream, ours, arrival, promise.expert_choice[arrival])
        pick = copy if is_legal else SKIP
        change = _reserve_change(promise, stream, ours, theirs, arrival, offers, pick)
    ours.totals.reserve = max(0.0, ours.totals.reserve + change)
    return pick


@kernel
def advance(
    jobs: np.ndarray,
    most_arrivals: int,
    stream: Stream,
    ledger: Ledger,
    expert_ledger: Ledger,
    chooser: Chooser,
    outlook: Outlook,
    perceptron: Perceptron,
    promise: Promise,
    tape: Tape,
    offers: np.ndarray,
    rows: np.ndarray,
    log: np.ndarray,
) -> None:
    """Move each job on by at most `most_arrivals`. `offers` and `rows` are scratch; `log` may be empty."""
    outside_offer = len(offers) - 2
    for job_index in range(len(jobs)):
        job = jobs[job_index]
        ours = account_of(ledger, job.lane)
        theirs = account_of(expert_ledger, job.lane if promise.active else 0)
        if job.fresh:
            open_account(ours, stream, job.episode, job.seed)
            if promise.active:
                open_account(theirs, stream, job.episode, job.seed)
            open_outlook(outlook, stream, ours.totals)
            open_level(chooser, ours.totals)
            job.fresh = 0
        if job.behind:  # it has made all of its leader's choices
            job.next, job.value = jobs[job_index - job.behind].next, jobs[job_index - job.behind].value
            continue
        stop = min(job.stop, job.next + most_arrivals)
        for arrival in range(job.next, stop):
            move_clock(stream, ours, arrival)
            look_ahead(outlook, stream, ours.totals)
            if stream.returning:
                note_arrival(outlook, stream, ours.totals)
            if chooser.legal_only:
                note_level(chooser, stream, ours, arrival)
            count = job.offers = receive(offers, stream, ours, arrival, chooser.legal_only)
            if promise.active:
                move_expert(promise, stream, ours, theirs, arrival, offers[len(offers) - 1])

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
                        outlook,
                        promise,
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
                elif chooser.kind == RETURNING_PRICES:
                    rush = rush_now(chooser, outlook, stream, ours.totals)
                    for index in range(count):
                        offer = offers[index]
                        offer.price = holding_price(chooser, rush, stream, ours, offer)
                        offer.score = offer.gain - offer.price * offer.use
                else:
                    for index in range(count):
                        score_by_rule(chooser, stream.variant, ours, offers[index])
                if tape.mode == BEST:
                    random_ties = chooser.random_ties or chooser.kind == RANDOM_THRESHOLD
                    pick = best_offer(offers, count, ours.totals, random_ties)
                else:
                    sample(chooser, tape, ours, arrival, offers, count, rows, jobs, job_index)
                    part_ways(jobs, job_index, stream, ledger, arrival, offers)
                    pick = job.pick

            proposed = SKIP if pick == SKIP else offers[pick].resource
            if promise.active:
                pick = _enforce(promise, stream, ours, theirs, arrival, offers, pick)
            choice, gain, used_before = SKIP, 0.0, ours.totals.used
            if pick != SKIP:
                choice, gain = offers[pick].resource, offers[pick].gain
                accept(offers[pick], stream, ours, arrival)
                if chooser.kind == DUAL_DESCENT:
                    descend(chooser, ours, offers[pick])
            if len(tape.gains):
                tape.gains[job_index, ours.totals.step] = gain
            if len(log):
                entry = log[arrival]
                entry.choice, entry.gain, entry.used = choice, gain, ours.totals.used - used_before
                entry.overridden, entry.refused = choice != proposed, refused
                entry.outside = promise.active and is_outside(promise, stream, ours, arrival)
            ours.totals.step += 1
        job.next = stop
        job.value = ours.totals.value
