"""The tune stage: population based training on the workers, resumed from the last finished trial."""

import json
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from matchwright.errors import InputError
from matchwright.files import atomic_folder
from matchwright.learning.settings import TrainingConfig, check_training
from matchwright.learning.trainer import PolicyTrainer
from matchwright.policies.store import read_policy, save_policy
from matchwright.project.steps.guarding import project_guard
from matchwright.project.steps.stored import stored_episodes, stored_optima
from matchwright.tuning import TrialRecord, TrialResult, TrialsFailedError, Tuner, TuningError, read_journal
from matchwright.workflow import history
from matchwright.workflow.fingerprints import digest, fingerprint
from matchwright.workflow.layout import CHECKPOINT, JOURNAL
from matchwright.workflow.members import Member, call_member, members_as_tasks
from matchwright.workflow.params_file import load_params
from matchwright.workflow.progress import say
from matchwright.workflow.run import Run
from matchwright.workflow.tracking.runs import follow_tuning

_TRIAL_SECONDS = 2.0


class Tuning:
    """Call `sample` and `train` in turn until `sample` gives nothing. The block's end writes models/tuned."""

    def __init__(self, run: Run) -> None:
        self._run, self._stack, params = run, ExitStack(), run.params
        self._trainer = _trainer(run)
        self._folder = run._layout.tunings / _identity(run)
        settings = params.tune.for_tuner(int(float(f"{self._trainer.steps_for(_TRIAL_SECONDS):.2g}")))
        self._schedule = replayed_configs(run)
        if self._schedule:
            settings = settings.model_copy(update={"enabled": False, "epochs": len(self._schedule)})
            say("  replaying the schedule in history/replay")
        if start := _start_checkpoint(run, self._trainer):
            say("  starting from the weights in history/start")
        with _plain_errors():
            self._tuner = Tuner(
                settings,
                params.train.model_dump(mode="json"),
                seed=params.seed,
                folder=self._folder,
                history=history.journals(run.root),
                start=start,
                valid=lambda config: check_training(TrainingConfig.model_validate(config), run.problem),
                restart=True,
            )
        follow_tuning(run.root, self._folder)
        if done := len(self._tuner.journal.trials):
            say(f"  going on after {done} finished trials")

    def __enter__(self) -> Self:
        self._shared = self._stack.enter_context(self._run._workers.sharing(self._trainer))
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0] is None:
            self._export()
        self._stack.__exit__(*failure)

    def sample(self) -> list[TrialRecord]:
        """The open trials of this generation, with candidates sampled for its vacancies."""
        with self._run._timings.of("sampling"), _plain_errors():
            trials = self._tuner.ask()
        if not self._schedule:
            return trials
        return [
            replace(
                trial, plan=trial.plan.model_copy(update={"config": self._schedule[trial.plan.generation]})
            )
            for trial in trials
        ]

    def train(self, trials: Sequence[TrialRecord]) -> None:
        """Train and score the trials on the workers."""
        workers = self._run._workers
        with self._run._timings.of("members"), workers.threads() as threads:
            calls = [threads.submit(call_member, workers, Member(self._shared, trial)) for trial in trials]
            for call in as_completed(calls):
                self._tell(call.result())

    def train_as_tasks(self, trials: Sequence[TrialRecord]) -> None:
        """Like `train`, in a flow: each member is a Prefect task."""
        with self._run._timings.of("members"):
            members_as_tasks(self._run._workers, [Member(self._shared, one) for one in trials], self._tell)

    def _tell(self, result: TrialResult) -> None:
        kind, _, mistake = result.entry.reason.partition(": ")
        if kind == InputError.__name__:  # Only a worker can tell that it lacks a GPU, say.
            raise InputError(f"params.yaml: train.{mistake}")
        with _plain_errors():
            self._tuner.tell(result)
        generation, header = result.entry.generation, self._tuner.journal.header
        if len(members := self._tuner.journal.members(generation)) == header.population:
            scores = [member.score for member in members if member.score is not None]
            line = f"{header.objective} {max(scores):.4f}" if scores else "no member has a score"
            if len(scores) > 1:
                line = f"best {line}, median {statistics.median(scores):.4f}"
            unit = "generation" if header.population > 1 else "epoch"
            say(f"  {unit} {generation + 1}/{header.generations}: {line}")

    def _export(self) -> None:
        with _plain_errors():
            result = self._tuner.result()
        with atomic_folder(self._run._layout.tuned) as draft:
            save_policy(self._trainer.export(result.checkpoint), draft)
            (draft / CHECKPOINT).write_bytes(result.checkpoint)
            result.journal.save(draft / JOURNAL)
        self._run._finished_work.append(self._folder)


def replayed_configs(run: Run) -> list[dict[str, Any]]:
    """Under tune.replay, the winner's config in each generation."""
    if not run.params.tune.replay:
        return []
    with _plain_errors():
        schedule = read_journal(history.replay_journal(run.root)).schedule()
    try:
        return [TrainingConfig.model_validate(trial.config).model_dump(mode="json") for trial in schedule]
    except ValueError as error:
        raise InputError(f"history/replay: this is no schedule for the `train` section.\n{error}") from None


def check_start(root: Path) -> None:
    """Raise InputError unless training can start from history/start."""
    run = Run(root, load_params(root))
    _start_checkpoint(run, _trainer(run))


def _trainer(run: Run) -> PolicyTrainer:
    params, train = run.params, stored_episodes(run, "train")
    return PolicyTrainer(
        train,
        stored_episodes(run, "validation"),
        stored_optima(run, "validation").value,
        run.problem,
        project_guard(run, train) if params.guard.in_training else None,
        params.train,
        params.seed,
    )


def _start_checkpoint(run: Run, trainer: PolicyTrainer) -> bytes | None:
    folder = history.start_folder(run.root)
    if not folder.exists():
        return None
    try:
        checkpoint = folder / CHECKPOINT
        policy = trainer.export(checkpoint.read_bytes()) if checkpoint.exists() else read_policy(folder)
        return trainer.checkpoint_from(policy)
    except InputError as error:
        problem = str(error).removeprefix("start: ")
    raise InputError(f"history/start: {problem} To start afresh, run with --start-from none.")


def _identity(run: Run) -> str:
    """A hash of all that decides the stage's result, so that only its own unfinished work is resumed."""
    plain, layout = run.params.plain(), run._layout
    deciding = [plain[key] for key in ("seed", "problem", "train", "tune", "guard")]
    parts = {"settings": json.dumps([deciding, fingerprint(run.root, plain, "tune")]).encode()}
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
