"""The dispatch network's training loop: first it learns what vehicles are worth, then how to earn most."""

import numpy as np

from matchwright.data.arrays import Episodes
from matchwright.policies.dispatch.rehearsal import Rehearsal
from matchwright.training.dispatch.learners import FleetCredit, VehicleCredit
from matchwright.training.dispatch.trainer import DispatchTrainingSet
from matchwright.training.models import RowNetwork
from matchwright.training.progress import Progress
from matchwright.training.state import TrainState


def vehicle_share(days: Episodes) -> float:
    """The share of a run that credits single vehicles.

    The larger the fleet, the less its earnings say about any one decision. And crediting the fleet takes
    several plays of a whole day for each update, of which very long days would allow too few.
    """
    by_fleet = np.interp(days.resource_counts.mean(), (30, 100, 1000), (0.08, 0.3, 1.0))
    by_length = np.interp(days.arrival_counts.mean(), (10_000, 50_000), (0.0, 1.0))
    return float(max(by_fleet, by_length))


def train_dispatch(state: TrainState, training_set: DispatchTrainingSet, progress: Progress) -> None:
    days, network = training_set.episodes, state.network
    assert isinstance(network, RowNetwork)
    run = Rehearsal(state.policy(), days, training_set.trips, state.config.learner.variety)
    switch = round(progress.total * vehicle_share(days))
    for credit, until in ((VehicleCredit, switch), (FleetCredit, progress.stop)):
        learner = credit(state.config, run, network)
        while progress.is_before(until):
            random = state.begin_batch(progress, learner.rate_factor)
            learner.learn(random, state.update)
            progress.advance(learner.batch, until, learner.metrics | state.metrics)
