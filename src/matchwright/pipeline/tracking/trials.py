"""The listener that logs a tuning as nested MLflow runs, for projects and for `tune()` alike."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.pipeline.tracking.client import DESCRIPTION, Point, log, search
from matchwright.pipeline.tracking.provenance import flatten
from matchwright.pipeline.tracking.store import run_page, without_credentials
from matchwright.tuning import Listener, plot_story, story
from matchwright.tuning.journal import Journal
from matchwright.tuning.records import GenerationEntry, TrialEntry
from matchwright.tuning.stories import summary, summary_numbers

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_STATUS = {"completed": "FINISHED", "stopped": "FINISHED", "infeasible": "KILLED", "failed": "FAILED"}
_ORIGINS = {
    "base": "Its config is the base config.",
    "draw": "Its config is a random draw.",
    "mutation": "Its config is a random mutation.",
    "model": "The cost model picked its config.",
    "kept": "It kept its config.",
}


class TrialListener(Listener):
    """It starts from what MLflow has under the parent run, so nothing doubles.

    `tune()` calls it through MlflowListener. A project's logger process calls it as the journal grows, so
    that training never waits for MLflow.
    """

    def __init__(self, client: MlflowClient, parent: Run) -> None:
        self._client, self._parent = client, parent
        children = search(client, parent.info.experiment_id, {"mlflow.parentRunId": parent.info.run_id})
        self._runs = {run.data.tags["trial"]: run for run in children if "trial" in run.data.tags}
        self._statuses = {name: run.info.status for name, run in self._runs.items()}
        self._ranked = {name for name, run in self._runs.items() if "rank" in run.data.metrics}
        self._closed_generations = 0

    def on_start(self, journal: Journal) -> None:
        self.catch_up(journal)

    def on_trial(self, trial: TrialEntry) -> None:
        if self._statuses.get(trial.name) != _STATUS[trial.ending]:
            self._log_trial(trial)

    def on_generation(self, generation: GenerationEntry, journal: Journal) -> None:
        self.catch_up(journal)

    def catch_up(self, journal: Journal) -> None:
        for trial in journal.trials:
            self.on_trial(trial)
        for entry in journal.generations[self._closed_generations :]:
            if not journal.is_closed(entry.generation):
                break
            self._close_generation(journal, entry.generation)
            self._closed_generations += 1

    def _log_trial(self, trial: TrialEntry) -> None:
        ended = round(trial.finished_at * 1000) if trial.finished_at else self._parent.info.start_time
        tags = {
            "mlflow.parentRunId": self._parent.info.run_id,
            "trial": trial.name,
            "generation": str(trial.generation),
            "parent_trial": trial.parent or "",
            "picked": trial.picked,
            "ending": trial.ending,
            "reason": without_credentials(trial.reason)[:5000],
        }
        donor = self._runs.get(trial.parent or "")
        if donor:
            tags["parent_trial_run"] = donor.info.run_id
        is_new = trial.name not in self._runs
        if is_new:
            started = ended - round((trial.seconds or 0) * 1000)
            experiment = self._parent.info.experiment_id
            self._runs[trial.name] = self._client.create_run(experiment, started, tags, trial.name)
        run = self._runs[trial.name]
        single = {"score": trial.score, "predicted_rank": trial.predicted_rank, "seconds": trial.seconds}
        points = [(key, value, trial.step) for key, value in single.items() if value is not None]
        params = flatten(trial.config) | {"trial.seed": trial.seed}
        params |= {"trial.start": trial.start, "trial.stop": trial.stop}
        log(self._client, run, [*points, *_curves(trial)], params, None if is_new else tags)
        if trial.traceback:
            self._client.log_text(run.info.run_id, without_credentials(trial.traceback), "traceback.txt")
        self._client.set_terminated(run.info.run_id, _STATUS[trial.ending], ended)
        self._statuses[trial.name] = _STATUS[trial.ending]

    def _close_generation(self, journal: Journal, generation: int) -> None:
        members, ranks, entry = journal.members(generation), journal.ranks(), journal.generations[generation]
        for trial in members:
            if trial.name in ranks and trial.name not in self._ranked:
                run, rank = self._runs[trial.name], ranks[trial.name]
                description = {DESCRIPTION: self._description(trial, rank)}
                log(self._client, run, [("rank", rank, trial.step)], tags=description)
                self._ranked.add(trial.name)
        scores = [trial.score for trial in members if trial.usable and trial.score is not None]
        figures = {
            "best_score": (max if journal.header.direction == "max" else min)(scores, default=None),
            "mean_score": sum(scores) / len(scores) if scores else None,
            "members": len(members),
            "candidates": entry.candidates,
            "rejected": sum(entry.rejected.values()),
            "steering": entry.steering,
            "trust": entry.trust,
        } | {f"rejected_by/{reason}": count for reason, count in entry.rejected.items()}
        points = [(f"tuning/{key}", value, generation) for key, value in figures.items() if value is not None]
        log(self._client, self._parent, points)

    def _description(self, trial: TrialEntry, rank: float) -> str:
        """Markdown for the top of the trial's page."""
        origin = "It has no parent trial."
        parent = self._runs.get(trial.parent or "")
        if parent:
            page = run_page(parent.info.experiment_id, parent.info.run_id)
            origin = f"It went on from the checkpoint of [{trial.parent}]({page})."
        result = f"It ranked {rank:.2f} in its generation, where 0 is the worst and 1 the best."
        if trial.predicted_rank is not None:
            result += f" The cost model predicted {trial.predicted_rank:.2f}."
        return f"{origin} {_ORIGINS.get(trial.picked, '')} {result}"

    def on_finish(self, journal: Journal) -> None:
        """Add the winner's whole curves and schedule, what the cost model did, and the plots."""
        self.catch_up(journal)
        schedule = journal.schedule()
        points = [(f"winner/{key}", value, step) for one in schedule for key, value, step in _curves(one)]
        for trial in schedule:
            config = flatten(trial.config)
            numbers = {key: config.get(key) for key in journal.header.keys}
            points += [
                (f"winner/schedule/{key}", value, trial.start)
                for key, value in numbers.items()
                if isinstance(value, int | float)
            ]
        last = len(journal.generations) - 1
        points += [(f"tuning/{key}", value, last) for key, value in summary_numbers(journal).items()]
        tags = {"tuning": summary(journal)["text"]} | ({"winner": schedule[-1].name} if schedule else {})
        log(self._client, self._parent, points, tags=tags)
        with tempfile.TemporaryDirectory() as folder:
            for name, figure in plot_story(story(journal)).items():
                figure.savefig(Path(folder, f"{name}.png"))
            self._client.log_artifacts(self._parent.info.run_id, folder, "tuning")


def _curves(trial: TrialEntry) -> Iterator[Point]:
    for prefix, curve in (("train", trial.progress), ("validation", trial.evaluations)):
        for step, metrics in curve:
            for key, value in metrics.items():
                yield f"{prefix}/{key}", value, step
