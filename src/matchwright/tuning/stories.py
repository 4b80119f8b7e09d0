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


def _rank_correlation(journal: Journal) -> float | None:
    ranks = journal.ranks()
    predicted = [trial for trial in journal.trials if trial.predicted_rank is not None]
    return _correlation([(t.predicted_rank or 0.0, ranks[t.name]) for t in predicted if t.name in ranks])


def summary(journal: Journal) -> dict[str, Any]:
    """What the cost model picked, how well it predicted, and why the run ended. `text` says it in words."""
    picks = Counter(trial.picked for trial in journal.trials)
    facts = {
        "new_configs": picks["draw"] + picks["mutation"] + picks["model"],
        "picked_by_model": picks["model"],
        "rank_correlation": _rank_correlation(journal),
        "trust": journal.generations[-1].trust if journal.generations else None,
        "generations_run": len(journal.generations),
        "generations_allowed": journal.header.generations,
        "stop_reason": journal.stop_reason,
        "base": _against_base(journal),
    }
    return facts | {"text": _in_words(facts)}


def summary_numbers(journal: Journal) -> dict[str, float]:
    """The summary's numbers, to be logged as metrics. Those that the run lacks are left out."""
    facts = summary(journal)
    if facts["base"] and facts["base"]["to_the_end"]:
        facts["gain_over_base"] = facts["base"]["gain"]
    return {key: float(value) for key, value in facts.items() if isinstance(value, int | float)}


def _in_words(facts: dict[str, Any]) -> str:
    sentences = []
    if facts["new_configs"]:
        sentences.append("The cost model picked {picked_by_model} of {new_configs} new configs.")
    if facts["rank_correlation"] is not None:
        sentences.append(
            "Its predicted ranks had a correlation of {rank_correlation:.2f} with the real ones."
        )
    if facts["stop_reason"]:
        sentences.append(
            "Stopped after {generations_run} of {generations_allowed} generations: {stop_reason}."
        )
    return " ".join(sentences).format(**facts)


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
        figures = {
            "best": scores[0] if scores else None,
            "median": statistics.median(scores) if scores else None,
        }
        generations.append(entry.model_dump() | figures)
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
    } | summary(journal)
