"""The rule `returning-prices`: a price for a job's time, by time of day, units left and the recent rate.

../prices.py has its formula. It has no worst-case guarantee.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.data.arrays import Episodes, Floats, owners
from matchwright.data.measures import spread_sample
from matchwright.data.wall_clock import DAY, wall_times
from matchwright.policies.matching.rules.fitting import (
    Trials,
    climb,
    fitting_sample,
    with_level,
    with_scarcity,
)
from matchwright.policies.policy import Policy

_HOURS = 24
_PRIOR_ARRIVALS = 30.0  # the weight of a resource's whole day in each of its hours, and of all in each one
_MOST_FITTED_APART = 12  # resources
_SMALL_LOG = 50_000  # edges. On fewer, a long search earns no more on later days than a short one.


def fit(policy: Policy, train: Episodes, seed: int) -> Policy:
    """The rule with the prices, loads and exponents that earn most."""
    sample = spread_sample(train, 1_000_000)
    assert sample.duration is not None
    is_job = sample.value > 0
    if not is_job.any():
        return policy.with_settings(job_seconds=1.0, job_use=1.0)
    seconds, use = max(float(sample.duration[is_job].mean()), 1e-6), float(sample.use[is_job].mean()) or 1.0
    worth, load = _worth_of_a_job(sample, is_job, seconds, use), _load(sample, is_job, use)
    policy = policy.with_settings(job_seconds=seconds, job_use=use)
    trials = Trials(policy, fitting_sample(train, seed, 200_000))

    def arrays(shared: Floats, apart: Floats) -> dict[str, Any]:
        price, demand, loss, recent, length, fleet = shared
        return {
            "prices": worth * np.exp(price + apart[0]),
            "table": load * np.exp(demand + apart[1])[:, None],
            "powers": np.array([abs(loss), recent, max(length, 0.1), fleet]),
        }

    apart = np.zeros((2, len(worth)))
    shared = np.array([-0.2, 0.0, 1.0, 0.5, 1.0, 0.0])
    strides = [-0.3, 0.4, -0.3, 0.5, -0.15, 0.4]
    is_small = len(train.value) < _SMALL_LOG
    shared = climb(
        lambda point: trials.mean_value(**arrays(point, apart)), shared, strides, 40 if is_small else 90
    )
    if not is_small and len(worth) <= _MOST_FITTED_APART + 1:
        for slot in range(len(worth) - 1):

            def value(own: Floats, slot: int = slot) -> float:
                apart[:, slot] = own
                return trials.mean_value(**arrays(shared, apart))

            apart[:, slot] = climb(value, [0.0, 0.0], [-0.15, 0.4], 14)
        shared = climb(
            lambda point: trials.mean_value(**arrays(point, apart)), shared, np.divide(strides, 2), 60
        )
    fitted = arrays(shared, apart)
    greedy = fitted | {"prices": 0.0 * worth}
    policy = replace(policy, arrays=max(greedy, fitted, key=lambda tried: trials.mean_value(**tried)))
    return with_scarcity(with_level(policy, train), train, seed)


def _worth_of_a_job(sample: Episodes, is_job: np.ndarray, seconds: float, use: float) -> Floats:
    """[slots] what a unit of use earns in a usual job's time."""
    assert sample.duration is not None
    slot, slots = sample.resource[sample.edge_rows()][is_job], len(sample.resource_ids) + 1
    mean_worth = sample.value[is_job].mean()
    earned = np.bincount(slot, sample.value[is_job], slots) + _PRIOR_ARRIVALS * mean_worth
    held = np.bincount(slot, (sample.duration * sample.use)[is_job], slots) + _PRIOR_ARRIVALS * seconds * use
    return earned / held * seconds


def _load(sample: Episodes, is_job: np.ndarray, use: float) -> Floats:
    """[slots, hours] the seconds of work that an arrival brings, if it is shared evenly among its edges."""
    assert sample.duration is not None
    hour, slots = wall_times(sample) % DAY * _HOURS // DAY, len(sample.resource_ids) + 1
    arrival, episode = owners(sample.edge_start), owners(sample.arrival_start)
    work = is_job * sample.duration * sample.use / use / np.diff(sample.edge_start)[arrival]
    cells = sample.resource[sample.edge_rows()] * _HOURS + hour[arrival]
    brought = np.bincount(cells, work, slots * _HOURS).reshape(slots, _HOURS)

    by_episode = np.bincount(episode * _HOURS + hour, minlength=len(sample) * _HOURS).reshape(-1, _HOURS)
    met = np.zeros((slots, _HOURS))  # the arrivals that came while the resource was on the roster
    np.add.at(met, sample.resource, by_episode[owners(sample.resource_start)])
    overall = brought.sum() / max(met.sum(), 1.0)
    all_day = (brought.sum(axis=1) + _PRIOR_ARRIVALS * overall) / (met.sum(axis=1) + _PRIOR_ARRIVALS)
    return (brought + _PRIOR_ARRIVALS * all_day[:, None]) / (met + _PRIOR_ARRIVALS)
