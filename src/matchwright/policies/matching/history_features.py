"""What the networks of Alomrani, Moravej and Khalil (2022) see. Values are in units of the training mean."""

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.environments.matching.state import State

OFFER_FEATURES = ("gain", "use_share", "share_left", "capacity_share")
RESOURCE_HISTORY = ("mean_worth", "worth_variance", "degree")
EPISODE_HISTORY = (
    "progress", "value", "mean_gain", "gain_variance", "least_gain", "greatest_gain", "skipped", "used",
)  # fmt: skip
_GAIN, _USE_SHARE, _SHARE_LEFT, _CAPACITY_SHARE = range(len(OFFER_FEATURES))
_MEAN_WORTH, _WORTH_VARIANCE, _DEGREE = range(len(RESOURCE_HISTORY))
_PROGRESS, _VALUE, _MEAN_GAIN, _GAIN_VARIANCE, _LEAST_GAIN, _GREATEST_GAIN, _SKIPPED, _USED = range(
    len(EPISODE_HISTORY)
)

INVARIANT_FEATURES = (*OFFER_FEATURES, "arrival_mean_gain", "is_skip")
_ARRIVAL_MEAN_GAIN, _IS_SKIP, _RESOURCE_HISTORY = range(len(OFFER_FEATURES), len(INVARIANT_FEATURES) + 1)
_EPISODE_HISTORY = _RESOURCE_HISTORY + len(RESOURCE_HISTORY)
_TINY = 1e-300


@inlined
def write_offer_features(row: np.ndarray, totals: Record, resource: Record, gain: float, use: float) -> None:
    row[_GAIN] = gain
    row[_USE_SHARE] = min(use / (resource.capacity + _TINY), 1.0)
    row[_SHARE_LEFT] = resource.left / (resource.capacity + _TINY)
    row[_CAPACITY_SHARE] = resource.capacity * totals.size / (totals.capacity + _TINY)


@inlined
def write_resource_history(row: np.ndarray, at: int, totals: Record, resource: Record, unit: float) -> None:
    seen = max(resource.seen, 1.0)
    mean = resource.worth_sum / (seen * unit)
    row[at + _MEAN_WORTH] = mean
    row[at + _WORTH_VARIANCE] = resource.worth_squares / (seen * unit * unit) - mean * mean
    row[at + _DEGREE] = resource.seen / (totals.step + 1.0)


@inlined
def write_episode_history(row: np.ndarray, at: int, totals: Record, unit: float) -> None:
    matches = max(totals.matches, 1)
    mean = (totals.value - totals.gain_excess) / (matches * unit)
    used = totals.used / (totals.capacity + _TINY)
    row[at + _PROGRESS] = totals.progress
    row[at + _VALUE] = mean * used
    row[at + _MEAN_GAIN] = mean
    row[at + _GAIN_VARIANCE] = totals.gain_squares / (matches * unit * unit) - mean * mean
    row[at + _LEAST_GAIN] = totals.gain_min / unit
    row[at + _GREATEST_GAIN] = totals.gain_max / unit
    row[at + _SKIPPED] = (totals.step - totals.matches) / max(totals.step, 1)
    row[at + _USED] = used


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
        row[_ARRIVAL_MEAN_GAIN] = mean_gain
        row[_IS_SKIP] = index == count
        if history:
            write_episode_history(row, _EPISODE_HISTORY, totals, unit)
        if index < count:
            offer = offers[index]
            resource = state.resources[offer.resource]
            write_offer_features(
                row, totals, resource, min(offer.gain, totals.worth_ceiling) / unit, offer.use
            )
            if history:
                write_resource_history(row, _RESOURCE_HISTORY, totals, resource, unit)
