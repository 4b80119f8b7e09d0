"""A trial: all that a trainer sees of the tuner, and how one is run and turned into a result."""

import errno
import functools
import math
import os
import random
import re
import reprlib
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, Self, SupportsFloat

import numpy as np

from matchwright.errors import suggest
from matchwright.tuning.checkpoints import Checkpoint, get_random_state, set_random_state, weights_only
from matchwright.tuning.configs import Config, flatten, merged, plain, with_tuples
from matchwright.tuning.errors import StopTrial, TuningError
from matchwright.tuning.journal import Ending, Point, TrialEntry, TrialPlan
from matchwright.tuning.settings import TuneSettings

Metrics = Mapping[str, SupportsFloat]
Trainer = Callable[["Trial"], object]
Observer = Callable[[TrialPlan], AbstractContextManager[Callable[[str, Point], None]]]
"""Entered on the worker, around a trial. What it yields hears each point of "progress" and "evaluations"."""

POINTS_IN_A_CURVE = 20  # for each trial, unless `report_interval` is set
# As torch reports it on the CPU and on a GPU, and as cuBLAS, cuDNN and their kin do.
_OUT_OF_MEMORY = re.compile("out of memory|DefaultCPUAllocator|_ALLOC(ATION)?_FAILED")


class Trial(ABC):
    """Train `checkpoint` under `config` from step `start` to step `stop`.

    Attributes:
        checkpoint: The bytes to go on from. With None, begin a new model.
        seed: Its own. The global random generators are already seeded with it.
        evaluation_seed: The same for a whole generation, so that its members are scored alike.
        total: The step at which the whole run ends.
        data: Only in a project around your own trainer: the folder of prepared data.
    """

    name: str
    config: Config
    checkpoint: bytes | None
    seed: int
    evaluation_seed: int
    start: int
    stop: int
    total: int
    data: Path
    _verdict: tuple[Ending, str] | None = None

    @property
    def checkpoint_file(self) -> Path | None:
        """`checkpoint` as a file. Other trials share it, so only read it."""
        if self.checkpoint is None:
            return None
        (file := self.new_checkpoint_file.with_name("start")).write_bytes(self.checkpoint)
        return file

    @property
    @abstractmethod
    def new_checkpoint_file(self) -> Path:
        """Where to save. `report_evaluation` takes the file from there without a copy."""

    def override(self, defaults: Mapping[str, Any]) -> Config:
        """A copy of the nested `defaults` with this trial's config laid over it."""
        return merged(defaults, self.config)

    def report_progress(self, step: int, metrics: Metrics) -> bool:
        """Offer `metrics` at `step` as a point of the training curves. True means stop."""
        return False

    @abstractmethod
    def report_evaluation(
        self,
        step: int,
        metrics: Metrics,
        checkpoint: Checkpoint | None = None,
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
        return False

    def done(self, reason: str = "") -> NoReturn:
        """End the trial as completed, with its last evaluation."""
        self._verdict = self._verdict or ("completed", str(reason))
        raise StopTrial(reason)

    def infeasible(self, reason: str) -> NoReturn:
        """End the trial and blame its config."""
        self._verdict = ("infeasible", str(reason))
        raise StopTrial(reason)


class NullTrial(Trial):
    """A trial with no tuner behind it. `run` calls a trainer, and leaves what it last reported here.

    Args:
        config: The trainer's settings.
        steps: How long it trains, from step 0.
        seed: The trial's seed.
        checkpoint: What it goes on from.
    """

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
    def new_checkpoint_file(self) -> Path:
        return Path(self._scratch.name, "new")

    @functools.cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="matchwright-")

    def run(self, trainer: Trainer) -> Self:
        """Call `trainer` with this trial, and return the trial."""
        with suppress(StopTrial):
            trainer(self)
        self.ending, self.reason = self._verdict or ("completed", "")
        return self

    def report_evaluation(
        self, step: int, metrics: Metrics, checkpoint: Checkpoint | None = None, scores: object = None
    ) -> bool:
        self.metrics = _as_numbers(metrics)
        if checkpoint is not None:
            self.checkpoint = _content(checkpoint)
        return False


@dataclass(frozen=True)
class TrialRecord:
    """All that a worker needs to run one trial.

    Attributes:
        plan: The trial's name, config, steps and seeds.
        checkpoint: What it goes on from. Without a parent in the plan, only its weights are used.
        total: The step at which the whole run ends.
        settings: Only the keys that a running trial reads.
        rivals: The scores of the generation before, signed so that more is better.
        tuples: The config's paths that were written as tuples.
        draft: The file for its new checkpoint. With None, the result carries the bytes.
        observers: What follows the trial while it runs.
    """

    plan: TrialPlan
    checkpoint: Checkpoint | None = field(repr=False)
    total: int
    settings: TuneSettings = field(repr=False)
    rivals: tuple[float, ...] = ()
    tuples: tuple[str, ...] = ()
    draft: Path | None = None
    observers: tuple[Observer, ...] = field(default=(), repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.plan.name

    def portable(self) -> "TrialRecord":
        """The same trial for a worker that shares no disk: it and its result carry their checkpoints."""
        return replace(self, checkpoint=_content(self.checkpoint), draft=None)


@dataclass(frozen=True)
class TrialResult:
    """What a worker sends back.

    Attributes:
        entry: The closed trial, for the journal.
        checkpoint: What it saved, if it can be gone on from.
        retry: It was lost or timed out, so the config is not to blame.
        mistake: How the trainer broke the protocol, as every other trial would.
        out_of_memory: That is why it is infeasible.
    """

    entry: TrialEntry
    checkpoint: Checkpoint | None = field(default=None, repr=False)
    retry: bool = False
    mistake: str | None = None
    out_of_memory: bool = False

    @classmethod
    def lost(cls, record: TrialRecord, reason: str = "the worker was lost") -> "TrialResult":
        """What to tell the tuner when no result came back for `record`."""
        plan = record.plan
        return cls(TrialEntry(**dict(plan), ending="failed", reason=reason, step=plan.start), retry=True)

    def written_to(self, draft: Path | None) -> "TrialResult":
        """The same result with its checkpoint moved to the file `draft`, or with None as bytes."""
        if draft is None or self.checkpoint is None:
            return replace(self, checkpoint=_content(self.checkpoint))
        if isinstance(self.checkpoint, Path):
            self.checkpoint.replace(draft)
        else:
            draft.write_bytes(self.checkpoint)
        return replace(self, checkpoint=draft)


def run_trial(trainer: Trainer, record: TrialRecord) -> TrialResult:
    """Run one trial here. An exception or an exit in the trainer comes back as a failed trial.

    The global random generators are seeded from the trial. They and the working folder are put back after it.

    Args:
        trainer: A function of a `Trial`.
        record: One of those that `Tuner.ask` gave.
    """
    with ExitStack() as stack:
        trial = _RunningTrial(record, stack)
        stack.callback(set_random_state, get_random_state())
        seed_all(record.plan.seed)
        with chdir("."):
            failure = _call(trainer, trial)
        return trial._result(failure).written_to(record.draft)


def seed_all(seed: int) -> None:
    """Seed the global random generators of Python and NumPy, and of torch if something has imported it."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.backends.cuda.is_built():
            torch.cuda.manual_seed_all(seed)  # which does not start CUDA


class _RunningTrial(Trial):
    """The `Trial` that the tuner gives a trainer. Its observers and its files end with `stack`."""

    def __init__(self, record: TrialRecord, stack: ExitStack) -> None:
        plan = record.plan
        self.name, self.config = plan.name, with_tuples(plan.config, record.tuples)
        self.seed, self.evaluation_seed = plan.seed, plan.evaluation_seed
        self.start, self.stop, self.total = plan.start, plan.stop, record.total
        self._record, self._settings, self._stack = record, record.settings, stack
        self._hearers = [stack.enter_context(observer(plan)) for observer in record.observers]
        given = record.checkpoint
        self._given = given.absolute() if isinstance(given, Path) else given  # The trainer may change folder.
        self._interval = record.settings.report_interval
        if self._interval is None:
            self._interval = math.ceil((plan.stop - plan.start) / POINTS_IN_A_CURVE)
        self._defaults: Config = {}
        self._rule = record.settings.early_stopping.stopping_rule()
        self._began = time.monotonic()
        self._progress: list[Point] = []
        self._evaluations: list[Point] = []
        self._signed_scores: list[float] = []
        self._saved: tuple[Point, Checkpoint, list[float] | None] | None = None
        self._told_to_stop = self._timed_out = False
        self._mistake: str | None = None

    @functools.cached_property
    def checkpoint(self) -> bytes | None:  # type: ignore[override]
        content = _content(self._given)
        # Another run's optimiser and finished schedule would have this one train at a rate of 0.
        return weights_only(content) if content and self._record.plan.parent is None else content

    @functools.cached_property
    def checkpoint_file(self) -> Path | None:
        if isinstance(self._given, Path) and self._record.plan.parent:
            return self._given
        return super().checkpoint_file

    @functools.cached_property
    def new_checkpoint_file(self) -> Path:
        draft = self._record.draft  # Beside it, the file is on the same disk.
        prefix, folder = (draft.name, draft.parent) if draft else ("matchwright-", None)
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir=folder)), "new")

    def override(self, defaults: Mapping[str, Any]) -> Config:
        config, tuned = super().override(defaults), flatten(self.config)
        self._defaults |= {
            key: _loggable(value) for key, value in flatten(config).items() if key not in tuned
        }
        return config

    def report_progress(self, step: int, metrics: Metrics) -> bool:
        self._enforce_stop()
        if self._interval and (not self._progress or step - self._progress[-1][0] >= self._interval):
            self._progress.append(self._point("progress", step, metrics))
        return self.should_stop()

    def report_evaluation(
        self,
        step: int,
        metrics: Metrics,
        checkpoint: Checkpoint | None = None,
        scores: Iterable[float] | None = None,
    ) -> bool:
        # A trainer that was told to stop may still hand in its checkpoint.
        if checkpoint is None or (self._saved and self._saved[0] is self._evaluations[-1]):
            self._enforce_stop()
        objective = self._settings.objective
        if objective not in metrics:
            self._refuse(f"objective: the trainer reports no {objective!r}. {suggest(objective, metrics)}")
        if isinstance(checkpoint, Path) and not checkpoint.is_file():
            self._refuse(f"report_evaluation: there is no file {checkpoint}. Save one for each report.")
        if not isinstance(checkpoint, bytes | Path | None):
            self._refuse(
                f"report_evaluation: the checkpoint is a {type(checkpoint).__name__}. "
                "Pass a Path or bytes, such as pack_checkpoint(model, optimizer)."
            )
        point = self._point("evaluations", step, metrics)
        self._evaluations.append(point)
        if (score := point[1][objective]) is None:
            self.infeasible(f"{objective} was {float(metrics[objective])} at step {step}")
        if checkpoint is not None:
            paired = [] if scores is None else [float(one) for one in scores]
            are_usable = paired and all(map(math.isfinite, paired))
            self._saved = (point, self._taken(checkpoint), paired if are_usable else None)
        self._signed_scores.append(score if self._settings.direction == "max" else -score)
        if step < self.stop and not self._verdict and self._rule(self._signed_scores[:], self._record.rivals):
            self._verdict = ("stopped", f"the early-stopping rule ended it at step {step}")
        return self.should_stop()

    def should_stop(self) -> bool:
        self._told_to_stop = self._verdict is not None or self._timed_out
        return self._told_to_stop

    def _taken(self, checkpoint: Checkpoint) -> Checkpoint:
        """Out of the trainer's reach, since it may write to its file again."""
        if isinstance(checkpoint, bytes):
            return checkpoint
        reported = self.new_checkpoint_file.with_name("reported")
        if checkpoint == self.new_checkpoint_file:
            return checkpoint.replace(reported)
        return shutil.copyfile(checkpoint, reported)

    def _point(self, curve: str, step: int, metrics: Metrics) -> Point:
        try:
            numbers = _as_numbers(metrics)
        except TuningError as error:
            self._refuse(str(error))
        point = int(step), {key: value if math.isfinite(value) else None for key, value in numbers.items()}
        for hear in self._hearers:
            hear(curve, point)
        return point

    def _enforce_stop(self) -> None:
        if self._told_to_stop:
            raise StopTrial("the trainer went on after it was told to stop")

    def _refuse(self, mistake: str) -> NoReturn:
        self._mistake = mistake
        raise StopTrial(mistake)

    @contextmanager
    def _time_limit(self) -> Iterator[None]:
        """Stop the trainer when time is up: at once in the main thread, and in another at its next report."""
        if self._settings.timeout is None:
            yield
            return
        thread, is_main = threading.get_ident(), threading.current_thread() is threading.main_thread()

        def expire() -> None:
            self._timed_out = self._told_to_stop = True
            if is_main:
                signal.pthread_kill(thread, signal.SIGURG)  # which is otherwise unused, and harmless

        def interrupt(*_: object) -> None:
            if self._timed_out:
                raise StopTrial("its time is up")

        with ExitStack() as stack:
            if is_main:
                before = signal.signal(signal.SIGURG, interrupt)
                stack.callback(signal.signal, signal.SIGURG, before or signal.SIG_DFL)
            timer = threading.Timer(self._settings.timeout, expire)
            timer.start()
            stack.callback(timer.join)  # A signal on its way lands here, where the caller still catches it.
            stack.callback(timer.cancel)
            yield

    def _result(self, failure: BaseException | None) -> TrialResult:
        ending, reason = self._verdict or ("completed", "")
        if out_of_memory := _is_out_of_memory(failure):
            ending, reason, failure = "infeasible", "it ran out of memory", None
        elif failure is not None:
            ending, reason = "failed", f"{type(failure).__name__}: {failure}"
        elif self._timed_out:
            ending, reason = "failed", f"timed out after {self._settings.timeout:g} s"
        saved = self._saved if ending in ("completed", "stopped") else None
        if ending == "completed" and saved is None and self._mistake is None:
            self._mistake = (
                f"trial {self.name}: the trainer saved no checkpoint, so nothing can go on from it. End with "
                f"trial.report_evaluation(step, {{{self._settings.objective!r}: ...}}, checkpoint)."
            )
        last = self._evaluations[-1] if self._evaluations else (self.start, {})
        (step, metrics), checkpoint, scores = saved or (last, None, None)
        entry = TrialEntry(
            **dict(self._record.plan),
            ending=ending,
            reason=reason,
            step=step,
            score=metrics[self._settings.objective] if saved else None,
            metrics=metrics,
            progress=self._progress,
            evaluations=self._evaluations,
            defaults=self._defaults,
            scores=scores,
            traceback="".join(traceback.format_exception(failure)) if failure else None,
            seconds=time.monotonic() - self._began,
            finished_at=time.time(),
        )
        return TrialResult(entry, checkpoint, self._timed_out, self._mistake, out_of_memory)


def _call(trainer: Trainer, trial: _RunningTrial) -> BaseException | None:
    """What went wrong in the trainer, if anything did."""
    process, failure = os.getpid(), None
    try:
        with trial._time_limit():
            trainer(trial)
    except StopTrial:
        pass
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None  # Lightning turns Ctrl-C into an exit.
        failure = None if isinstance(error, SystemExit) and not error.code else error
    if os.getpid() != process:  # A child that the trainer forked must not go on as a second tuner.
        sys.stdout.flush()
        os._exit(1 if failure else 0)
    if isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT):
        raise failure  # No config is to blame for a full disk, and the run can go on once it has room.
    return failure


def _is_out_of_memory(failure: BaseException | None) -> bool:
    if failure is None:
        return False
    said_so = isinstance(failure, RuntimeError) and _OUT_OF_MEMORY.search(str(failure))
    return isinstance(failure, MemoryError) or bool(said_so) or _is_out_of_memory(failure.__cause__)


def _content(checkpoint: Checkpoint | None) -> bytes | None:
    return checkpoint.read_bytes() if isinstance(checkpoint, Path) else checkpoint


def _as_numbers(metrics: Metrics) -> dict[str, float]:
    numbers = {}
    for name, value in metrics.items():
        try:
            numbers[str(name)] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise TuningError(
                f"metrics: {name!r} is {reprlib.repr(value)}. Report one number for it, or leave it out."
            ) from None
    return numbers


def _loggable(value: object) -> object:
    """A default as plain data, which is the same on every worker."""
    if isinstance(value, Path | set) or getattr(value, "ndim", None):
        return type(value).__name__
    try:
        return plain(value, "")
    except TuningError:
        return re.sub(" at 0x[0-9a-f]+", "", repr(value))
