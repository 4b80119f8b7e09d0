"""The tune stage of any task: population based training on the workers, resumed from the last trial."""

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
from matchwright.pipeline.migrations import unfinished_released_tuning
from matchwright.pipeline.progress import say
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Training
from matchwright.tuning import (
    GenerationEntry,
    Journal,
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
    tune,
)
from matchwright.tuning.planner import Candidates
from matchwright.tuning.pool import Train, TrialPool
from matchwright.tuning.stories import summary


class Tuning:
    """The tune stage, as a `with` block whose end writes models/tuned.

    Args:
        run: The project's.
    """

    # Prefect stores the attributes of a subflow's arguments, if they have a __dict__.
    __slots__ = ("_folder", "_pool", "_run", "_stack", "_training", "_tuner")

    def __init__(self, run: Run[Any]) -> None:
        self._run, self._stack, training = run, ExitStack(), run.task.training(run)
        self._training, self._folder = (
            training,
            run.layout.tunings / history.tuning_identity(run.root, run.params),
        )
        population = history.inherited_population(run.root, run.params)
        checkpoints = {path.stem: path for path in population.glob("*.checkpoint")} if population else {}
        if training.schedule:
            say("  replaying the schedule in history/replay")
        if population:
            say("  going on from the finished tuning. To start afresh, run with --start-from none")
        elif training.start:
            say("  starting from the weights in history/start")
        with _plain_errors(training.file):
            if older := unfinished_released_tuning(run.layout, run.params):
                steps = {"steps": read_journal(older).header.steps}  # The default may have changed since.
                training = replace(training, settings=training.settings.model_copy(update=steps))
                self._folder = older
            self._tuner = Tuner(
                **_arguments(training, run.params.seed, history.journals(run.root)),
                folder=self._folder,
                identity=self._folder.name,
                restart=True,
                listeners=[_Scores(), *([run.tracking.listener(self._folder)] if run.tracking else [])],
                sequel_of=(read_journal(population), checkpoints) if population else None,
            )
        if done := len(self._tuner.journal.trials):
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

    def run(self, generation: Callable[["Tuning", int], object] | None = None) -> None:
        """Tune to the end.

        Args:
            generation: Is given this and the generation's place, and takes the four steps below as tasks.
        """
        with _plain_errors(self._training.file):
            self._tuner.run(
                self._results, (lambda: generation(self, self.generation)) if generation else None
            )

    @property
    def finished(self) -> bool:
        """Whether the last generation has closed."""
        return self._tuner.finished

    @property
    def generation(self) -> int:
        """The place of the wave or generation that is under way or comes next, from 1."""
        return self._tuner.generation + 1

    @property
    def is_scouting(self) -> bool:
        """Whether that is a wave of scouts."""
        return self._tuner.is_scouting

    def sample_candidates(self) -> Candidates:
        """Draw or mutate a pool of configs for each vacancy in the population."""
        with self._run.timings.of("sampling"), _plain_errors(self._training.file):
            return self._tuner.sample_candidates()

    def filter_with_cost_model(self, candidates: Candidates) -> list[TrialRecord]:
        """Fill each vacancy with the one of its `candidates` that the cost model expects most of."""
        with self._run.timings.of("sampling"), _plain_errors(self._training.file):
            return self._tuner.filter_candidates(candidates)

    def train(self, trials: Sequence[TrialRecord]) -> list[TrialResult]:
        """Train and score the `trials` on the workers. One whose worker is lost runs again."""
        with _plain_errors(self._training.file):
            return self._tuner.train(trials, self._results)

    def train_as_tasks(self, trials: Sequence[TrialRecord]) -> list[TrialResult]:
        """Like `train`, in a flow: each of the `trials` is a Prefect task."""
        with _plain_errors(self._training.file):
            return self._tuner.train(trials, lambda records: self._results(records, _as_task))

    def exploit(self) -> dict[str, str]:
        """End the generation: decide who goes on. Returns the donor of each member that a copy replaces."""
        with self._run.timings.of("sampling"), _plain_errors(self._training.file):
            return self._tuner.exploit()

    def table(self) -> list[dict[str, Any]]:
        """The last generation's trials, best first."""
        rows = self._tuner.journal.table(len(self._tuner.journal.generations) - 1)
        return [{column: _rounded(value) for column, value in row.items()} for row in rows]

    def _results(
        self, trials: Sequence[TrialRecord], wrap: Callable[[Train], Train] | None = None
    ) -> Iterator[TrialResult]:
        with self._run.timings.of("members"):
            for result in self._pool.run(trials, self._tuner.load_cost_model, wrap):
                kind, _, mistake = result.entry.reason.partition(": ")
                if kind == InputError.__name__:  # Only a worker can tell that it lacks a GPU, say.
                    raise InputError(mistake if self._training.file else f"params.yaml: train.{mistake}")
                yield result

    def _export(self) -> None:
        run = self._run
        with _plain_errors(self._training.file):
            result = self._tuner.result()
        with atomic_folder(run.layout.tuned) as draft:
            self._training.export(result, draft)
            result.finalists.link(result.best.name, draft / CHECKPOINT)
            result.journal.save(draft / JOURNAL)
            (others := draft / history.POPULATION).mkdir()
            (others / history.ORIGIN).write_text(history.origin_of(run.root, run.params))
            for name in result.population.keys() - {result.best.name}:
                result.population.link(name, others / f"{name}.checkpoint")
        run.spent.append(self._folder)
        if said := summary(result.journal)["text"]:
            say(f"  {said}")


class _Scores(Listener):
    """Says how each generation went."""

    def on_generation(self, generation: GenerationEntry, journal: Journal) -> None:
        header, members = journal.header, journal.best_first(journal.members(generation.generation))
        scores = [member.score for member in members if member.score is not None]
        line = f"{header.objective} {scores[0]:.4f}" if scores else "no member has a score"
        if len(scores) > 1:
            line = f"best {line}, median {statistics.median(scores):.4f}"
        if not generation.number:
            say(f"  {len(members)} scouts to step {generation.stop:,}: {line}")
            return
        if len({entry.size for entry in journal.generations}) > 1:
            line += f", {len(members)} member{'' if len(members) == 1 else 's'}"
        unit = "generation" if header.population > 1 else "epoch"
        say(f"  {unit} {generation.number}/{header.generations}: {line}")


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
        return tune(training.trainer, **_arguments(training, seed, []), listeners=listeners, workers=workers)


def _arguments(training: Training, seed: int, journals: Sequence[Path]) -> dict[str, Any]:
    """All that decides a tuning, as `tune` and `Tuner` both take it."""
    same = {key: getattr(training, key) for key in ("settings", "config", "start", "valid", "schedule")}
    return same | {"seed": seed, "history": [*training.memory, *journals]}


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
        return read_journal(history.replay_journal(run.root)).configs_by_generation()


def _rounded(value: Any) -> Any:
    return float(f"{value:.5g}") if isinstance(value, float) else value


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


def _as_task(train: Train) -> Train:
    """For `TrialPool.run`: `train` as a task of the flow that is under way.

    The task waits in the driver while a worker trains, so workers need not reach Prefect. Prefect keeps every
    task's argument and result, which therefore only name their checkpoints.
    """
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    @task(name="train member", task_run_name="{trial.name}", cache_policy=NO_CACHE, persist_result=False)
    def train_member(trial: TrialRecord) -> TrialResult:
        return train(trial)

    return train_member  # type: ignore[no-any-return, unused-ignore]
