"""What the networks see, as rows of features.

Those of the price network have no unit. The networks of Alomrani, Moravej and Khalil (2022) see values in
units of the training mean.
"""

import math

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import SECOND
from matchwright.data.wall_clock import WEEK
from matchwright.environments.matching.state import State, Stream
from matchwright.environments.matching.step import edge_worth, fits, row_count, shortfall
from matchwright.policies.matching.chooser import Chooser, columns
from matchwright.policies.matching.forecast_state import ForecastState, pace, recent_rate
from matchwright.policies.matching.prices import (
    behind_pace,
    busyness,
    contract_cost,
    holding_price,
    per_use,
    rush_now,
    seconds_held,
    usual_rate,
)
from matchwright.policies.matching.reserve import PackedGuard, margin, reserve_change

# The price network's
PRICE = columns(
    "share_to_come", "closing", "arrivals_per_resource", "crowding", "ending",
    "all_share_left", "episode_rate", "offers",
    "gain", "displaced", "bite", "share_left", "pace", "anchor",
    "demand", "sole_demand", "evidence", "seen_against_rivals", "mean_worth", "best_worth",
)  # fmt: skip
CONTRACT = columns("rows", "surplus", "relief", "short", "behind", "busy", after=PRICE)
GUARD = columns("safe", "margin", "skip_safe", "skip_margin", "is_experts", "behind", after=PRICE)

RETURN = columns(
    "progress", "rate", "trend", "recent_rate", "all_busy", "offers",
    "gain", "length", "gain_rate", "cut_short", "anchor", "margin",
    "last_unit", "share_left", "load", "next_return",
)  # fmt: skip
JOBS = columns(
    "first_return", "first_overlap", "own_overlap", "all_overlap", "recent_length", "recent_gain_rate",
    after=RETURN,
)  # fmt: skip
"""What the rule ignores of other jobs. A job's overlap is the share of the offered one that it outlasts: a
last unit costs little if another comes back soon. And on a day of quick jobs, a resource's time is dearer."""

# The other networks'
MATCH = columns("gain", "use_share", "share_left", "capacity_share")
ARRIVAL = columns("arrival_mean_gain", "is_skip", after=MATCH)
RESOURCE_HISTORY = columns("mean_worth", "worth_variance", "degree")
EPISODE_HISTORY = columns(
    "progress", "value", "mean_gain", "gain_variance", "least_gain", "greatest_gain", "skipped", "used",
)  # fmt: skip

_MOST_JOBS_READ = 64  # among more, a resource's mean stands for each, so that a decision costs no more
_RECENT_JOBS = 30.0
_LEAST_RATE_TOLERANCE = 1.25
_AMPLE_MARGIN = 10.0  # what a network that was trained with a guard is shown when it plays without one
_TINY = 1e-300


@inlined
def balance(one: float, other: float) -> float:
    """Compare two amounts on -1 to 1: a bounded, cheap stand-in for the logarithm of their ratio."""
    return (one - other) / (one + other + _TINY)


@inlined
def working_rate(network: Chooser, totals: Record) -> float:
    """The worth of a unit of use: as in training, unless the episode is plainly in other units."""
    if network.legal_only:
        return network.rate * totals.level
    # Policies of format version 1 judge that by the plain mean of all edges.
    if totals.worth_sum <= 0.0 or totals.use_sum <= 0.0:
        return network.rate
    own = totals.worth_sum / totals.use_sum
    tolerance = _LEAST_RATE_TOLERANCE + network.rate_spread / math.sqrt(totals.seen)
    # A few small values are no evidence, since their mean can be any fraction of the usual one.
    if own > network.rate * tolerance or (totals.seen >= 3.0 and own * tolerance < network.rate):
        return own
    return network.rate


@inlined
def typical_use(totals: Record) -> float:
    return totals.use_sum / totals.seen if totals.use_sum > 0.0 else 1.0


@inlined
def write_price_rows(
    rows: np.ndarray, network: Chooser, state: State, offers: np.ndarray, count: int, rate: float
) -> None:
    """Describe each offer, and set the line `price + slope x output` on which the network moves its price."""
    totals = state.totals
    to_come, mean_use = totals.to_come, typical_use(totals)
    per_gain, per_size = 1.0 / (rate * mean_use), 1.0 / totals.size
    mean_worth, mean_seen = totals.worth_sum / totals.seen, totals.seen * per_size
    slots_left = max(totals.capacity - totals.used, 0.0) / mean_use
    # A resource's own history is thin at first, so it is blended with one edge of the average resource's.
    prior_steps = (totals.step + 1.0) / mean_seen
    ahead = (to_come - 1.0) / (totals.step + 1.0 + prior_steps)
    prior_claim = prior_steps * per_size
    # Capacity is worth nothing after the last arrival, and training sees too few endings to learn that well.
    fading_rate = rate * (1.0 - 1.0 / (to_come * to_come))
    rivals_seen = 0.0
    for index in range(count):
        rivals_seen += state.resources[offers[index].resource].seen
    rivals_seen /= count
    last_pace = pace_factor = 1.0

    for index in range(count):
        offer, row = offers[index], rows[index]
        resource = state.resources[offer.resource]
        per_edge = 1.0 / (resource.seen + 1.0)
        use_ahead = (resource.use_sum + mean_use) * per_edge * ahead
        own_pace = pace(totals, resource)
        anchor = network.prices[network.slot[totals.first_row + offer.resource]] / network.rate
        if own_pace != last_pace:  # a power is slow, and untouched resources often share their pace
            last_pace, pace_factor = own_pace, own_pace**network.exponent
        anchor *= pace_factor
        offer.price, offer.slope = fading_rate * anchor, fading_rate * (0.5 * anchor + 0.25)

        row[PRICE.share_to_come] = 2.0 * totals.share_to_come - 1.0
        row[PRICE.closing] = balance(2.0 * (to_come - 1.0), totals.size)
        row[PRICE.arrivals_per_resource] = balance(to_come, 3.0 * slots_left)
        row[PRICE.crowding] = min(2.0 * slots_left / to_come, 4.0)
        row[PRICE.ending] = 4.0 / (to_come + 1.0)
        row[PRICE.all_share_left] = 1.0 - 2.0 * totals.used / (totals.capacity + _TINY)
        row[PRICE.episode_rate] = min(mean_worth * per_gain, 4.0) - 1.0
        row[PRICE.offers] = 2.0 / count - 1.0
        row[PRICE.gain] = min(offer.gain * per_gain, 5.0) - 1.0
        row[PRICE.displaced] = min((offer.worth - offer.gain) * per_gain, 5.0)
        row[PRICE.bite] = balance(offer.use, resource.left)
        row[PRICE.share_left] = resource.left / (resource.capacity + _TINY) - 1.0
        row[PRICE.pace] = 2.0 * balance(own_pace, 1.0)
        row[PRICE.anchor] = min(anchor, 5.0) - 1.0
        row[PRICE.demand] = 2.0 * balance(use_ahead * (resource.seen + 1.0), 3.0 * resource.left)
        row[PRICE.sole_demand] = 2.0 * balance(
            use_ahead * (resource.claim_sum + prior_claim), 2.0 * resource.left
        )
        row[PRICE.evidence] = 1.0 - 4.0 * per_edge
        row[PRICE.seen_against_rivals] = 4.0 * balance(resource.seen, rivals_seen)
        row[PRICE.mean_worth] = 2.0 * (
            min((resource.worth_sum + mean_worth) * per_edge * per_gain, 5.0) - 1.0
        )
        row[PRICE.best_worth] = min(resource.worth_max * per_gain, 6.0) - 1.5


@inlined
def write_contract_rows(
    rows: np.ndarray,
    network: Chooser,
    stream: Stream,
    state: State,
    offers: np.ndarray,
    count: int,
    rate: float,
    per_gain: float,
) -> None:
    """After `write_price_rows`: start each price from the rule's cost, and add the CONTRACT columns."""
    for index in range(count):
        offer, row = offers[index], rows[index]
        cost = contract_cost(network, state.totals.level, stream, state, offer)
        offer.price = per_use(cost, offer)
        offer.slope = 0.5 * min(abs(offer.price), 5.0 * rate) + 0.25 * rate
        row[PRICE.anchor] = min(max(offer.price / rate, -3.0), 5.0) - 1.0
        row[CONTRACT.rows] = 1.0 - 2.0 / row_count(stream, offer.edge)
        row[CONTRACT.surplus] = min(max((offer.gain - cost) * per_gain, -3.0), 3.0)
        row[CONTRACT.relief] = min(offer.relief * per_gain, 5.0)
        row[CONTRACT.short] = row[CONTRACT.behind] = 0.0
        if offer.relief > 0.0:
            minimum = stream.minimum[state.totals.first_row + offer.resource]
            row[CONTRACT.short] = shortfall(stream, state, offer.resource) / max(minimum, 1e-300)
            row[CONTRACT.behind] = 4.0 * balance(behind_pace(stream, state, offer.resource), 1.0)
        row[CONTRACT.busy] = 4.0 * balance(busyness(network, state.totals), 1.0)


@inlined
def note_job(network: Chooser, stream: Stream, state: State, arrival: int) -> None:
    """Count an arrival's legal edges into the fading means of the jobs' lengths and gains a second."""
    totals, edges = state.totals, 0
    length = worth = usual_worth = 0.0
    for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
        gain = edge_worth(stream, state, arrival, edge)
        if gain > 0.0 and fits(stream, state, edge):
            jobs = stream.duration[edge] / network.job_seconds
            edges += 1
            length += jobs
            worth += gain
            usual_worth += jobs * stream.use[edge] * network.rate * totals.level
    if edges:
        totals.recent_length += (balance(length, edges) - totals.recent_length) / _RECENT_JOBS
        totals.recent_gain_rate += (balance(worth, usual_worth) - totals.recent_gain_rate) / _RECENT_JOBS


@inlined
def _write_job_features(
    row: np.ndarray, network: Chooser, state: State, offer: Record, elapsed: float, held: float, wait: float
) -> None:
    """Of a job it reads only `due`, the estimate. `wait` is the mean time left of the resource's jobs."""
    totals, resource = state.totals, state.resources[offer.resource]
    per_held, used = 1.0 / max(held, 1e-6), max(resource.capacity - resource.left, 0.0)
    first, own = wait, min(wait, held) * used
    everyones = min(network.job_seconds, held) * max(totals.used, 0.0)
    if totals.busy_count <= _MOST_JOBS_READ:
        own = everyones = 0.0
        for index in range(totals.busy_count):
            job = state.busy[index]
            left = max(job.due - elapsed, 0.0)
            overlap = min(left, held) * job.use
            everyones += overlap
            if job.resource == offer.resource:
                first, own = min(first, left), own + overlap
    row[JOBS.all_overlap] = 4.0 * everyones * per_held / (totals.capacity + _TINY) - 1.0
    row[JOBS.recent_length] = 12.0 * totals.recent_length + 1.0  # most jobs are shorter than the mean
    row[JOBS.recent_gain_rate] = 16.0 * totals.recent_gain_rate - 0.5
    row[JOBS.first_return] = row[JOBS.first_overlap] = row[JOBS.own_overlap] = 0.0
    if resource.busy_count:
        row[JOBS.first_return] = 2.0 * balance(first, 0.5 * network.job_seconds)
        row[JOBS.first_overlap] = 2.0 * min(first, held) * per_held - 1.0
        row[JOBS.own_overlap] = 2.0 * min(own * per_held / (used + _TINY), 1.0) - 1.0


@inlined
def write_return_rows(
    rows: np.ndarray,
    network: Chooser,
    forecast_state: ForecastState,
    stream: Stream,
    state: State,
    offers: np.ndarray,
    count: int,
    rate: float,
) -> None:
    """Describe each offer, and set the line `price + slope x output` on which the network moves its price."""
    totals, clock = state.totals, stream.clocks[state.totals.episode]
    rush, per_gain = rush_now(network, forecast_state, stream, totals), 1.0 / (rate * typical_use(totals))
    mean_rate = forecast_state.week[len(forecast_state.week) - 1] * SECOND / WEEK
    later_rate = usual_rate(forecast_state, clock, totals.now, 4.0 * network.job_seconds)
    elapsed = (totals.now - clock.start) / SECOND
    for index in range(count):
        offer, row = offers[index], rows[index]
        resource = state.resources[offer.resource]
        anchor = holding_price(network, rush, stream, state, offer) * totals.level
        length = seconds_held(stream, totals, offer) / network.job_seconds
        offer.price, offer.slope = anchor, 0.5 * anchor + 0.125 * rate * length
        load = network.table[network.slot[totals.first_row + offer.resource], rush.hour] * rush.load_factor
        wait = max(resource.due_sum / resource.busy_count - elapsed, 0.0) if resource.busy_count else 0.0

        row[RETURN.progress] = 2.0 * totals.progress - 1.0
        row[RETURN.rate] = 2.0 * balance(rush.rate, mean_rate)
        row[RETURN.trend] = 4.0 * balance(later_rate, rush.rate)
        row[RETURN.recent_rate] = 8.0 * balance(recent_rate(totals), 1.0)
        row[RETURN.all_busy] = 4.0 * rush.busy_share - 2.0
        row[RETURN.offers] = 2.0 / count - 1.0
        row[RETURN.gain] = min(offer.gain * per_gain, 5.0) - 1.0
        row[RETURN.length] = 2.0 * balance(length, 1.0)
        row[RETURN.gain_rate] = 4.0 * balance(offer.gain * per_gain, length)
        row[RETURN.cut_short] = balance(stream.duration[offer.edge], length * network.job_seconds)
        row[RETURN.anchor] = min(anchor / rate, 4.0) - 0.5
        row[RETURN.margin] = 2.0 * balance(offer.gain, anchor * offer.use)
        row[RETURN.last_unit] = 2.0 * offer.use / (resource.left + _TINY) - 1.0
        row[RETURN.share_left] = 2.0 * resource.left / (resource.capacity + _TINY) - 1.0
        row[RETURN.load] = 2.0 * balance(load * network.job_use, resource.capacity)
        row[RETURN.next_return] = 2.0 * balance(wait, network.job_seconds) if resource.busy_count else 0.0
        if network.sees_jobs:
            _write_job_features(row, network, state, offer, elapsed, length * network.job_seconds, wait)


@inlined
def write_guard_features(
    row: np.ndarray,
    guard: PackedGuard,
    stream: Stream,
    ours: State,
    theirs: State,
    arrival: int,
    offer: Record,
    per_gain: float,
) -> None:
    """The margins are in typical gains, and `behind` in typical uses."""
    spare, skip_spare, is_experts, behind = _AMPLE_MARGIN, _AMPLE_MARGIN, False, 0.0
    if guard.active:
        change = reserve_change(guard, stream, ours, theirs, arrival, offer)
        spare = margin(guard, ours, theirs, offer.gain, change) * per_gain
        skip_spare = margin(guard, ours, theirs, 0.0, 0.0) * per_gain
        is_experts = guard.expert_choice[arrival] == offer.resource
        behind = theirs.resources[offer.resource].left - ours.resources[offer.resource].left
        behind /= typical_use(ours.totals)
    row[GUARD.safe] = 1.0 if spare >= 0.0 else -1.0
    row[GUARD.margin] = 2.0 * spare / (1.0 + abs(spare))
    row[GUARD.skip_safe] = 1.0 if skip_spare >= 0.0 else -1.0
    row[GUARD.skip_margin] = 2.0 * skip_spare / (1.0 + abs(skip_spare))
    row[GUARD.is_experts] = 1.0 if is_experts else 0.0
    row[GUARD.behind] = 2.0 * behind / (1.0 + abs(behind))


@inlined
def write_roster_features(
    rows: np.ndarray, first: int, network: Chooser, state: State, offers: np.ndarray, count: int
) -> None:
    """The share used of each known resource, since a price depends on which substitutes remain.

    One that is not on the roster counts as used up. An unknown resource is told nothing.
    """
    known, first_row = len(network.prices) - 1, state.totals.first_row
    shared = rows[count]
    for slot in range(known):
        shared[first + slot] = 1.0
    for position in range(state.totals.size):
        slot, resource = network.slot[first_row + position], state.resources[position]
        if slot < known:
            shared[first + slot] = 1.0 - resource.left / (resource.capacity + _TINY)
    for index in range(count):
        is_known = network.slot[first_row + offers[index].resource] < known
        for column in range(first, first + known):
            rows[index, column] = shared[column] if is_known else 0.0


@inlined
def write_extras(
    row: np.ndarray, first: int, network: Chooser, roster_row: int, arrival: int, edge: int
) -> None:
    """Append the user's own features of the resource, the arrival and the edge."""
    for extras, index in (
        (network.resource_extras, roster_row),
        (network.arrival_extras, arrival),
        (network.edge_extras, edge),
    ):
        for column in range(extras.shape[1]):
            row[first + column] = extras[index, column]
        first += extras.shape[1]


@inlined
def write_offer_features(row: np.ndarray, totals: Record, resource: Record, gain: float, use: float) -> None:
    row[MATCH.gain] = gain
    row[MATCH.use_share] = min(use / (resource.capacity + _TINY), 1.0)
    row[MATCH.share_left] = resource.left / (resource.capacity + _TINY)
    row[MATCH.capacity_share] = resource.capacity * totals.size / (totals.capacity + _TINY)


@inlined
def write_resource_history(row: np.ndarray, at: int, totals: Record, resource: Record, unit: float) -> None:
    seen = max(resource.seen, 1.0)
    mean = resource.worth_sum / (seen * unit)
    row[at + RESOURCE_HISTORY.mean_worth] = mean
    row[at + RESOURCE_HISTORY.worth_variance] = resource.worth_squares / (seen * unit * unit) - mean * mean
    row[at + RESOURCE_HISTORY.degree] = resource.seen / (totals.step + 1.0)


@inlined
def write_episode_history(row: np.ndarray, at: int, totals: Record, unit: float) -> None:
    matches = max(totals.matches, 1)
    mean = (totals.value - totals.gain_excess) / (matches * unit)
    used = totals.used / (totals.capacity + _TINY)
    row[at + EPISODE_HISTORY.progress] = totals.progress
    row[at + EPISODE_HISTORY.value] = mean * used
    row[at + EPISODE_HISTORY.mean_gain] = mean
    row[at + EPISODE_HISTORY.gain_variance] = totals.gain_squares / (matches * unit * unit) - mean * mean
    row[at + EPISODE_HISTORY.least_gain] = totals.gain_min / unit
    row[at + EPISODE_HISTORY.greatest_gain] = totals.gain_max / unit
    row[at + EPISODE_HISTORY.skipped] = (totals.step - totals.matches) / max(totals.step, 1)
    row[at + EPISODE_HISTORY.used] = used


@inlined
def write_invariant_rows(
    rows: np.ndarray, state: State, offers: np.ndarray, count: int, unit: float, history: bool
) -> None:
    """A row for each offer, and after them one for skipping."""
    totals, mean_gain = state.totals, 0.0
    for index in range(count):
        mean_gain += min(offers[index].gain, totals.worth_ceiling) / (unit * count)
    for index in range(count + 1):
        row = rows[index]
        for column in range(len(row)):
            row[column] = 0.0
        row[ARRIVAL.arrival_mean_gain] = mean_gain
        row[ARRIVAL.is_skip] = index == count
        if history:
            write_episode_history(row, len(MATCH) + len(ARRIVAL) + len(RESOURCE_HISTORY), totals, unit)
        if index < count:
            offer = offers[index]
            resource = state.resources[offer.resource]
            write_offer_features(
                row, totals, resource, min(offer.gain, totals.worth_ceiling) / unit, offer.use
            )
            if history:
                write_resource_history(row, len(MATCH) + len(ARRIVAL), totals, resource, unit)
