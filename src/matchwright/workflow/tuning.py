"""The tune stage of any task: population based training on the workers, resumed from the last trial."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from matchwright.errors import InputError
from matchwright.files import atomic_folder
from matchwright.tuning import (
    TrialRecord,
    TrialResult,
    TrialsFailedError,
    Tuner,
    TuneSettings,
    TuningError,
    check_settings,
    read_journal,
)
from matchwright.tuning.candidates import Candidates
from matchwright.workflow import history
from matchwright.workflow.fingerprints import digest, fingerprint
from matchwright.workflow.layout import CHECKPOINT, JOURNAL
from matchwright.workflow.members import Member, call_member, members_as_tasks
from matchwright.workflow.progress import say
from matchwright.workflow.run import Run
from matchwright.workflow.tracking.runs import follow_tuning


class Tuning:
    """Call `sample` and `train` in turn until `sample` gives nothing. The block's end writes models/tuned."""

    def __init__(self, run: Run[Any]) -> None:
        self._run, self._stack = run, ExitStack()
        self._training = training = run.task.training(run)
        self._folder = run.layout.tunings / _identity(run)
        settings = training.settings
        if training.schedule:
            settings = settings.model_copy(update={"enabled": False, "epochs": len(training.schedule)})
            say("  replaying the schedule in history/replay")
        if training.start:
            say("  starting from the weights in history/start")
        with _plain_errors():
            self._tuner = Tuner(
                settings,
                training.config,
                seed=run.params.seed,
                folder=self._folder,
                history=history.journals(run.root),
                start=training.start,
                valid=training.valid,
                restart=True,
            )
        follow_tuning(run.root, self._folder)
        if done := len(self._tuner.journal.trials):
            say(f"  going on after {done} finished trials")

    def __enter__(self) -> Self:
        self._shared = self._stack.enter_context(self._run.workers.sharing(self._training.trainer))
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0] is None:
            self._export()
        self._stack.__exit__(*failure)

    def sample(self) -> list[TrialRecord]:
        """The open trials of this generation, with candidates sampled and filtered for its vacancies."""
        return self.filter_with_cost_model(self.sample_candidates())

    def sample_candidates(self) -> Candidates:
        with self._run.timings.of("sampling"), _plain_errors():
            return self._tuner.sample_candidates()

    def filter_with_cost_model(self, candidates: Candidates) -> list[TrialRecord]:
        with self._run.timings.of("sampling"), _plain_errors():
            trials = self._tuner.filter_candidates(candidates)
        if not (schedule := self._training.schedule):
            return trials
        return [
            replace(trial, plan=trial.plan.model_copy(update={"config": schedule[trial.plan.generation]}))
            for trial in trials
        ]

    def train(self, trials: Sequence[TrialRecord]) -> None:
        """Train and score the trials on the workers."""
        workers = self._run.workers
        with self._run.timings.of("members"), workers.threads() as threads:
            calls = [threads.submit(call_member, workers, Member(self._shared, trial)) for trial in trials]
            for call in as_completed(calls):
                self._tell(call.result())

    def train_as_tasks(self, trials: Sequence[TrialRecord]) -> None:
        """Like `train`, in a flow: each member is a Prefect task."""
        with self._run.timings.of("members"):
            members_as_tasks(self._run.workers, [Member(self._shared, one) for one in trials], self._tell)

    def _tell(self, result: TrialResult) -> None:
        kind, _, mistake = result.entry.reason.partition(": ")
        if kind == InputError.__name__:  # Only a worker can tell that it lacks a GPU, say.
            raise InputError(f"params.yaml: train.{mistake}")
        with _plain_errors():
            self._tuner.tell(result)
        if self._tuner.journal.is_closed(result.entry.generation):
            self._say_scores(result.entry.generation)

    def _say_scores(self, generation: int) -> None:
        header, members = self._tuner.journal.header, self._tuner.journal.members(generation)
        scores = [member.score for member in members if member.score is not None]
        best = max if header.direction == "max" else min
        line = f"{header.objective} {best(scores):.4f}" if scores else "no member has a score"
        if len(scores) > 1:
            line = f"best {line}, median {statistics.median(scores):.4f}"
        unit = "generation" if header.population > 1 else "epoch"
        say(f"  {unit} {generation + 1}/{header.generations}: {line}")

    def _export(self) -> None:
        with _plain_errors():
            result = self._tuner.result()
        with atomic_folder(self._run.layout.tuned) as draft:
            self._training.export(result, draft)
            (draft / CHECKPOINT).write_bytes(result.checkpoint)
            result.journal.save(draft / JOURNAL)
        self._run._finished_work.append(self._folder)


def check_tuning(run: Run[Any], settings: TuneSettings, config: Mapping[str, Any]) -> None:
    """Refuse a bad search space, and journals in history/ that cannot be read."""
    try:
        check_settings(settings, config)
    except TuningError as error:
        raise InputError(f"params.yaml: tune.{error}") from None
    schedule = history.replay_journal(run.root)
    if run.params.tune.replay and not schedule.exists():
        raise InputError(
            "params.yaml: tune.replay is true, but history/replay holds no journal. "
            "Run `matchwright run --replay models/tuned`, or set it to false."
        )
    try:
        for path in [schedule] if run.params.tune.replay else history.journals(run.root):
            read_journal(path)
    except TuningError as error:
        raise InputError(str(error)) from None


def replayed_schedule(run: Run[Any]) -> list[dict[str, Any]]:
    """Under tune.replay, the winner's config in each generation."""
    if not run.params.tune.replay:
        return []
    with _plain_errors():
        return [trial.config for trial in read_journal(history.replay_journal(run.root)).schedule()]


def _identity(run: Run[Any]) -> str:
    """A hash of all that decides the stage's result, so that only its own unfinished work is resumed."""
    plain, layout = run.params.plain(), run.layout
    deciding = [plain[key] for key in ("seed", *run.task.code["tune"].sections)]
    parts = {"settings": json.dumps([deciding, fingerprint(run.root, run.params, "tune")]).encode()}
    for folder in (layout.split("train"), layout.split("validation"), layout.history):
        for path in filter(Path.is_file, folder.rglob("*")):
            parts[path.relative_to(run.root).as_posix()] = digest({"": path.read_bytes()}).encode()
    return digest(parts)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except TuningError as error:
        raise InputError(f"tune: {error}") from None
    except TrialsFailedError as error:
        # The traceback that matters is the worker's, which the message holds.
        raise ChildProcessError(f"tune: {error}") from None
