"""The dispatch network's training loop: first it learns what vehicles are worth, then how to earn most."""

import numpy as np

from matchwright.learning.dispatch.learners import FleetCredit, VehicleCredit
from matchwright.learning.dispatch.trainer import DispatchTrainingSet
from matchwright.learning.models import RowNetwork
from matchwright.learning.progress import Progress
from matchwright.learning.state import TrainState
from matchwright.policies.dispatch.rehearsal import Rehearsal

_FLEETS, _VEHICLE_SHARES = (30, 100), (0.08, 1.0)
"""The share of a run that credits single vehicles, by the fleet's size.

The larger the fleet, the less its earnings say about any one decision.
"""


def train_dispatch(state: TrainState, training_set: DispatchTrainingSet, progress: Progress) -> None:
    days, network = training_set.episodes, state.network
    assert isinstance(network, RowNetwork)
    run = Rehearsal(state.policy(), days, training_set.trips, state.config.learner.variety)
    switch = round(progress.total * float(np.interp(days.resource_counts.mean(), _FLEETS, _VEHICLE_SHARES)))
    for credit, until in ((VehicleCredit, switch), (FleetCredit, progress.stop)):
        learner = credit(state.config, run, network)
        while progress.is_before(until):
            random = state.begin_batch(progress, learner.rate_factor)
            learner.learn(random, state.update)
            progress.advance(learner.batch, until, learner.metrics | state.metrics)
