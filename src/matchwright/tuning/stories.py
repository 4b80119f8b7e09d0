"""A journal as plain data, for reports and plots."""

import statistics
from collections import Counter
from typing import Any

from matchwright.tuning.configs import flatten
from matchwright.tuning.journal import Journal
from matchwright.tuning.records import TrialEntry

_TRIAL_FIELDS = ("name", "generation", "slot", "parent", "picked", "ending", "start", "stop", "score")


def _correlation(pairs: list[tuple[float, float]]) -> float | None:
    try:
        return round(statistics.correlation([x for x, _ in pairs], [y for _, y in pairs]), 4)
    except statistics.StatisticsError:
        return None


def _against_base(journal: Journal) -> dict[str, Any] | None:
    """The base config beside its generation's best: equal steps, scored on the same examples."""
    base = journal.base_trial()
    if base is None:
        return None
    best = journal._best_first(journal.members(base.generation))[0]
    return {
        "trial": base.name,
        "generation": base.generation,
        "score": base.score,
        "best_score": best.score,
        "gain": journal._merit(best) - journal._merit(base),
        "to_the_end": base.generation == len(journal.generations) - 1,
    }


def _summary(journal: Journal) -> dict[str, Any]:
    picks = Counter(trial.picked for trial in journal.trials)
    return {
        "new_configs": picks["draw"] + picks["mutation"] + picks["model"],
        "picked_by_model": picks["model"],
        "trust": journal.generations[-1].trust if journal.generations else None,
        "generations_run": len(journal.generations),
        "generations_allowed": journal.header.generations,
        "stop_reason": journal.stop_reason,
        "base": _against_base(journal),
    }


def story(journal: Journal, winner: str | None = None) -> dict[str, Any]:
    """Lineage, predicted and measured ranks, and the schedule of `winner` (by default the best)."""
    header, ranks, schedule = journal.header, journal.ranks(), journal.schedule(winner)
    winning = {trial.name for trial in schedule}

    def described(trial: TrialEntry) -> dict[str, Any]:
        flat = flatten(trial.config)
        values = {key: flat.get(key) for key in header.keys}
        return {key: getattr(trial, key) for key in _TRIAL_FIELDS} | {"values": values}

    generations = []
    for entry in journal.generations:
        members = journal._best_first(journal.members(entry.generation))
        scores = [trial.score for trial in members if trial.score is not None]
        summary = {
            "best": scores[0] if scores else None,
            "median": statistics.median(scores) if scores else None,
        }
        generations.append(entry.model_dump() | summary)
    predicted = [(t.predicted_rank, t.name) for t in journal.trials if t.predicted_rank is not None]
    return {
        "objective": header.objective,
        "direction": header.direction,
        "keys": list(header.keys),
        "winner": schedule[-1].name if schedule else None,
        "trials": [
            described(trial)
            | {"reason": trial.reason, "rank": ranks.get(trial.name), "predicted_rank": trial.predicted_rank}
            | {"winning": trial.name in winning}
            for trial in journal.trials
        ],
        "schedule": [described(trial) | {"metrics": dict(trial.metrics)} for trial in schedule],
        "progress": [metrics | {"step": step} for trial in schedule for step, metrics in trial.progress],
        "evaluations": [
            metrics | {"step": step} for trial in schedule for step, metrics in trial.evaluations
        ],
        "generations": generations,
        "rank_correlation": _correlation([(rank, ranks[name]) for rank, name in predicted if name in ranks]),
    } | _summary(journal)
