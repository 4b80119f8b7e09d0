"""One dispatch network in training: first it learns what vehicles are worth, then how to earn the most."""

from collections.abc import Callable

import numpy as np

from matchwright.learning.dispatch.learners import FleetCredit, VehicleCredit
from matchwright.learning.dispatch.trainer import DispatchCourse
from matchwright.learning.member import Member
from matchwright.learning.models import RowNetwork, weights_of
from matchwright.policies.dispatch.rehearsal import Rehearsal

_FLEETS, _VEHICLE_SHARES = (30, 100), (0.08, 1.0)
"""The share of a run that credits single vehicles, by the fleet's size.

The larger the fleet, the less its earnings say about any one decision.
"""


class DispatchMember(Member):
    _course: DispatchCourse

    def train(
        self, start: int, stop: int, total: int, report: Callable[[int, dict[str, float]], bool]
    ) -> int:
        config, days, network = self._config, self._course.episodes, self.network
        assert isinstance(network, RowNetwork)
        policy = self._blueprint.policy(config.policy, weights_of(network))
        run = Rehearsal(policy, days, self._course.trips, config.learner.variety)
        switch = round(total * float(np.interp(days.resource_counts.mean(), _FLEETS, _VEHICLE_SHARES)))
        step, told_to_stop = start, False
        for credit, until in ((VehicleCredit, min(switch, stop)), (FleetCredit, stop)):
            if step < until and not told_to_stop:
                learner = credit(config, run, network, self._parameters)
                step, told_to_stop = self._learn(learner, step, until, total, report, learner.rate_factor)
        return step
