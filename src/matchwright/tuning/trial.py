"""All that a trainer sees of the tuner."""

import functools
import reprlib
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, Protocol, SupportsFloat

from matchwright.tuning.configs import Config, merged
from matchwright.tuning.errors import StopTrial, TuningError
from matchwright.tuning.records import read_checkpoint

Metrics = Mapping[str, SupportsFloat]
POINTS_IN_A_CURVE = 20
"""For each trial, unless `report_interval` is set."""


def as_numbers(metrics: Metrics) -> dict[str, float]:
    """`metrics` as plain numbers."""
    numbers = {}
    for name, value in metrics.items():
        try:
            numbers[str(name)] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise TuningError(
                f"metrics: {name!r} is {reprlib.repr(value)}. Report one number for it, or leave it out."
            ) from None
    return numbers


class Trial(Protocol):
    """Train `checkpoint` (a new model if None) under `config` from step `start` to step `stop`."""

    name: str
    config: Config
    seed: int
    evaluation_seed: int  # the same for a whole generation, so that its members are scored alike
    start: int
    stop: int
    total: int  # the step at which the whole run ends
    data: Path  # only in a project around your own trainer: the folder of prepared data

    @property
    def checkpoint_file(self) -> Path | None:
        """What to go on from. Other trials share the file, so only read it."""

    @property
    def checkpoint(self) -> bytes | None:
        """The content of that file."""

    @property
    def new_checkpoint_file(self) -> Path:
        """Where to save. `report_evaluation` takes the file from there without a copy."""

    def override(self, defaults: Mapping[str, Any]) -> Config:
        """A copy of the nested `defaults` with this trial's config laid over it."""

    def report_progress(self, step: int, metrics: Metrics) -> bool:
        """Offer `metrics` at `step` as a point of the training curves. True means stop."""

    def report_evaluation(
        self,
        step: int,
        metrics: Metrics,
        checkpoint: bytes | Path | None = None,
        scores: Iterable[float] | None = None,
    ) -> bool:
        """Report the objective and the state that earned it. True means stop.

        Args:
            step: How far the training has come.
            metrics: Numbers by name, the objective among them.
            checkpoint: A file or bytes, in any format. The last call with a checkpoint counts.
            scores: The objective on each evaluation example, which lets members be compared in pairs.
        """

    def should_stop(self) -> bool:
        """Whether to stop now. Cheap, and never throttled."""

    def done(self, reason: str = "") -> NoReturn:
        """End the trial as completed, with its last evaluation."""

    def infeasible(self, reason: str) -> NoReturn:
        """End the trial and blame its config."""


Trainer = Callable[[Trial], object]


class NullTrial:
    """A trial with no tuner behind it. `run` calls a trainer, and leaves what it last reported here.

    Args:
        config: The trainer's settings.
        steps: How long it trains, from step 0.
        seed: The trial's seed.
        checkpoint: What it goes on from.
    """

    data: Path  # set it for a trainer that reads trial.data

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        steps: int,
        seed: int = 0,
        checkpoint: bytes | None = None,
    ) -> None:
        self.name = "untuned"
        self.config = merged({}, config or {})
        self.seed, self.evaluation_seed = seed, seed + 1
        self.start, self.stop, self.total = 0, steps, steps
        self.checkpoint = checkpoint
        self.metrics: dict[str, float] = {}
        self.ending, self.reason = "completed", ""

    @property
    def checkpoint_file(self) -> Path | None:
        if self.checkpoint is None:
            return None
        (file := Path(self._scratch.name, "start")).write_bytes(self.checkpoint)
        return file

    @property
    def new_checkpoint_file(self) -> Path:
        return Path(self._scratch.name, "new")

    @functools.cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="matchwright-")

    def run(self, trainer: Trainer) -> "NullTrial":
        """Call `trainer` with this trial, and return the trial."""
        try:
            trainer(self)
        except StopTrial as signal:
            self.reason = str(signal)
        return self

    def override(self, defaults: Mapping[str, Any]) -> Config:
        return merged(defaults, self.config)

    def report_progress(self, step: int, metrics: Metrics) -> bool:
        return False

    def report_evaluation(
        self,
        step: int,
        metrics: Metrics,
        checkpoint: bytes | Path | None = None,
        scores: Iterable[float] | None = None,
    ) -> bool:
        self.metrics = as_numbers(metrics)
        if checkpoint is not None:
            self.checkpoint = read_checkpoint(checkpoint)
        return False

    def should_stop(self) -> bool:
        return False

    def done(self, reason: str = "") -> NoReturn:
        raise StopTrial(reason)

    def infeasible(self, reason: str) -> NoReturn:
        self.ending = "infeasible"
        raise StopTrial(reason)
