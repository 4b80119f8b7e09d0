"""A tuning in MLflow: a nested run for each trial, and the figures of the whole on their parent.

A worker imports MLflow only if the trainer does. Each point goes to a file, which the driver sends on.
"""

from __future__ import annotations

import functools
import json
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt
from filelock import FileLock

from matchwright.files import remove
from matchwright.pipeline.processes import environment_variables
from matchwright.pipeline.tracking.client import (
    DESCRIPTION,
    PARENT,
    Point,
    log,
    new_client,
    param_text,
    safe_key,
    search,
)
from matchwright.pipeline.tracking.store import database_file, is_server, run_page, without_credentials
from matchwright.tuning import plot_story, story
from matchwright.tuning.configs import flatten
from matchwright.tuning.journal import Journal, TrialEntry, TrialPlan
from matchwright.tuning.stories import summary, summary_numbers

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

    from matchwright.tuning.journal import Point as Report

SECONDS_BEFORE_LIVE = 2.0
"""A trial that ends sooner is logged once, at its end, which takes half the requests."""

_STATUS = {"completed": "FINISHED", "stopped": "FINISHED", "infeasible": "KILLED", "failed": "FAILED"}
_CURVES = {"progress": "train", "evaluations": "validation"}
_ORIGINS = {
    "base": "Its config is the base config.",
    "draw": "Its config is a random draw.",
    "mutation": "Its config is a random mutation.",
    "model": "The cost model picked its config.",
    "kept": "It kept its config.",
}
RUNNING = "running"  # a trial's tag `ending`, until it has ended


class TrialRuns:
    """Brings MLflow up to date with a tuning. It starts from what MLflow has, so nothing doubles.

    After any error, make a new one.
    """

    def __init__(self, client: MlflowClient, parent: Run) -> None:
        self._client, self._run = client, parent
        self._parent = Parent(client.tracking_uri, parent.info.experiment_id, parent.info.run_id)
        self._runs = self._children()
        self._endings = {
            name: (run.data.tags.get("ending"), run.info.status) for name, run in self._runs.items()
        }
        self._ranked = {name for name, run in self._runs.items() if "rank" in run.data.metrics}
        self._journal: Journal | None = None
        self._closed_generations = 0
        self._offsets: dict[Path, int] = {}  # how much of each running trial's file was sent
        self._sent: dict[str, set[Point]] = {}  # by running trial

    def _children(self, **tags: str) -> dict[str, Run]:
        runs = search(self._client, self._parent.experiment_id, {PARENT: self._parent.run_id, **tags})
        return {run.data.tags["trial"]: run for run in runs if "trial" in run.data.tags}

    def update(self, journal: Journal, curves: Path) -> None:
        """Log what has closed in `journal`, and the points that running trials have written in `curves`."""
        self._log_closed(journal)
        self._log_running(curves, closed={trial.name for trial in journal.trials})

    def end(self, journal: Journal, *, is_finished: bool) -> None:
        """Log the rest of `journal`, with its result if it `is_finished`. Running trials were interrupted."""
        self._log_closed(journal)
        for name, run in self._children(ending=RUNNING).items():
            self._client.set_terminated(run.info.run_id, "KILLED")
            log(self._client, run, tags={"ending": "interrupted"})
            self._runs[name], self._endings[name] = run, ("interrupted", "KILLED")
        if is_finished:
            self._log_result(journal)

    def _log_closed(self, journal: Journal) -> None:
        if journal is self._journal:
            return
        closed = [one.generation for one in journal.generations if journal.is_closed(one.generation)]
        ranks = journal.ranks()
        endings = {one.name: (one.ending, _STATUS[one.ending]) for one in journal.trials}
        new = {name for name, ending in endings.items() if self._endings.get(name) != ending}
        if new:
            self._runs |= self._children(ending=RUNNING)  # A trainer that calls MLflow has made its own.
        for trial in journal.trials:
            rank = ranks.get(trial.name) if trial.generation in closed else None
            if trial.name in new:
                self._log_trial(trial, rank)
            elif rank is not None and trial.name not in self._ranked:
                tags = {DESCRIPTION: self._description(trial, rank)}
                log(self._client, self._runs[trial.name], [("rank", rank, trial.step)], tags=tags)
            if rank is not None:
                self._ranked.add(trial.name)
        points = [one for number in closed[self._closed_generations :] for one in _figures(journal, number)]
        log(self._client, self._run, points)
        self._journal, self._closed_generations = journal, len(closed)

    def _log_running(self, folder: Path, closed: set[str]) -> None:
        for path in folder.glob("*.jsonl"):
            try:
                with path.open("rb") as file:
                    head = file.readline()
                    offset = file.seek(self._offsets.get(path, len(head)))
                    *lines, _cut_short = file.read().split(b"\n")
            except FileNotFoundError:
                continue  # It has just ended.
            if not head.endswith(b"\n"):
                continue
            started, fields = json.loads(head)
            plan = TrialPlan.model_validate(fields)
            if plan.name in closed or time.time() - started < SECONDS_BEFORE_LIVE:
                continue
            if path not in self._offsets:
                self._runs[plan.name] = _open_trial_run(self._client, self._parent, plan, started, folder)
                self._endings[plan.name] = (RUNNING, "RUNNING")
            points = [one for curve, point in map(json.loads, lines) for one in _points(curve, [point])]
            log(self._client, self._runs[plan.name], points)
            self._sent.setdefault(plan.name, set()).update(points)
            self._offsets[path] = offset + sum(len(line) + 1 for line in lines)

    def _log_result(self, journal: Journal) -> None:
        """The winner's whole curves and schedule, what the cost model did, and the plots."""
        schedule = journal.schedule()
        points = [(f"winner/{key}", value, step) for one in schedule for key, value, step in _curves(one)]
        for trial in schedule:
            config = flatten(trial.config)
            numeric = [key for key in journal.header.keys if isinstance(config.get(key), int | float)]
            points += [(f"winner/schedule/{key}", config[key], trial.start) for key in numeric]
        last = len(journal.generations) - 1
        points += [(f"tuning/{key}", value, last) for key, value in summary_numbers(journal).items()]
        tags = {"tuning": summary(journal)["text"]} | ({"winner": schedule[-1].name} if schedule else {})
        log(self._client, self._run, points, tags=tags)
        with tempfile.TemporaryDirectory() as folder:
            for name, figure in plot_story(story(journal)).items():
                figure.savefig(Path(folder, f"{name}.png"))
            self._client.log_artifacts(self._parent.run_id, folder, "tuning")

    def _log_trial(self, trial: TrialEntry, rank: float | None) -> None:
        client, status = self._client, _STATUS[trial.ending]
        ended = round(trial.finished_at * 1000) if trial.finished_at else self._run.info.start_time
        tags = _trial_tags(self._parent, trial)
        tags |= {"ending": trial.ending, "reason": without_credentials(trial.reason)[:5000]}
        tags[DESCRIPTION] = self._description(trial, rank)
        if donor := self._runs.get(trial.parent or ""):
            tags["parent_trial_run"] = donor.info.run_id
        if trial.name in self._runs:
            run = client.get_run(self._runs[trial.name].info.run_id)  # with the trainer's own params
        else:
            started = ended - round((trial.seconds or 0) * 1000)
            run, tags = client.create_run(self._parent.experiment_id, started, tags, trial.name), {}
        self._runs[trial.name] = run
        single = {"rank": rank} | trial.model_dump(include={"score", "predicted_rank", "seconds"})
        points: list[Point] = [(key, value, trial.step) for key, value in single.items() if value is not None]
        sent = self._sent.pop(trial.name, set())
        points += [point for point in _curves(trial) if point not in sent]
        log(client, run, points, _params(trial, run.data.params), tags)
        if trial.traceback:
            client.log_text(run.info.run_id, without_credentials(trial.traceback), "traceback.txt")
        client.set_terminated(run.info.run_id, status, ended)
        self._endings[trial.name] = (trial.ending, status)

    def _description(self, trial: TrialEntry, rank: float | None) -> str:
        """Markdown for the top of the trial's page."""
        sentences = ["It has no parent trial.", _ORIGINS.get(trial.picked, "")]
        if parent := self._runs.get(trial.parent or ""):
            page = run_page(parent.info.experiment_id, parent.info.run_id)
            sentences[0] = f"It went on from the checkpoint of [{trial.parent}]({page})."
        if rank is not None:
            sentences.append(f"It ranked {rank:.2f} in its generation, where 0 is the worst and 1 the best.")
            if trial.predicted_rank is not None:
                sentences.append(f"The cost model predicted {trial.predicted_rank:.2f}.")
        return " ".join(sentences)


def _params(trial: TrialEntry, logged: dict[str, str]) -> dict[str, Any]:
    """A param cannot change, so a setting whose name holds another value goes under `config.`."""
    params: dict[str, Any] = {"trial.seed": trial.seed, "trial.start": trial.start, "trial.stop": trial.stop}
    for key, value in (trial.defaults | flatten(trial.config)).items():
        differs = logged.get(safe_key(key)) not in (None, str(value), param_text(value))
        params[f"config.{key}" if differs or key in params else key] = value
    return params


def _figures(journal: Journal, generation: int) -> list[Point]:
    members, entry = journal.members(generation), journal.generations[generation]
    scores = [trial.score for trial in members if trial.usable and trial.score is not None]
    figures = {
        **entry.model_dump(exclude={"generation", "size"}),
        "best_score": (max if journal.header.direction == "max" else min)(scores, default=None),
        "mean_score": sum(scores) / len(scores) if scores else None,
        "members": len(members),
        "rejected": sum(entry.rejected.values()),
        **{f"rejected_by/{reason}": count for reason, count in entry.rejected.items()},
        **{f"importance/{key}": share for key, share in entry.importance.items()},
    }
    return [
        (f"tuning/{key}", one, generation) for key, one in figures.items() if isinstance(one, int | float)
    ]


def _curves(trial: TrialEntry) -> Iterator[Point]:
    for curve in _CURVES:
        yield from _points(curve, getattr(trial, curve))


def _points(curve: str, reports: Iterable[tuple[int, dict[str, float | None]]]) -> Iterator[Point]:
    for step, metrics in reports:
        for key, value in metrics.items():
            yield f"{_CURVES[curve]}/{key}", value, step


@dataclass(frozen=True)
class Parent:
    """The run that a tuning's trials are nested in."""

    uri: str = field(repr=False)
    experiment_id: str
    run_id: str


@dataclass(frozen=True)
class TrialObserver:
    """Goes to the workers with each trial. It keeps the curves, and routes the trainer's own MLflow calls."""

    folder: Path  # for the curves of running trials. A worker on another machine lacks it.
    parent: Parent | None  # None if MLflow was down when tuning began

    @contextmanager
    def __call__(self, plan: TrialPlan) -> Iterator[Callable[[str, Report], None]]:
        started, file = time.time(), self.folder / f"{plan.name}-{uuid.uuid4().hex}.jsonl"

        def write(*line: object) -> None:
            # The journal gets every point at the end, so one that cannot be written is not lost.
            with suppress(OSError), file.open("a") as lines:
                lines.write(json.dumps(line) + "\n")

        write(started, plan.model_dump(mode="json"))
        try:
            with self._routing(plan, started):
                yield write
        finally:
            with suppress(OSError):
                remove(file, within=self.folder)

    def _routing(self, plan: TrialPlan, started: float) -> AbstractContextManager[None]:
        parent = self.parent
        if parent is None or not (is_server(parent.uri) or self.folder.is_dir()):
            return nullcontext()

        @functools.cache
        def run_id() -> str:
            return str(
                _open_trial_run(new_client(parent.uri), parent, plan, started, self.folder).info.run_id
            )

        return _routed(_Route(parent, run_id))


def _trial_tags(parent: Parent, plan: TrialPlan) -> dict[str, str]:
    return {
        PARENT: parent.run_id,
        "trial": plan.name,
        "generation": str(plan.generation),
        "parent_trial": plan.parent or "",
        "picked": plan.picked,
    }


def _open_trial_run(
    client: MlflowClient, parent: Parent, plan: TrialPlan, started: float, folder: Path
) -> Run:
    """The run of a trial under way. The driver and the worker both ask, and whichever is first makes it."""
    # Params wait for the trial's end: they cannot change, so a trainer that logged one too would fail.
    config = without_credentials(json.dumps(plan.config, ensure_ascii=False))[:4000]
    tags = {"ending": RUNNING, DESCRIPTION: f"Its config:\n\n    {config}"}
    with FileLock(folder / "runs.lock") if folder.is_dir() else nullcontext():
        runs = search(client, parent.experiment_id, {PARENT: parent.run_id, "trial": plan.name})
        if not runs:
            tags |= _trial_tags(parent, plan)
            return client.create_run(parent.experiment_id, round(started * 1000), tags, plan.name)
        if runs[0].data.tags.get("ending") != RUNNING:  # It failed or was interrupted, and runs again.
            log(client, runs[0], tags=tags)
            client.update_run(runs[0].info.run_id, "RUNNING")
        return runs[0]


@dataclass(frozen=True)
class _Route:
    parent: Parent
    run_id: Callable[[], str]

    def is_in_use(self, mlflow: ModuleType) -> bool:
        """False where the trainer has named a store of its own."""
        ours, theirs = self.parent.uri, mlflow.get_tracking_uri()
        files = [file.resolve() for file in map(database_file, (ours, theirs)) if file]
        return files[0] == files[1] if len(files) == 2 else bool(ours.rstrip("/") == theirs.rstrip("/"))


_routes: list[_Route] = []  # of the trial that this process is running


@contextmanager
def _routed(route: _Route) -> Iterator[None]:
    """Have MLflow's module-level calls, and so its autologging, write to the trial's run."""
    _wrap_start_run()
    mlflow = sys.modules.get("mlflow")
    around = _active_run_id()  # The caller of `tune` may have a run open.
    if mlflow and around and not route.is_in_use(mlflow):
        yield
        return
    with environment_variables({"MLFLOW_TRACKING_URI": route.parent.uri}), ExitStack() as stack:
        _routes.append(route)
        stack.callback(_routes.remove, route)
        stack.callback(_end_runs, around)
        if mlflow and around:
            with suppress(Exception), _no_active_experiment():
                mlflow.start_run(route.run_id(), nested=True)
        yield


def _active_run_id() -> str | None:
    mlflow = sys.modules.get("mlflow")
    run = mlflow.active_run() if mlflow else None
    return run.info.run_id if run else None


def _end_runs(until: str | None) -> None:
    """The next trial would otherwise write to the runs that this one left open."""
    while _active_run_id() not in (until, None):
        with suppress(Exception):  # MLflow forgets the run before it asks the server.
            sys.modules["mlflow"].end_run()


def _start_trial_run(start_run: Callable[..., Any], _: None, arguments: Any, options: Any) -> Any:
    mlflow = sys.modules["mlflow"]
    names_a_run = any(arguments[:1]) or options.get("run_id") or options.get("parent_run_id")
    if not _routes or names_a_run or not _routes[-1].is_in_use(mlflow):
        return start_run(*arguments, **options)
    route = _routes[-1]
    if mlflow.active_run():  # A nested run shows only in the experiment of its parent.
        place = {} if arguments else {"experiment_id": route.parent.experiment_id}
        return start_run(*arguments, **place | options)
    kept = {key: options[key] for key in ("tags", "log_system_metrics") if key in options}
    with _no_active_experiment():
        return start_run(route.run_id(), **kept)


@functools.cache
def _wrap_start_run() -> None:
    """Wrap `start_run`, which every module-level call goes through, as soon as MLflow is imported.

    MLFLOW_RUN_ID would serve only the first call, and makes that fail after `set_experiment`.
    """

    def wrap(mlflow: ModuleType) -> None:
        for module in (mlflow, mlflow.tracking.fluent):
            wrapt.wrap_function_wrapper(module, "start_run", _start_trial_run)

    wrapt.register_post_import_hook(wrap, "mlflow")


@contextmanager
def _no_active_experiment() -> Iterator[None]:
    """MLflow resumes no run outside the active experiment, and has no call that reads or unsets that."""
    from mlflow.tracking import fluent

    active, fluent._active_experiment_id = fluent._active_experiment_id, None
    try:
        yield
    finally:
        fluent._active_experiment_id = active
