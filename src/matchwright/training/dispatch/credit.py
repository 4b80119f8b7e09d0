"""What the fleet earned from each decision onward, against other plays of the same day."""

import math

import numpy as np

from matchwright.compiled import kernel
from matchwright.data.arrays import Floats


@kernel
def fleet_advantage(
    advantage: Floats, days: np.ndarray, requests: np.ndarray, log: np.ndarray, plays: int, fading: float
) -> None:
    """Fill `advantage` for each entry of `log`. A gain counts for exp(-fading x the microseconds until it).

    `days` has the first of each day's jobs, as it was before it was played.
    """
    for index in range(len(days)):
        day = days[index]
        length = day.stop - day.next
        for step in range(length - 1, -1, -1):
            is_last, request = step == length - 1, day.next + step
            gap = 0 if is_last else requests[request + 1].time - requests[request].time
            kept, total = math.exp(-fading * gap), 0.0
            for play in range(plays):
                total += log[day.entry + play * length + step].gain
            for play in range(plays):
                entry = day.entry + play * length + step
                others = (total - log[entry].gain) / (plays - 1)
                later = 0.0 if is_last else kept * advantage[entry + 1]
                advantage[entry] = log[entry].gain - others + later
