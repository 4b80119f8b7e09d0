"""What the trainer and an environment's training loop know of each other. Nothing here needs torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from matchwright.data.arrays import Episodes, Floats
from matchwright.policies.policy import Policy
from matchwright.training.settings import NetworkSettings

if TYPE_CHECKING:
    from matchwright.training.state import TrainState


class DivergedError(ArithmeticError):
    """The network gave a score or a gradient that is not a number."""


Report = Callable[[int, dict[str, float]], bool]
"""Takes the step and the metrics, and says whether to stop."""


@dataclass
class Progress:
    """How far a trial has come. A step is one episode played."""

    step: int
    stop: int  # of this trial
    total: int  # of the whole run, over which the learning rate falls
    report: Report
    told_to_stop: bool = False

    def is_before(self, step: int) -> bool:
        """Whether to go on training, in a phase that ends at `step`."""
        return self.step < min(step, self.stop) and not self.told_to_stop

    def advance(self, steps: int, until: int, metrics: dict[str, float]) -> None:
        """Count a batch of `steps` in a phase that lasts `until` a step, and report its `metrics`."""
        self.step = min(self.step + steps, until, self.stop)
        self.told_to_stop = self.report(self.step, metrics)


class Template(Protocol):
    """All of a network policy but its weights, fitted once on the training data."""

    ids_return: bool  # ids come back often enough to learn a vector for each

    def policy(self, network: NetworkSettings, weights: Mapping[str, np.ndarray]) -> Policy:
        """The whole policy, for a `network` with these `weights`."""


class TrainingSet(Protocol):
    """The episodes that a network trains on, and how it trains on them."""

    @property
    def template(self) -> Template:
        """Fitted on the same training data."""

    def steps_for(self, network: NetworkSettings, seconds: float) -> int:
        """About how many episodes one core trains in these `seconds`. A formula, so that runs repeat."""

    def validation(
        self, episodes: Episodes, optimum: Floats, network: NetworkSettings
    ) -> tuple[Episodes, Floats]:
        """As many `episodes` as are quick to score, each with its `optimum`. They may come several times."""

    def train(self, state: TrainState, progress: Progress) -> None:
        """Update the network of the `state` until `progress` reaches the end of the trial."""
