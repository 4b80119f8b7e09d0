"""The tune stage of any task: population based training on the workers, resumed from the last trial."""

import json
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from matchwright.errors import InputError
from matchwright.files import atomic_folder
from matchwright.layout import CHECKPOINT, JOURNAL
from matchwright.pipeline import history
from matchwright.pipeline.fingerprints import digest, file_digests, fingerprint
from matchwright.pipeline.members import as_task
from matchwright.pipeline.progress import say
from matchwright.pipeline.released_tuning import as_released, released_tuning
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Training
from matchwright.tuning import (
    Listener,
    TrialRecord,
    TrialResult,
    TrialsFailedError,
    Tuner,
    TuneResult,
    TuneSettings,
    TuningError,
    check_settings,
    read_journal,
)
from matchwright.tuning.candidates import Candidates
from matchwright.tuning.pool import Train, TrialPool, open_pool
from matchwright.tuning.stories import summary


class Tuning:
    """The steps of a generation, to call in turn until `finished`. The block's end writes models/tuned."""

    # Prefect stores the attributes of a subflow's arguments, if they have a __dict__.
    __slots__ = ("_folder", "_pool", "_run", "_stack", "_training", "_tuner")

    def __init__(self, run: Run[Any]) -> None:
        self._run, self._stack = run, ExitStack()
        training, self._folder = run.task.training(run), released_tuning(run.layout)
        if self._folder.exists():
            training = as_released(training, run.layout)
        else:
            self._folder = run.layout.tunings / _identity(run)
        self._training = training
        if training.schedule:
            say("  replaying the schedule in history/replay")
        if training.start:
            say("  starting from the weights in history/start")
        with _plain_errors(self._training.file):
            journals = history.journals(run.root)
            listeners = [run.tracking.listener(self._folder)] if run.tracking else []
            self._tuner = _tuner(
                training, run.params.seed, journals, folder=self._folder, listeners=listeners, restart=True
            )
        done = len(self._tuner.journal.trials)
        if done:
            say(f"  going on after {done} finished trials")

    def __enter__(self) -> Self:
        pool = TrialPool(self._training.trainer, self._run.workers)
        with _plain_errors(self._training.file):
            self._pool = self._stack.enter_context(pool)
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0] is None:
            self._export()
        self._stack.__exit__(*failure)

    @property
    def finished(self) -> bool:
        return self._tuner.finished

    @property
    def generation(self) -> int:
        """The generation that is under way or comes next, from 1."""
        return self._tuner.generation + 1

    def sample(self) -> list[TrialRecord]:
        """The open trials of this generation, with candidates sampled and filtered for its vacancies."""
        return self.filter_with_cost_model(self.sample_candidates())

    def sample_candidates(self) -> Candidates:
        """Draw or mutate a pool of configs for each vacancy in the population."""
        with self._run.timings.of("sampling"), _plain_errors(self._training.file):
            return self._tuner.sample_candidates()

    def filter_with_cost_model(self, candidates: Candidates) -> list[TrialRecord]:
        """Fill each vacancy with the pool's best by the cost model, or at random until that is trusted."""
        with self._run.timings.of("sampling"), _plain_errors(self._training.file):
            trials = self._tuner.filter_candidates(candidates)
        return _on_schedule(self._training, trials)

    def train(self, trials: Sequence[TrialRecord]) -> list[TrialResult]:
        """Train and score the trials on the workers. One whose worker is lost runs again."""
        return self._train(trials, None)

    def train_as_tasks(self, trials: Sequence[TrialRecord]) -> list[TrialResult]:
        """Like `train`, in a flow: each member is a Prefect task."""
        return self._train(trials, as_task)

    def exploit(self) -> dict[str, str]:
        """End the generation. Returns the donor of each member that a copy will replace."""
        with _plain_errors(self._training.file):
            return self._tuner.exploit()

    def table(self) -> list[dict[str, Any]]:
        """The last generation's trials, best first."""
        rows = self._tuner.journal.table(len(self._tuner.journal.generations) - 1)
        return [{column: _rounded(value) for column, value in row.items()} for row in rows]

    def _train(
        self, trials: Sequence[TrialRecord], wrap: Callable[[Train], Train] | None
    ) -> list[TrialResult]:
        results = []
        with self._run.timings.of("members"):
            while trials:
                for result in self._pool.run(trials, self._tuner.load_cost_model, wrap):
                    self._tell(result)
                    results.append(result)
                closed = {trial.name for trial in self._tuner.journal.trials}
                trials = [trial for trial in trials if trial.name not in closed]
        return results

    def _tell(self, result: TrialResult) -> None:
        kind, _, mistake = result.entry.reason.partition(": ")
        if kind == InputError.__name__:  # Only a worker can tell that it lacks a GPU, say.
            raise InputError(mistake if self._training.file else f"params.yaml: train.{mistake}")
        with _plain_errors(self._training.file):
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
        if len(set(map(header.size, range(header.generations)))) > 1:
            line += f", {len(members)} member{'' if len(members) == 1 else 's'}"
        unit = "generation" if header.population > 1 else "epoch"
        say(f"  {unit} {generation + 1}/{header.generations}: {line}")

    def _export(self) -> None:
        with _plain_errors(self._training.file):
            result = self._tuner.result()
        with atomic_folder(self._run.layout.tuned) as draft:
            self._training.export(result, draft)
            result.finalists.link(result.best.name, draft / CHECKPOINT)
            result.journal.save(draft / JOURNAL)
        self._run.spent.append(self._folder)
        said = summary(result.journal)["text"]
        if said:
            say(f"  {said}")


def run_tuning(
    training: Training, seed: int, *, listeners: Iterable[Listener] = (), workers: int = 1
) -> TuneResult:
    """The tune stage in memory, with no project.

    Args:
        training: What to tune.
        seed: Decides every random draw.
        listeners: Are told of each trial.
        workers: How many processes train.
    """
    with _plain_errors(training.file):
        tuner = _tuner(training, seed, [], listeners=listeners)
        with open_pool(training.trainer, workers) as pool:
            while trials := tuner.ask():
                for result in pool.run(_on_schedule(training, trials), meanwhile=tuner.load_cost_model):
                    tuner.tell(result)
        return tuner.result()


def _tuner(training: Training, seed: int, journals: Sequence[Path], **more: Any) -> Tuner:
    settings = training.settings
    if training.schedule:
        settings = settings.model_copy(update={"enabled": False, "epochs": len(training.schedule)})
    known: list[Any] = [*training.memory, *journals]
    return Tuner(
        settings,
        training.config,
        seed=seed,
        history=known,
        start=training.start,
        valid=training.valid,
        **more,
    )


def _on_schedule(training: Training, trials: list[TrialRecord]) -> list[TrialRecord]:
    schedule = training.schedule
    if not schedule:
        return trials
    return [
        replace(trial, plan=trial.plan.model_copy(update={"config": schedule[trial.plan.generation]}))
        for trial in trials
    ]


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


def _rounded(value: Any) -> Any:
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _identity(run: Run[Any]) -> str:
    """A hash of all that decides the stage's result, so that only its own unfinished work is resumed."""
    plain = run.params.plain()
    settings = {key: plain[key] for key in ("seed", *run.task.code["tune"].sections)}
    inputs = file_digests(run.root, [*run.task.training_data(run.root), run.layout.history])
    code = fingerprint(run.root, run.params, "tune")
    return digest({"settings": json.dumps([settings, code]).encode(), **inputs})


@contextmanager
def _plain_errors(file: str | None = None) -> Iterator[None]:
    place = f"tune: {file}" if file else "tune"
    try:
        yield
    except TuningError as error:
        raise InputError(f"{place}: {error}") from None
    except TrialsFailedError as error:
        # The traceback that matters is the worker's, which the message holds.
        raise ChildProcessError(f"{place}: {error}") from None
