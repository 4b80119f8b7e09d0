"""The best online policy for a small fixed roster and independent arrivals, by dynamic programming.

A state is the capacity left of every resource, as the digits of one number. The arrivals' distribution is
the training data's. Where arrivals are not independent and alike, other policies can beat it.
"""

from dataclasses import replace

import numpy as np

from matchwright.compiled import kernel
from matchwright.data.arrays import UNTOLD, Episodes, owners
from matchwright.data.measures import expected_counts, spread_sample
from matchwright.errors import InputError
from matchwright.policies.matching.rules.fitting import with_level
from matchwright.policies.policy import Policy
from matchwright.problems import Problem

_MOST_CELLS = 300_000  # states x arrivals
_MOST_WORK = 3e9  # cells x edges of the distinct arrivals


def _shared_capacities(episodes: Episodes) -> np.ndarray | None:
    if not episodes.has_fixed_roster:
        return None
    capacities = np.floor(episodes.capacity).reshape(len(episodes), -1)
    return capacities[0] if np.all(capacities == capacities[0]) else None


def objection(problem: Problem, episodes: Episodes | None) -> str | None:
    """What the rule needs and does not have, if anything."""
    if problem != Problem() or (episodes is not None and np.any(episodes.use != 1)):
        return "plain matching in which every use is 1"
    if episodes is None:
        return None
    capacities = _shared_capacities(episodes)
    if capacities is None:
        return "the same resources and capacities in every episode"
    longest = expected_counts(episodes).max()
    if np.log1p(capacities).sum() + np.log(max(longest, 1)) > np.log(_MOST_CELLS):
        return (
            f"at most {_MOST_CELLS:,} states x arrivals (12 single slots for 60 arrivals), not "
            f"{len(capacities)} resources with {capacities.sum():,.0f} slots for {longest:,}"
        )
    return None


def is_ceiling(train: Episodes) -> bool:
    """Whether arrivals look independent and alike, so that no policy should beat this one.

    If they are, a resource's value varies between episodes, and between parts of them, only by chance.
    """
    if UNTOLD in train.forecast and (train.has_clock or np.ptp(train.arrival_counts)):
        return False  # its table is for a known horizon
    sample = spread_sample(train, 100_000)
    size, count = int(sample.resource_start[1]), int(sample.arrival_start[-1])
    if count == 0:
        return True
    sums = np.bincount(sample.edge_resource, sample.value, size)
    variance = ((sample.value**2).sum() - (sums**2).sum() / count) / count
    episode = owners(sample.arrival_start)
    for part in (episode, sample.steps() * 5 // sample.arrival_counts[episode]):
        arrivals = np.bincount(part)
        cells = part[owners(sample.edge_start)] * size + sample.edge_resource
        totals = np.bincount(cells, sample.value, len(arrivals) * size).reshape(len(arrivals), size)
        surprise = ((totals - np.outer(arrivals, sums / count)) ** 2).sum(axis=1) / np.maximum(arrivals, 1)
        freedom = max(len(arrivals) - 1, 1)
        if (
            surprise.sum()
            > (1.2 * freedom + 6 * np.sqrt(freedom)) * variance + 1e-9 * (sums**2).sum() / count
        ):
            return False
    return True


def fit(policy: Policy, train: Episodes, _seed: int) -> Policy:
    """The rule with its table of values."""
    capacities = _shared_capacities(train)
    assert capacities is not None
    sizes = capacities.astype(np.int64) + 1
    table = np.zeros((max(int(expected_counts(train).max()), 1), int(sizes.prod())))
    sample = spread_sample(train, 1_000_000)
    arrivals, chances = _distinct_arrivals(sample, int(_MOST_WORK / table.size))
    strides = np.concatenate(([1], np.cumprod(sizes)[:-1]))
    prices = np.empty((len(sizes), table.shape[1]), np.float32)
    scale = float(np.abs(sample.value).max(initial=0.0)) or 1.0  # keeps float32 in range
    values, states = (sample.value / scale).astype(np.float32), np.arange(table.shape[1])
    edges = sample.edge_start, sample.edge_resource, values
    is_free = states // strides[:, None] % sizes[:, None] > 0
    for to_come in range(1, len(table)):
        later = table[to_come - 1]
        prices[:] = np.where(is_free, later - later[states - strides[:, None]], np.inf)
        table[to_come] = later
        _add_surplus(table[to_come], prices, prices.min(axis=1), arrivals, chances, *edges)
    fitted = policy.with_settings(roster=train.roster(0), capacities=capacities.tolist())
    fitted = with_level(replace(fitted, arrays={"table": table * scale}), train)
    # It is the yardstick, so it asks for more evidence than other rules before it leaves its table.
    return fitted.with_settings(edge_spread=2 * fitted.settings["edge_spread"])


def check_roster(policy: Policy, episodes: Episodes) -> None:
    """Refuse episodes that the table was not made for."""
    capacities = _shared_capacities(episodes)
    roster, slots = policy.settings["roster"], policy.settings["capacities"]
    if (
        capacities is None
        or episodes.roster(0) != roster
        or capacities.tolist() != slots
        or np.any(episodes.use != 1)
    ):
        raise InputError(
            "rule: 'best-online' plays only the roster that it was fitted on, "
            f"{dict(zip(roster, slots, strict=True))}, in that order and with every use 1. "
            "Fit it on episodes like these, or choose paced-prices."
        )


def _distinct_arrivals(sample: Episodes, most_edges: int) -> tuple[np.ndarray, np.ndarray]:
    """An arrival of each distinct set of edges with its chance; a sample if there are too many."""
    count = int(sample.arrival_start[-1])
    salts = np.random.default_rng(0).uniform(1, 2, (2, int(sample.resource_start[1])))[
        :, sample.edge_resource
    ]
    signatures = np.bincount(owners(sample.edge_start), salts[0] + salts[1] * sample.value, count)
    _, arrivals, repeats = np.unique(signatures, return_index=True, return_counts=True)
    if np.diff(sample.edge_start)[arrivals].sum() > most_edges:
        arrivals = np.sort(
            np.random.default_rng(0).permutation(count)[: count * most_edges // len(sample.value) + 1]
        )
        repeats = np.ones(len(arrivals), np.int64)
    return arrivals, repeats / max(repeats.sum(), 1)


@kernel(allocates=True)
def _add_surplus(
    expected: np.ndarray,
    prices: np.ndarray,
    lowest_prices: np.ndarray,
    arrivals: np.ndarray,
    chances: np.ndarray,
    edge_start: np.ndarray,
    edge_resource: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add to each state the expected best of value less price, or 0. Most edges beat no price at all."""
    surplus = np.zeros(len(expected), np.float32)
    for index in range(len(arrivals)):
        has_gain = False
        for edge in range(edge_start[arrivals[index]], edge_start[arrivals[index] + 1]):
            value, resource = values[edge], edge_resource[edge]
            if value > lowest_prices[resource]:
                has_gain = True
                for state in range(len(surplus)):
                    surplus[state] = max(surplus[state], value - prices[resource, state])
        if has_gain:
            chance = chances[index]
            for state in range(len(surplus)):
                expected[state] += chance * surplus[state]
                surplus[state] = 0.0
