"""The fitted price rule's opinion of an offer, which an anchored network adds to its own score."""

from matchwright.compiled import Record, inlined
from matchwright.environments.ledger import Account
from matchwright.environments.stream import FREE_DISPOSAL, Stream
from matchwright.policies.engine.chooser import Chooser
from matchwright.policies.engine.outlook import Outlook, pace
from matchwright.policies.engine.return_prices import holding_price, rush_now


@inlined
def anchor_score(
    network: Chooser, outlook: Outlook, stream: Stream, account: Account, offer: Record
) -> float:
    totals = account.totals
    if stream.returning:
        price = holding_price(network, rush_now(network, outlook, stream, totals), stream, account, offer)
    else:
        price = network.prices[network.slot[totals.first_row + offer.resource]]
        price *= pace(totals, account.resources[offer.resource]) ** network.exponent
    surplus = offer.gain - price * totals.level * offer.use
    if stream.variant == FREE_DISPOSAL:  # the value displaced counts towards the price
        surplus = max(min(offer.gain, offer.worth - price * totals.level), 1e-6 * offer.gain)
    return network.anchor_weight * surplus / (network.unit * totals.level)
