"""Show a controller the next arrival before the loop decides it."""

import numpy as np

from matchwright.compiled import kernel
from matchwright.environments.ledger import Ledger, account_of
from matchwright.environments.moves import OFFER, edge_worth, fits, move_clock, write_offer
from matchwright.environments.stream import Stream
from matchwright.policies.engine.anchor import anchor_score
from matchwright.policies.engine.chooser import Chooser
from matchwright.policies.engine.outlook import Outlook, look_ahead
from matchwright.policies.simulation import Simulation


def preview(simulation: Simulation, jobs: np.ndarray) -> np.ndarray:
    """[jobs, resources] OFFER. `edge` is -1 where there is none, and `gain` 0 where it is not legal.

    `score` is the anchor's, if the policy has one.
    It also moves the ledger's clock and forecast on to that arrival.
    """
    offers = np.zeros((len(jobs), simulation.width), OFFER)
    offers["edge"] = -1
    _write_offers(jobs, simulation.stream, simulation.outlook, simulation.ledger, simulation.chooser, offers)
    return offers


@kernel
def _write_offers(
    jobs: np.ndarray, stream: Stream, outlook: Outlook, ledger: Ledger, chooser: Chooser, offers: np.ndarray
) -> None:
    for index in range(len(jobs)):
        arrival = jobs[index].next
        if arrival >= jobs[index].stop:
            continue
        account = account_of(ledger, jobs[index].lane)
        move_clock(stream, account, arrival)
        look_ahead(outlook, stream, account.totals)
        for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
            position = stream.edge_resource[edge]
            offer, worth = offers[index, position], edge_worth(stream, account, arrival, edge)
            if fits(stream, account, edge):
                write_offer(offer, stream, account, arrival, edge, worth)
                if chooser.anchor_weight > 0.0:
                    offer.score = anchor_score(chooser, outlook, stream, account, offer)
            elif not chooser.legal_only:
                offer.resource, offer.edge, offer.worth, offer.use = position, edge, worth, stream.use[edge]
