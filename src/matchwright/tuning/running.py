"""Runs one trial, on any worker, and turns whatever happens into a result."""

import ctypes
import math
import threading
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from matchwright.tuning.configs import Config, merged, with_tuples
from matchwright.tuning.errors import StopTrial, TuningError, suggest
from matchwright.tuning.records import Ending, Point, TrialEntry, TrialRecord, TrialResult
from matchwright.tuning.stopping import stopping_rule
from matchwright.tuning.trial import Metrics, Trainer, as_numbers


class _RunningTrial:
    """The `Trial` that the tuner gives a trainer."""

    data: Path

    def __init__(self, record: TrialRecord) -> None:
        plan = record.plan
        self.name, self.config = plan.name, with_tuples(plan.config, record.tuples)
        self.seed, self.evaluation_seed = plan.seed, plan.evaluation_seed
        self.start, self.stop, self.total = plan.start, plan.stop, record.total
        self.checkpoint = record.checkpoint
        self._record, self._settings = record, record.settings
        self._rule = stopping_rule(record.settings.early_stopping)
        self._began = time.monotonic()
        self._progress: list[Point] = []
        self._evaluations: list[Point] = []
        self._signed_scores: list[float] = []
        self._saved: tuple[Point, bytes, list[float] | None] | None = None
        self._verdict: tuple[Ending, str] | None = None
        self._told_to_stop = self._timed_out = False
        self._mistake: str | None = None

    def override(self, defaults: Mapping[str, Any]) -> Config:
        return merged(defaults, self.config)

    def report_progress(self, step: int, metrics: Metrics) -> bool:
        self._enforce_stop()
        interval = self._settings.report_interval
        if interval and (not self._progress or step - self._progress[-1][0] >= interval):
            self._progress.append(self._point(step, metrics))
        return self.should_stop()

    def report_evaluation(
        self,
        step: int,
        metrics: Metrics,
        checkpoint: bytes | None = None,
        scores: Iterable[float] | None = None,
    ) -> bool:
        # A trainer that was told to stop may still hand in its checkpoint.
        if checkpoint is None or (self._saved and self._saved[0] is self._evaluations[-1]):
            self._enforce_stop()
        objective = self._settings.objective
        if objective not in metrics:
            self._refuse(f"objective: the trainer reports no {objective!r}. {suggest(objective, metrics)}")
        if checkpoint is not None and not isinstance(checkpoint, bytes):
            self._refuse(
                f"report_evaluation: the checkpoint is a {type(checkpoint).__name__}. "
                "Pass bytes, such as pack_checkpoint(model, optimizer)."
            )
        point = self._point(step, metrics)
        self._evaluations.append(point)
        if (score := point[1][objective]) is None:
            self.infeasible(f"{objective} was {float(metrics[objective])} at step {step}")
        if checkpoint is not None:
            paired = [] if scores is None else [float(one) for one in scores]
            self._saved = (point, checkpoint, paired if paired and all(map(math.isfinite, paired)) else None)
        self._signed_scores.append(score if self._settings.direction == "max" else -score)
        if step < self.stop and not self._verdict and self._rule(self._signed_scores[:], self._record.rivals):
            self._verdict = ("stopped", f"the early-stopping rule ended it at step {step}")
        return self.should_stop()

    def should_stop(self) -> bool:
        self._told_to_stop = self._verdict is not None or self._timed_out
        return self._told_to_stop

    def done(self, reason: str = "") -> NoReturn:
        self._verdict = self._verdict or ("completed", str(reason))
        raise StopTrial(reason)

    def infeasible(self, reason: str) -> NoReturn:
        self._verdict = ("infeasible", str(reason))
        raise StopTrial(reason)

    def _point(self, step: int, metrics: Metrics) -> Point:
        try:
            numbers = as_numbers(metrics)
        except TuningError as error:
            self._refuse(str(error))
        return int(step), {key: value if math.isfinite(value) else None for key, value in numbers.items()}

    def _enforce_stop(self) -> None:
        if self._told_to_stop:
            raise StopTrial("the trainer went on after it was told to stop")

    def _refuse(self, mistake: str) -> NoReturn:
        self._mistake = mistake
        raise StopTrial(mistake)

    @contextmanager
    def _time_limit(self) -> Iterator[None]:
        """Raise the stop signal in the trainer's thread when time is up, even if it never reports."""
        if self._settings.timeout is None:
            yield
            return
        thread, finishing = ctypes.c_ulong(threading.get_ident()), threading.Lock()

        def interrupt() -> None:
            if finishing.acquire(blocking=False):
                self._timed_out = self._told_to_stop = True
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(StopTrial))

        timer = threading.Timer(self._settings.timeout, interrupt)
        timer.start()
        try:
            yield
        finally:
            finishing.acquire(blocking=False)
            timer.cancel()
            # A signal already on its way lands here, where the caller still catches it.
            timer.join()

    def _result(self, failure: Exception | None) -> TrialResult:
        ending, reason = self._verdict or ("completed", "")
        if failure is not None:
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
            scores=scores,
            traceback="".join(traceback.format_exception(failure)) if failure else None,
            seconds=time.monotonic() - self._began,
            finished_at=time.time(),
        )
        return TrialResult(entry, checkpoint, retry=self._timed_out, mistake=self._mistake)


def _is_out_of_memory(failure: Exception) -> bool:
    if isinstance(failure, RuntimeError):  # as torch reports it, on a GPU and on the CPU
        return "out of memory" in str(failure) or "DefaultCPUAllocator" in str(failure)
    return isinstance(failure, MemoryError)


def run_trial(trainer: Trainer, record: TrialRecord) -> TrialResult:
    """Run `trainer` on one trial. An exception in it comes back as a failed trial."""
    trial = _RunningTrial(record)
    try:
        with trial._time_limit():
            trainer(trial)
    except StopTrial:
        pass
    except Exception as failure:
        if not _is_out_of_memory(failure):
            return trial._result(failure)
        trial._verdict = ("infeasible", "it ran out of memory")
    return trial._result(None)
