"""Exploring starts. A good policy seldom reaches the last arrivals with much capacity left, so it never
learns what to do there, and its worst episodes are those where it does."""

import numpy as np
from torch import nn

from matchwright.data.arrays import Flags
from matchwright.policies.engine.chooser import PROPOSAL
from matchwright.policies.engine.tape import NO_TAPE
from matchwright.policies.simulation import Simulation
from matchwright.problems import Trait
from matchwright.training.models import RowNetwork
from matchwright.training.settings import LearnerSettings
from matchwright.training.training_set import TrainingSet

_LONGEST_WITH_DETOURS = 300
"""Arrivals. The ending of a longer episode is too small a part of its value."""


def detour_share(settings: LearnerSettings, network: nn.Module, training_set: TrainingSet) -> float:
    is_short = training_set.arrivals_each <= _LONGEST_WITH_DETOURS
    has_ending = is_short and training_set.problem.has(Trait.CAPACITY_ONLY_FALLS)
    can_detour = has_ending and settings.baseline == "shared" and isinstance(network, RowNetwork)
    return settings.detours if can_detour else 0.0


def take_detours(
    simulation: Simulation, jobs: np.ndarray, rollouts: int, share: float, random: np.random.Generator
) -> Flags:
    """Play some episodes for a while and then skip until late, alike in all their rollouts. Returns which."""
    if share == 0:
        return np.zeros(len(jobs), np.bool_)
    draws = random.random((3, len(jobs) // rollouts)).repeat(rollouts, axis=1)
    is_detour, first, stop = draws[0] < share, jobs["next"].copy(), jobs["stop"].copy()
    resume = is_detour * np.maximum((stop - first) * (1 - draws[1] ** 2) - 1, 0).astype(np.int64)
    chooser, tape = simulation.chooser, simulation.tape
    simulation.tape, jobs["stop"] = NO_TAPE, first + (resume * draws[2]).astype(np.int64)
    simulation.advance(jobs)
    simulation.chooser, jobs["stop"] = chooser._replace(kind=PROPOSAL), first + resume
    simulation.advance(jobs)
    simulation.chooser, simulation.tape, jobs["stop"] = chooser, tape, stop
    return is_detour
