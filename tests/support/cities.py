"""A small city, and every dispatch policy fitted to it."""

from dataclasses import replace
from functools import cache

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.policies.dispatch.rules import RULE_BOOK
from matchwright.policies.dispatch.value_function import FEATURES
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem

DISPATCH = Problem("dispatch", max_wait=300.0)
MOVING = replace(DISPATCH, moves=True, move_every=240.0)
POLICIES = (*RULE_BOOK.rivals(DISPATCH, None), "price")
MOVERS = tuple(name for name in RULE_BOOK.rules if name not in POLICIES)
VEHICLES = 8


@cache
def mornings(count, stream):
    options = {"places": 6, "opens": 7, "hours": 2}
    settings = GeneratorSettings(name="city", resources=VEHICLES, arrivals=120, options=options)
    return generate(settings, DISPATCH, count, 0, stream)


def with_shifts(days):
    """The first vehicle begins late, and the second stops early."""
    begins, ends = np.full((len(days), VEHICLES), EARLIEST), np.full((len(days), VEHICLES), LATEST)
    begins[:, 0] = ends[:, 1] = (days.start + days.end) // 2
    return replace(days, shift_start=begins.ravel(), shift_end=ends.ravel())


@cache
def fitted(name):
    """The network has random weights."""
    if name != "price":
        return fit_rule(name, MOVING if name in MOVERS else DISPATCH, mornings(20, "train"))
    shapes = {
        "embedding": (6, 8),
        "layers.0.weight": (8, len(FEATURES)),
        "layers.0.bias": (8,),
        "head.weight": (1, 8),
        "head.bias": (1,),
    }
    random = np.random.default_rng(0)
    weights = {key: random.normal(0, 0.3, shape).astype(np.float32) for key, shape in shapes.items()}
    network = replace(fitted("supply"), name=name, is_rule=False, arrays=weights)
    return network.with_settings(hidden=8, layers=1)
