"""A dynamic programme for each resource, over the time and the capacity that are left.

This is the decomposition of Talluri and van Ryzin (2004, section 3.4.4). In one resource's programme an
option counts less the LP prices of its other resources, and less what the arrival could earn without this
one. The rule takes the option whose value exceeds by most what its resources' programmes would lose. The
arrivals of the training data stand in for their probabilities, each at its place in its episode.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchwright.compiled import kernel
from matchwright.data.arrays import Episodes, Floats, Offsets, owners
from matchwright.data.measures import spread_sample
from matchwright.data.resample import resampled
from matchwright.policies.matching.rules.fitting import Trials, fitting_sample, with_level
from matchwright.policies.matching.rules.prices import dual_candidates, with_subsidies
from matchwright.policies.policy import Policy

_MOST_EDGES, _FEWEST_EPISODES = 1_000_000, 100
_MOST_PERIODS, _MOST_LEVELS, _MOST_CELLS = 200, 256, 1_000_000
_PRICE_SCALES = (1.0, 0.8, 0.6, 1.15)


class _Requests(NamedTuple):
    """What each arrival asks of each resource, from the end of the episode to its start."""

    step: Offsets  # of a usual episode
    slot: Offsets
    net: Floats  # what it is worth to that resource
    use: Floats


def fit(policy: Policy, train: Episodes, seed: int) -> Policy:
    """The rule with its programmes, solved under the multiple of the LP prices that earns most."""
    sample = resampled(spread_sample(train, _MOST_EDGES), _FEWEST_EPISODES, _MOST_EDGES // 4, seed)
    duals, slots = dual_candidates(train, policy.problem)[-1], len(train.resource_ids) + 1
    steps = max(1, -(-int(sample.arrival_start[-1]) // len(sample)))
    periods = min(steps, _MOST_PERIODS, max(8, _MOST_CELLS // (32 * slots)))
    sizes, levels = _levels(sample, int(np.clip(_MOST_CELLS // (slots * periods), 8, _MOST_LEVELS)))
    # A period is priced by what comes after its middle arrival.
    after = ((np.arange(periods) + 0.5) * steps / periods).astype(np.int64) + 1

    def solved(scale: float) -> Floats:
        table, requests = np.zeros((slots, periods, levels)), _requests(sample, scale * duals)
        _solve(requests, 1 / len(sample), sizes, after, table, np.zeros((2, slots, levels)))
        table[-1] = table[:-1].mean(axis=0)  # for a resource that training never saw
        return table.reshape(-1, levels)

    arrays = {"prices": duals.clip(min=0.0), "level_sizes": sizes, "table": solved(1.0)}
    policy = with_subsidies(replace(policy, arrays=arrays), train, seed)
    trials = Trials(policy, fitting_sample(train, seed, _MOST_EDGES))
    tables = (arrays["table"] if scale == 1 else solved(scale) for scale in _PRICE_SCALES)
    best = max(tables, key=lambda table: trials.mean_value(table=table))
    return with_level(replace(policy, arrays={**policy.arrays, "table": best}), train)


def _levels(sample: Episodes, most: int) -> tuple[Floats, int]:
    """[slots] the capacity between two levels, and how many there are. They reach to twice the capacity."""
    slots, rows = len(sample.resource_ids), sample.edge_rows()
    wanted = np.bincount(rows, sample.use, len(sample.capacity))  # more than this is as good as no limit
    reach, least_use = np.zeros(slots), np.full(slots, np.inf)
    np.maximum.at(reach, sample.resource, 2 * np.minimum(sample.capacity, wanted))
    np.minimum.at(least_use, sample.resource[rows], np.where(sample.use > 0, sample.use, np.inf))
    sizes = np.maximum(np.where(np.isinf(least_use), 1.0, least_use), reach / (most - 1))
    return np.append(sizes, sizes.mean()), int(np.clip(np.ceil((reach / sizes).max()) + 1, 2, most))


def _requests(sample: Episodes, prices: Floats) -> _Requests:
    """Of an arrival's options that take a resource, only the best at these prices counts."""
    starts, arrival = sample.option_start(), owners(sample.edge_start)
    slot, option = sample.resource[sample.edge_rows()].astype(np.int64), owners(starts)
    surplus = sample.value[starts[:-1]] - np.bincount(option, prices[slot] * sample.use, len(starts) - 1)
    first_option = np.searchsorted(starts, sample.edge_start)
    ranked = np.lexsort((-surplus, arrival[starts[:-1]]))
    place = np.argsort(ranked)[option]  # [M] in `ranked`

    rows = np.lexsort((place, slot, arrival))
    is_best = np.diff(arrival[rows] * len(prices) + slot[rows], prepend=-1) != 0
    pair, best = np.cumsum(is_best) - 1, rows[is_best]
    # The best option without the resource is the first that is missing among those with it.
    is_leading = (
        place[rows] - first_option[arrival[rows]] == np.arange(len(rows)) - np.flatnonzero(is_best)[pair]
    )
    without = first_option[arrival[best]] + np.bincount(pair, is_leading, len(best)).astype(np.int64)
    otherwise = np.append(surplus[ranked], 0.0)[without].clip(min=0.0)
    otherwise[without >= first_option[arrival[best] + 1]] = 0.0
    net = surplus[option[best]] + prices[slot[best]].clip(min=0.0) * sample.use[best] - otherwise

    phase = (sample.steps() + 0.5) / np.repeat(sample.arrival_counts, sample.arrival_counts)
    step = (np.argsort(np.argsort(phase, kind="stable")) // len(sample))[arrival[best]]
    order = np.argsort(-step, kind="stable")
    order = order[net[order] > 0]
    return _Requests(step[order], slot[best][order], net[order], sample.use[best][order])


@kernel
def _solve(
    requests: _Requests, chance: float, sizes: Floats, after: Offsets, table: Floats, work: Floats
) -> None:
    """Go back through the steps. Each has one arrival, which is any of the training data's with `chance`."""
    values, gains, index = work[0], work[1], 0
    for period in range(len(after) - 1, -1, -1):
        while index < len(requests.step) and requests.step[index] >= after[period]:
            first = index
            while index < len(requests.step) and requests.step[index] == requests.step[first]:
                slot, drop = requests.slot[index], requests.use[index] / sizes[requests.slot[index]]
                whole = int(np.ceil(drop - 1e-9))
                for level in range(max(whole, 1), values.shape[1] if whole else 0):
                    below = values[slot, level - whole]
                    below += (whole - drop) * (values[slot, level - whole + 1] - below)
                    gains[slot, level] += max(requests.net[index] - values[slot, level] + below, 0.0)
                index += 1
            for slot in range(len(values)):
                for level in range(values.shape[1]):
                    values[slot, level] += chance * gains[slot, level]
                    gains[slot, level] = 0.0
        for slot in range(len(values)):
            for level in range(values.shape[1]):
                table[slot, period, level] = values[slot, level]
