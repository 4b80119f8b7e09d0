"""The travel table in the form that the loop reads."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from matchwright.compiled import record_type
from matchwright.data.arrays import SECOND, Floats, Offsets, offsets

NEVER = 2**59
"""The drive between places with no route. A few of these and a time still fit in 64 bits."""

APPROACH = record_type(whole="place drive", real="cost")
"""An empty drive from `place` to a request's origin."""


class Roads(NamedTuple):
    """Durations are microseconds."""

    max_wait: int
    drive: np.ndarray  # [P, P]
    cost: np.ndarray  # [P, P]
    approach_start: np.ndarray  # [P + 1] into `approaches`, by origin
    approaches: np.ndarray  # APPROACH: those within the longest wait, cheapest first, then shortest


def microseconds(seconds: ArrayLike) -> Offsets:
    """Whole numbers keep the backtest, the audit and live play in exact agreement."""
    return np.minimum(np.rint(np.asarray(seconds, np.float64) * SECOND), NEVER).astype(np.int64)


def make_roads(duration: Floats, cost: Floats | None, max_wait: float) -> Roads:
    drive, longest = np.ascontiguousarray(microseconds(duration)), min(int(microseconds(max_wait)), NEVER - 1)
    cost = np.zeros(drive.shape) if cost is None else np.array(cost, np.float64, order="C")
    place, origin = np.nonzero(drive <= longest)
    order = np.lexsort((place != origin, drive[place, origin], cost[place, origin], origin))
    place, origin = place[order], origin[order]
    approaches = np.zeros(len(place), APPROACH)
    approaches["place"] = place
    approaches["drive"] = drive[place, origin]
    approaches["cost"] = cost[place, origin]
    return Roads(longest, drive, cost, offsets(np.bincount(origin, minlength=len(drive))), approaches)
