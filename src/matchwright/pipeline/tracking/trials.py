"""A tuning in MLflow: a nested run for each trial, and the figures of the whole on their parent."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchwright.pipeline.tracking.client import (
    DESCRIPTION,
    PARENT,
    Point,
    log,
    param_text,
    safe_key,
    search,
)
from matchwright.pipeline.tracking.observer import RUNNING, Parent, open_trial_run, trial_tags
from matchwright.pipeline.tracking.store import run_page, without_credentials
from matchwright.tuning import plot_story, story
from matchwright.tuning.configs import flatten
from matchwright.tuning.journal import Journal, TrialEntry, TrialPlan
from matchwright.tuning.stories import summary, summary_numbers

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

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


class TrialRuns:
    """Brings MLflow up to date with a tuning. It starts from what MLflow has, so nothing doubles.

    After any error, make a new one.

    Args:
        client: Of the store that holds `parent`.
        parent: The run to nest the trials in.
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
                self._runs[plan.name] = open_trial_run(self._client, self._parent, plan, started, folder)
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
        tags = trial_tags(self._parent, trial)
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
