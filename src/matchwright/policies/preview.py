"""Show a pilot the next arrival before the loop decides it."""

import numpy as np

from matchwright.compiled import kernel
from matchwright.policies.run import Run
from matchwright.simulator.ledger import Ledger, account_of
from matchwright.simulator.moves import OFFER, edge_worth, fits, write_offer
from matchwright.simulator.stream import Stream


def preview(run: Run, jobs: np.ndarray) -> np.ndarray:
    """[jobs, resources] OFFER. `edge` is -1 where there is none, and `gain` 0 where it is not legal."""
    offers = np.zeros((len(jobs), run.width), OFFER)
    offers["edge"] = -1
    _write_offers(jobs, run.stream, run.ledger, offers)
    return offers


@kernel
def _write_offers(jobs: np.ndarray, stream: Stream, ledger: Ledger, offers: np.ndarray) -> None:
    for index in range(len(jobs)):
        arrival = jobs[index].next
        if arrival < jobs[index].stop:
            account = account_of(ledger, jobs[index].lane)
            for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
                position = stream.edge_resource[edge]
                offer, worth = offers[index, position], edge_worth(stream, account, arrival, edge)
                offer.resource, offer.edge, offer.worth, offer.use = position, edge, worth, stream.use[edge]
                if fits(stream, account.resources[position], stream.use[edge]):
                    write_offer(offer, stream, account, arrival, edge, worth)
