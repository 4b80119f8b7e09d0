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
    """The base config beside the best that trained as far, scored on the same examples."""
    base = journal.base_trial()
    if base is None:
        return None
    best = journal.best_first(journal.peers(base.generation))[0]
    return {
        "trial": base.name,
        "generation": base.generation,
        "step": base.stop,
        "score": base.score,
        "best_score": best.score,
        "gain": journal.merit(best) - journal.merit(base),
        "to_the_end": base.generation == len(journal.generations) - 1,
    }


def _rank_correlation(journal: Journal) -> float | None:
    ranks = journal.ranks()
    predicted = [trial for trial in journal.trials if trial.predicted_rank is not None]
    return _correlation([(t.predicted_rank or 0.0, ranks[t.name]) for t in predicted if t.name in ranks])


def _picks_against_controls(journal: Journal) -> tuple[int, int]:
    """Of the pairs of a model's pick and a random one in the same wave: how many it won, of how many."""
    won = pairs = 0
    for entry in journal.generations:
        fresh = [
            one for one in journal.members(entry.generation) if not one.parent and one.ending != "failed"
        ]
        controls = [journal.merit(one) for one in fresh if one.picked in ("draw", "mutation")]
        for merit in (journal.merit(one) for one in fresh if one.picked == "model"):
            won += sum(merit > control for control in controls)
            pairs += sum(merit != control for control in controls)
    return won, pairs


def summary(journal: Journal) -> dict[str, Any]:
    """What mattered in a `journal`, what the model added, and why the run ended. `text` says it."""
    picks, generations = Counter(trial.picked for trial in journal.trials), journal.generations
    won, pairs = _picks_against_controls(journal)

    def last(key: str) -> Any:
        return next(
            (value for one in reversed(generations) if (value := getattr(one, key)) not in (None, {})), None
        )

    facts = {
        "scouts": len(journal.scouts()),
        "new_configs": picks["draw"] + picks["mutation"] + picks["model"],
        "picked_by_model": picks["model"],
        "wins_over_random": round(won / pairs, 4) if pairs else None,
        "rank_correlation": _rank_correlation(journal),
        "trust": last("trust"),
        "persistence": last("persistence"),
        "importance": last("importance") or {},
        "generations_run": generations[-1].number if generations else 0,
        "generations_allowed": journal.header.generations,
        "stop_reason": journal.stop_reason,
        "base": _against_base(journal),
    }
    return facts | {"text": _in_words(facts)}


def summary_numbers(journal: Journal) -> dict[str, float]:
    """The numbers in the summary of a `journal`, as metrics. Those that the run lacks are left out."""
    facts = summary(journal)
    if facts["base"] and facts["base"]["to_the_end"]:
        facts["gain_over_base"] = facts["base"]["gain"]
    return {key: float(value) for key, value in facts.items() if isinstance(value, int | float)}


def _in_words(facts: dict[str, Any]) -> str:
    sentences = []
    if facts["new_configs"]:
        sentences.append(
            f"The cost model picked {facts['picked_by_model']} of {facts['new_configs']} new configs."
        )
    if facts["wins_over_random"] is not None:
        sentences.append(f"Its picks beat random ones in {facts['wins_over_random']:.0%} of pairs.")
    if facts["importance"]:
        shares = ", ".join(f"{key} ({share:.0%})" for key, share in facts["importance"].items())
        sentences.append(f"What mattered most: {shares}.")
    if facts["stop_reason"]:
        run, allowed = facts["generations_run"], facts["generations_allowed"]
        sentences.append(f"Stopped after {run} of {allowed} generations: {facts['stop_reason']}.")
    return " ".join(sentences)


def described(journal: Journal) -> str:
    """The best score in a `journal`, its schedule and the summary, to be printed."""
    header, schedule, shown = journal.header, journal.schedule(), None
    lines = [f"Best {header.objective}: {schedule[-1].score:.6g} ({schedule[-1].name}). Its schedule:"]
    for trial in schedule:
        if trial.config != shown:
            shown, flat = trial.config, flatten(trial.config)
            values = [
                (key, f"{value:.4g}" if isinstance(value, float) else value) for key, value in flat.items()
            ]
            tuned = ", ".join(f"{key}={value}" for key, value in values if key in header.keys)
            lines.append(f"  from step {trial.start}: {tuned or 'the base config'}")
    return "\n".join(filter(None, [*lines, summary(journal)["text"]]))


def story(journal: Journal, winner: str | None = None) -> dict[str, Any]:
    """A run as plain data: lineage, predicted and measured ranks, what mattered, and a schedule.

    Args:
        journal: Of the run.
        winner: The trial whose schedule to give; by default the best.
    """
    header, ranks, schedule = journal.header, journal.ranks(), journal.schedule(winner)
    winning = {trial.name for trial in schedule}

    def row(trial: TrialEntry) -> dict[str, Any]:
        flat = flatten(trial.config)
        values = {key: flat.get(key) for key in header.keys}
        return {key: getattr(trial, key) for key in _TRIAL_FIELDS} | {"values": values}

    generations = []
    for entry in journal.generations:
        members = journal.best_first(journal.members(entry.generation))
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
            row(trial)
            | {"reason": trial.reason, "rank": ranks.get(trial.name), "predicted_rank": trial.predicted_rank}
            | {"winning": trial.name in winning}
            for trial in journal.trials
        ],
        "schedule": [row(trial) | {"metrics": dict(trial.metrics)} for trial in schedule],
        "progress": [metrics | {"step": step} for trial in schedule for step, metrics in trial.progress],
        "evaluations": [
            metrics | {"step": step} for trial in schedule for step, metrics in trial.evaluations
        ],
        "generations": generations,
    } | summary(journal)
