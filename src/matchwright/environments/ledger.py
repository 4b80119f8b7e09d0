"""The state of episodes under way. A policy may read all of it but `busy`, which knows when jobs will end."""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, expanded, inlined, record_type
from matchwright.data.arrays import NONE
from matchwright.environments.stream import COVERAGE, FREE_DISPOSAL, POOLED, Stream
from matchwright.problems import VARIANTS

RESOURCE = record_type(
    whole="group kept_count priced_at busy_count",
    real="""
        capacity left left_error group_best kept_average price
        seen worth_sum worth_squares worth_max use_sum claim_sum
    """
    + " ".join(name for variant in VARIANTS for name in variant.state),
)
"""One resource in one episode.

`left_error` is what rounding took from `left`. `group_best` stands on a group's first resource. `price`
and `priced_at` are the policy's to write. `seen` counts the resource's edges so far, and the sums run over
them: an edge's *worth* is what it would earn in a fresh episode, and its *claim* is one over the number of
its arrival's edges. The variants add their own state.
"""

_BLANK_RESOURCE = np.zeros(1, RESOURCE)

TOTALS = record_type(
    whole="episode first_row size seed step matches now busy_count forecast usual",
    real="""
        value capacity used seen worth_sum use_sum gain_squares gain_min gain_max gain_excess reserve
        to_come share_to_come progress recent_seen recent_expected recent_at
        worth_ceiling level level_count level_sum level_least level_most
    """,
)
"""One episode. `step` counts the arrivals decided, and `now` is the time of the latest.

The history counts a worth or a gain only up to `worth_ceiling`; `gain_excess` is the gain that it left out.
`reserve` is the guard's to write. The policy writes `forecast`, `usual` and the second line of reals
(engine/outlook.py), and the third (engine/level.py).
"""

BUSY = record_type(whole="until step resource", real="use due")
"""A job under way: the match of the arrival `step`, whose use comes back at the time `until`.

`due` is its end by the estimate that a policy may see, in seconds after the episode's start.
"""


class Ledger(NamedTuple):
    """Room for L episodes side by side, one in each lane."""

    totals: np.ndarray  # [L] TOTALS
    resources: np.ndarray  # [L, resources] RESOURCE
    covered: np.ndarray  # [L, interests] in coverage: whether each has been earned
    kept: np.ndarray  # [L, resources, room] best first, under free disposal
    busy: np.ndarray  # [L, room] BUSY, with returns


class Account(NamedTuple):
    """One lane of a ledger."""

    totals: Record
    resources: np.ndarray
    covered: np.ndarray
    kept: np.ndarray
    busy: np.ndarray


def make_ledger(stream: Stream, lanes: int, most_arrivals: int) -> Ledger:
    resources = int(np.diff(stream.resource_start).max(initial=0))
    covered = len(stream.interest) if stream.variant == COVERAGE else 0
    room = int(min(stream.capacity.max(initial=0), most_arrivals)) if stream.variant == FREE_DISPOSAL else 0
    return Ledger(
        totals=np.zeros(lanes, TOTALS),
        resources=np.zeros((lanes, resources), RESOURCE),
        covered=np.zeros((lanes, covered), np.bool_),
        kept=np.zeros((lanes, resources, room)),
        busy=np.zeros((lanes, most_arrivals if stream.returning else 0), BUSY),
    )


@expanded
def account_of(ledger: Ledger, lane: int) -> Account:
    return Account(
        ledger.totals[lane],
        ledger.resources[lane],
        ledger.covered[lane],
        ledger.kept[lane],
        ledger.busy[lane],
    )


@inlined
def open_account(account: Account, stream: Stream, episode: int, seed: int) -> None:
    """Start an episode with full capacities."""
    totals = account.totals
    totals.episode, totals.seed = episode, seed
    totals.first_row = stream.resource_start[episode]
    totals.size = stream.resource_start[episode + 1] - totals.first_row
    totals.now = stream.clocks[episode].start if len(stream.clocks) else 0
    totals.step = totals.matches = totals.busy_count = 0
    totals.value = totals.capacity = totals.used = totals.reserve = 0.0
    totals.seen = totals.worth_sum = totals.use_sum = 0.0
    totals.gain_squares = totals.gain_min = totals.gain_max = totals.gain_excess = 0.0
    totals.worth_ceiling = np.inf
    for position in range(totals.size):
        account.resources[position] = _BLANK_RESOURCE[0]
        resource = account.resources[position]
        row = totals.first_row + position
        resource.capacity = resource.left = stream.capacity[row]
        resource.group = stream.group[row] if stream.variant == POOLED else NONE
        totals.capacity += resource.capacity
    for interest in range(len(account.covered)):
        account.covered[interest] = False


@inlined
def copy_lane(ledger: Ledger, source: int, target: int) -> None:
    ledger.totals[target] = ledger.totals[source]
    for position in range(ledger.totals[source].size):
        ledger.resources[target, position] = ledger.resources[source, position]
        for rank in range(ledger.kept.shape[2]):
            ledger.kept[target, position, rank] = ledger.kept[source, position, rank]
    for interest in range(ledger.covered.shape[1]):
        ledger.covered[target, interest] = ledger.covered[source, interest]
    for job in range(ledger.totals[source].busy_count):
        ledger.busy[target, job] = ledger.busy[source, job]
