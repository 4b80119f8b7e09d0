"""The one loop through which every dispatch policy decides, in training, backtest and serving."""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import kernel, record_type
from matchwright.episodes.arrays import SKIP
from matchwright.policies.dispatch.fleet import Fleet, change_shifts, open_fleet
from matchwright.policies.dispatch.offers import accept, best_by_rule, write_offer
from matchwright.policies.dispatch.roads import Roads

REPLAY, GREEDY, NEAREST = range(3)

JOB = record_type(
    whole="first_row size start end seed fresh next stop step matches on_shift next_shift diverged",
    real="value",
)
"""Play the requests from `next` up to `stop`. If `fresh`, first take `size` vehicles from `first_row` on.

With the vehicles, this is all the state of an episode.
"""

ENTRY = record_type(whole="choice refused place leaves pick_up ends", real="gain")
"""What happened to one request. The place and the times are those of the offer that was taken."""


class Dispatcher(NamedTuple):
    kind: int
    random_ties: bool
    given: np.ndarray  # [A] the choices to replay


@kernel
def advance(
    jobs: np.ndarray,
    requests: np.ndarray,
    vehicles: np.ndarray,
    roads: Roads,
    fleet: Fleet,
    dispatcher: Dispatcher,
    offers: np.ndarray,
    log: np.ndarray,
) -> None:
    """Play the jobs one after another, all in `fleet`. `offers` is scratch."""
    for job_index in range(len(jobs)):
        job = jobs[job_index]
        if job.fresh:
            open_fleet(fleet, vehicles, job)
            job.fresh = 0
        for arrival in range(job.next, job.stop):
            request, entry, offer = requests[arrival], log[arrival], offers[0]
            if request.time >= job.next_shift:
                change_shifts(fleet, job, request.time)
            if dispatcher.kind == REPLAY:
                wanted = dispatcher.given[arrival]
            else:
                by_wait = dispatcher.kind == NEAREST
                wanted = best_by_rule(offer, roads, fleet, request, job, by_wait, dispatcher.random_ties)
            entry.choice, entry.gain, entry.refused = SKIP, 0.0, wanted != SKIP
            if 0 <= wanted < job.size and write_offer(offer, roads, fleet, request, wanted):
                accept(offer, fleet, request, job)
                entry.choice, entry.gain, entry.refused, entry.place = wanted, offer.gain, False, offer.place
                entry.leaves, entry.pick_up, entry.ends = offer.leaves, offer.pick_up, offer.ends
            job.step += 1
        job.next = job.stop
