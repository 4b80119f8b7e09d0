"""The rule `lookahead`'s worths, by place and time from now. `planning.py` finds them."""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import inlined
from matchwright.data.arrays import EARLIEST
from matchwright.policies.dispatch.worth import fall

SPANS, SPANS_A_JOB = 12, 2
"""A plan has straight lines between SPANS + 1 knots."""


class Plan(NamedTuple):
    share: float  # of a vehicle's worth that is the plan's. The rest is the table's.
    span: float  # microseconds between knots
    start: np.ndarray  # [1] the time of the first knot
    worth: np.ndarray  # [P, SPANS + 1]


def make_plan(share: float, job_time: float, places: int) -> Plan:
    return Plan(share, job_time / SPANS_A_JOB, np.array([EARLIEST]), np.zeros((places, SPANS + 1)))


@inlined
def worth_at(worth: np.ndarray, place: int, spans: float, fading: float) -> float:
    """Past the last knot, only the discount changes a worth."""
    if spans >= SPANS:
        return worth[place, SPANS] * fall((spans - SPANS) * fading / SPANS_A_JOB)
    knot = int(spans)
    return worth[place, knot] + (spans - knot) * (worth[place, knot + 1] - worth[place, knot])
