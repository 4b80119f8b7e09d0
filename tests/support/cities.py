"""A small city, and every dispatch policy fitted to it."""

from dataclasses import replace
from functools import cache

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.data.wall_clock import DAY
from matchwright.policies.dispatch.packing import feature_names
from matchwright.policies.dispatch.rules import RULE_BOOK
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.training.dispatch.training_set import DispatchTemplate
from matchwright.training.settings import NetworkSettings

DISPATCH = Problem("dispatch", max_wait=300.0)
MOVING = replace(DISPATCH, moves=True, move_every=240.0)
POLICIES = (*RULE_BOOK.rivals(DISPATCH, None), "price")
MOVERS = (*(name for name in RULE_BOOK.rules if name not in POLICIES), "moving price")
VEHICLES = 8


@cache
def mornings(count, stream):
    options = {"places": 6, "opens": 7, "hours": 2}
    settings = GeneratorSettings(name="city", resources=VEHICLES, arrivals=120, options=options)
    return generate(settings, DISPATCH, count, 0, stream)


def is_weekend(time):
    return (time // DAY + 3) % 7 >= 5


def with_shifts(days):
    """The first vehicle begins late, and the second stops early."""
    begins, ends = np.full((len(days), VEHICLES), EARLIEST), np.full((len(days), VEHICLES), LATEST)
    begins[:, 0] = ends[:, 1] = (days.start + days.end) // 2
    return replace(days, shift_start=begins.ravel(), shift_end=ends.ravel())


@cache
def fitted(name):
    """The networks have random weights."""
    problem = MOVING if name in MOVERS else DISPATCH
    if name.endswith("price"):
        return random_network(problem, mornings(20, "train"))
    return fit_rule(name, problem, mornings(20, "train"))


def random_network(problem, train):
    template, settings = DispatchTemplate(train, problem, 0), NetworkSettings(hidden=8, layers=1)
    shapes = {
        "embedding": (len(train.place_ids), 8),
        "layers.0.weight": (8, len(feature_names(template.policy(settings, {})))),
        "layers.0.bias": (8,),
        "head.weight": (1, 8),
        "head.bias": (1,),
    }
    random = np.random.default_rng(0)
    weights = {key: random.normal(0, 0.3, shape).astype(np.float32) for key, shape in shapes.items()}
    return template.policy(settings, weights)
