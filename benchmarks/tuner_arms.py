"""The ways of tuning that the benchmark compares, each on the same number of training steps."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.tuner_tasks import Task
from matchwright.tuning import Journal, TrialRecord, TrialResult, Tuner, TuneSettings, run_trial
from matchwright.tuning.configs import flatten, nest
from matchwright.tuning.leaves import Choice, Ordered, Range
from matchwright.tuning.patient import with_patient_start
from matchwright.tuning.planner import trial_seeds
from matchwright.tuning.records import TrialPlan, read_checkpoint
from matchwright.tuning.space import Space
from matchwright.tuning.stories import summary

PLAIN = {"cost_model": {"enabled": False}}


def shapes(population: int, generations: int) -> dict[str, dict[str, Any]]:
    """Three ways to spend the steps of 8 members in 8 generations, or of 4 in 3."""
    no_scouts = {"population": population, "scouts": {"count": 0}}
    return {
        "even": no_scouts,
        "scouts": {
            "population": population - 1,
            "scouts": {"count": 4 * generations, "keep": population // 2},
        },
        "patient": no_scouts | patient(population, generations),
    }


def patient(population: int, generations: int) -> dict[str, Any]:
    settings = with_patient_start(TuneSettings(population=population, generations=generations))
    return settings.model_dump(include={"sizes", "exploit"})


@dataclass
class Outcome:
    score: float  # of the arm's own choice, on held-out data
    picked: float = 0.0  # the share of new configs that the cost model chose


class Bench:
    """One task and seed. Trials are deterministic, so those that arms have in common run once."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed = task, seed
        self._results: dict[tuple[object, ...], TrialResult] = {}
        self._held_out: dict[bytes, float] = {}

    def _run(self, record: TrialRecord) -> TrialResult:
        plan = record.plan
        key = (
            json.dumps(plan.config, sort_keys=True),
            plan.seed,
            plan.start,
            plan.stop,
            record.total,
            record.checkpoint,
        )
        if key not in self._results:
            self._results[key] = run_trial(self.task.trainer, record)
        result = self._results[key]
        if result.entry.ending == "failed":
            raise RuntimeError(result.entry.traceback)
        return replace(result, entry=result.entry.model_copy(update=dict(plan)))

    def _settings(self, changes: dict[str, Any]) -> TuneSettings:
        return TuneSettings.model_validate(self.task.settings.model_dump() | changes)

    def population(self, changes: dict[str, Any], memory: Sequence[Journal] = ()) -> Outcome:
        """Every step is charged, a scout's too, and no arm may take more than plain PBT."""
        task, spent = self.task, 0
        budget = task.settings.population * task.settings.generations * task.settings.steps
        tuner = Tuner(self._settings(changes), task.config, seed=self.seed, history=memory)
        while records := tuner.ask():
            for record in records:
                tuner.tell(self._run(record))
                spent += record.plan.stop - record.plan.start
        if spent > budget:
            raise RuntimeError(f"{changes} took {spent} steps of {budget}.")
        result, told = tuner.result(), summary(tuner.journal)
        if result.checkpoint not in self._held_out:
            self._held_out[result.checkpoint] = task.held_out(result.best.config, result.checkpoint)
        return Outcome(self._held_out[result.checkpoint], told["picked_by_model"] / told["new_configs"])

    def random_search(self) -> Outcome:
        return self.population(PLAIN | {"exploit": {"share": 0}})

    def tpe(self) -> Outcome:
        """Optuna's defaults with its median pruner, one trial after another until the steps are spent.

        Its first ten trials are random; eight of them are the first population of the other arms.
        """
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        settings = self._settings(PLAIN)
        study = optuna.create_study(
            direction=f"{settings.direction}imize",
            sampler=optuna.samplers.TPESampler(seed=self.seed),
            pruner=optuna.pruners.MedianPruner(),
        )
        space, first = Space(settings, {}), Tuner(settings, seed=self.seed).ask()
        for record in first:
            values = flatten(record.plan.config)
            study.enqueue_trial(
                {
                    path: leaf.encode(values[path]) if isinstance(leaf, Ordered) else values[path]
                    for path, leaf in space.leaves.items()
                }
            )
        budget, sign = settings.population * settings.generations, 1 if settings.direction == "max" else -1
        results: list[TrialResult] = []
        while len(results) < budget:
            trial, checkpoint = study.ask(), None
            config = nest({path: _suggest(trial, path, leaf) for path, leaf in space.leaves.items()})
            for stage in range(min(settings.generations, budget - len(results))):
                plan: dict[str, Any] = dict(first[0].plan)
                plan |= trial_seeds(self.seed, stage, trial.number)
                plan |= {
                    "config": config,
                    "start": stage * settings.steps,
                    "stop": (stage + 1) * settings.steps,
                }
                results.append(self._run(replace(first[0], plan=TrialPlan(**plan), checkpoint=checkpoint)))
                score, checkpoint = results[-1].entry.score, results[-1].checkpoint
                if score is not None:
                    trial.report(score, stage)
                if score is None or (stage + 1 < settings.generations and trial.should_prune()):
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
            else:
                study.tell(trial, score)

        usable = [result for result in results if result.entry.usable]
        best = max(usable, key=lambda result: (result.entry.stop, sign * (result.entry.score or 0)))
        return Outcome(self.task.held_out(best.entry.config, read_checkpoint(best.checkpoint) or b""))


def _suggest(trial: Any, path: str, leaf: object) -> Any:
    if isinstance(leaf, Range):
        suggest = trial.suggest_int if leaf.integer else trial.suggest_float
        return suggest(path, leaf.low, leaf.high, log=leaf.log)
    if isinstance(leaf, Choice):
        return leaf.values[trial.suggest_categorical(path, list(range(len(leaf.values))))]
    if isinstance(leaf, Ordered):
        return leaf.values[trial.suggest_int(path, 0, len(leaf.values) - 1)]
    raise ValueError(f"{path}: Optuna has no counterpart of a sampling function.")


def shuffled(journal: Journal, rng: np.random.Generator) -> Journal:
    """The same configs, with each generation's outcomes dealt out at random."""
    trials = []
    for generation in journal.generations:
        members = journal.members(generation.generation)
        for member, other in zip(members, rng.permutation(len(members)), strict=True):
            outcome = {"score": members[other].score, "ending": members[other].ending}
            trials.append(member.model_copy(update=outcome))
    return replace(journal, trials=trials)
