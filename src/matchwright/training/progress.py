"""How far a trial has come. A step is one episode played."""

from collections.abc import Callable
from dataclasses import dataclass

Report = Callable[[int, dict[str, float]], bool]
"""Takes the step and the metrics, and says whether to stop."""


@dataclass
class Progress:
    step: int
    stop: int  # of this trial
    total: int  # of the whole run, over which the learning rate falls
    report: Report
    told_to_stop: bool = False

    def is_before(self, step: int) -> bool:
        return self.step < min(step, self.stop) and not self.told_to_stop

    def advance(self, steps: int, until: int, metrics: dict[str, float]) -> None:
        self.step = min(self.step + steps, until, self.stop)
        self.told_to_stop = self.report(self.step, metrics)
