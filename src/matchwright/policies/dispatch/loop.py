"""The one loop through which every dispatch policy decides, in training, backtest and serving."""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined, kernel, record_type
from matchwright.data.arrays import SKIP
from matchwright.policies.dispatch.fleet import Fleet, change_shifts, open_fleet
from matchwright.policies.dispatch.offers import accept, best_two, gather, write_offer
from matchwright.policies.dispatch.roads import Roads
from matchwright.policies.dispatch.scores import Scorer, best_offer, sample, score_offers
from matchwright.policies.dispatch.sightings import Sightings, note_onward, sight
from matchwright.policies.dispatch.worth import watch
from matchwright.policies.engine.tape import BEST, Tape

GREEDY, NEAREST, BY_WORTH = range(3)

JOB = record_type(
    whole="""
        first_row size seed fresh next stop entry
        start end offset change_at later_offset
        time step matches on_shift next_shift offers decisions diverged
    """,
    real="""
        value log_chance entropy
        stated_pace recent usual pace log_pace work busy_share value_sum unit
    """,
)
"""Play the requests from `next` up to `stop`, and log them from `entry` on.

If it is `fresh`, the job first takes `size` vehicles from `first_row` on. With those, it is all the state
of an episode. Its clock is a `wall_clock.CLOCK`, and `worth.watch` keeps the last line of fields.
"""

ENTRY = record_type(whole="choice runner_up refused place leaves pick_up ends", real="gain")
"""What happened to one request. The place and the times are those of the offer that was taken."""

_LARGEST_LOSS = 2.0
"""In typical gains. No offer that loses more is weighed."""


class Dispatcher(NamedTuple):
    kind: int
    random_ties: bool
    given: np.ndarray  # [A] choices to take instead of the policy's, unless it is empty


@inlined
def _choose_by_worth(
    scorer: Scorer, tape: Tape, sightings: Sightings, offers: np.ndarray,
    roads: Roads, fleet: Fleet, request: Record, job: Record,
) -> tuple[int, int]:  # fmt: skip
    """The vehicle to take and the best other one, either of which may be SKIP."""
    count = gather(offers, roads, fleet, request, -_LARGEST_LOSS * job.unit)
    if count == 0:
        return SKIP, SKIP
    job.offers += count
    offers[count].vehicle = SKIP
    score_offers(scorer, offers, count, fleet, request, job)
    if job.diverged:
        return SKIP, SKIP
    if tape.mode != BEST:
        return offers[sample(scorer, tape, offers, count, job)].vehicle, SKIP
    best = best_offer(offers, count, count)
    if offers[best].score <= 0.0:
        return SKIP, offers[best].vehicle
    runner_up = best_offer(offers, count, best)
    if len(sightings.onward):
        note_onward(sightings, offers[best], scorer.states[2 * best + 1].worth, offers[runner_up], fleet, job)
    return offers[best].vehicle, offers[runner_up].vehicle


@kernel
def advance(
    jobs: np.ndarray,
    requests: np.ndarray,
    vehicles: np.ndarray,
    roads: Roads,
    fleet: Fleet,
    dispatcher: Dispatcher,
    scorer: Scorer,
    tape: Tape,
    sightings: Sightings,
    offers: np.ndarray,
    log: np.ndarray,
) -> None:
    """Play the jobs one after another, all in `fleet`. `offers` is scratch."""
    for job_index in range(len(jobs)):
        job, taken = jobs[job_index], offers[len(offers) - 1]
        if job.fresh:
            open_fleet(fleet, vehicles, job)
            job.fresh = 0
        for arrival in range(job.next, job.stop):
            request, entry = requests[arrival], log[job.entry]
            if request.time >= job.next_shift:
                change_shifts(fleet, job, request.time)
            if dispatcher.kind == BY_WORTH:
                watch(scorer.table, job, request)
            job.time = request.time

            if len(dispatcher.given):
                wanted, entry.runner_up = dispatcher.given[arrival], SKIP
            elif dispatcher.kind == BY_WORTH:
                wanted, entry.runner_up = _choose_by_worth(
                    scorer, tape, sightings, offers, roads, fleet, request, job
                )
            else:
                wanted, entry.runner_up = best_two(
                    taken, roads, fleet, request, job, dispatcher.kind == NEAREST, dispatcher.random_ties
                )

            entry.choice, entry.gain, entry.refused = SKIP, 0.0, wanted != SKIP
            if 0 <= wanted < job.size and write_offer(taken, roads, fleet, request, wanted):
                accept(taken, fleet, request, job)
                entry.choice, entry.gain, entry.refused, entry.place = wanted, taken.gain, False, taken.place
                entry.leaves, entry.pick_up, entry.ends = taken.leaves, taken.pick_up, taken.ends
            if len(sightings.onward):
                sight(sightings, scorer.table, fleet, job, entry.choice)
            job.step += 1
            job.entry += 1
        job.next = job.stop
