"""What a run did, for reports: as plain data, in words and in pictures."""

from __future__ import annotations

import itertools
import statistics
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from matchwright.tuning.configs import flatten, is_number
from matchwright.tuning.journal import Journal, TrialEntry

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Story = Mapping[str, Any]
_WINNER, _OTHERS = "#c2410c", "#b6bcc6"
_PICKED = {"base": "#111827", "draw": "#0f766e", "mutation": "#ca8a04", "model": "#2563eb", "kept": _OTHERS}
_TRIAL_FIELDS = ("name", "generation", "slot", "parent", "picked", "ending", "start", "stop", "score")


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
    judged = [trial for trial in journal.trials if trial.predicted_rank is not None and trial.name in ranks]
    predicted, measured = [one.predicted_rank or 0.0 for one in judged], [ranks[one.name] for one in judged]
    try:
        return round(statistics.correlation(predicted, measured), 4)
    except statistics.StatisticsError:
        return None


def _picks_against_controls(journal: Journal) -> tuple[int, int]:
    """Of the pairs of a model's pick and a like random one in the same wave: how many it won, of how many."""
    won = pairs = 0
    for entry in journal.generations:
        fresh = [
            one for one in journal.members(entry.generation) if not one.parent and one.ending != "failed"
        ]
        picks = [one for one in fresh if one.picked == "model"]
        controls = [one for one in fresh if one.picked in ("draw", "mutation")]
        for pick, control in itertools.product(picks, controls):
            # After the first wave, odd slots hold mutants of the best scouts, and even ones fresh draws.
            if not entry.generation or pick.slot % 2 == control.slot % 2:
                won += journal.merit(pick) > journal.merit(control)
                pairs += journal.merit(pick) != journal.merit(control)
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
        return {key: getattr(trial, key) for key in _TRIAL_FIELDS} | {"values": journal.tuned_values(trial)}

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


def plot_story(story: Story) -> dict[str, Figure]:
    """The figures `lineage`, `schedules` and `ranks`. Without pyplot, they need no display."""
    from matplotlib.figure import Figure

    figures = {}
    for name, draw in (("lineage", _lineage), ("schedules", _schedules), ("ranks", _ranks)):
        figures[name] = Figure(figsize=(7.5, 4.2), layout="constrained")
        draw(figures[name], story)
    return figures


def _literal(text: object) -> str:
    """Keeps a user's dollar signs from starting a formula."""
    return str(text).replace("$", r"\$")


def _scatter_by_pick(axes: Axes, trials: list[dict[str, Any]], x: str, y: str) -> None:
    for picked, colour in _PICKED.items():
        if chosen := [trial for trial in trials if trial["picked"] == picked]:
            axes.scatter([t[x] for t in chosen], [t[y] for t in chosen], 22, colour, label=picked, zorder=3)
    if trials:
        axes.legend(title="picked by", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _lineage(figure: Figure, story: Story) -> None:
    axes = figure.subplots()
    scored = {trial["name"]: trial for trial in story["trials"] if trial["score"] is not None}
    for trial in scored.values():
        if parent := scored.get(trial["parent"]):
            axes.plot(
                [parent["stop"], trial["stop"]],
                [parent["score"], trial["score"]],
                color=_WINNER if trial["winning"] else _OTHERS,
                linewidth=2.2 if trial["winning"] else 0.8,
                linestyle="-" if trial["picked"] == "kept" else "--",
                zorder=2 if trial["winning"] else 1,
            )
    _scatter_by_pick(axes, list(scored.values()), "stop", "score")
    axes.set(title="Lineage: the winner in orange, copies dashed", xlabel="step")
    axes.set_ylabel(_literal(story["objective"]))


def _schedule(axes: Axes, story: Story, key: str) -> None:
    values = [trial["values"][key] for trial in story["trials"]]
    numeric = all(map(is_number, values))
    levels = sorted({_literal(value) for value in values})

    def height(trial: Mapping[str, Any]) -> float:
        return trial["values"][key] if numeric else levels.index(_literal(trial["values"][key]))

    for trial in story["trials"]:
        axes.plot([trial["start"], trial["stop"]], [height(trial)] * 2, color=_OTHERS, linewidth=0.8)
    steps = [stage[end] for stage in story["schedule"] for end in ("start", "stop")]
    axes.plot(steps, [height(stage) for stage in story["schedule"] for _ in range(2)], color=_WINNER, lw=2.2)
    if not numeric:
        axes.set_yticks(range(len(levels)), levels)
    elif values and min(values) > 0 and max(values) > 20 * min(values):
        axes.set_yscale("log")
    axes.set_title(_literal(key), fontsize="medium")
    axes.locator_params(axis="x", nbins=4)


def _schedules(figure: Figure, story: Story) -> None:
    if not (keys := story["keys"]):
        figure.text(0.5, 0.5, "No key was tuned.", ha="center")
        return
    columns = min(len(keys), 3)
    rows = -(-len(keys) // columns)
    figure.set_size_inches(max(3.2 * columns, 5), 2.2 * rows + 0.8)
    for place, key in enumerate(keys, 1):
        _schedule(figure.add_subplot(rows, columns, place), story, key)
    figure.suptitle("Schedules: the winner in orange")
    figure.supxlabel("step", fontsize="medium")


def _ranks(figure: Figure, story: Story) -> None:
    axes = figure.subplots()
    trials = [trial for trial in story["trials"] if None not in (trial["rank"], trial["predicted_rank"])]
    _scatter_by_pick(axes, trials, "predicted_rank", "rank")
    axes.plot([0, 1], [0, 1], color=_OTHERS, linewidth=0.8)
    correlation = story["rank_correlation"]
    verdict = "too few predictions to judge" if correlation is None else f"correlation {correlation:.2f}"
    axes.set(title=f"Cost model: {verdict}", xlabel="predicted rank (1 is best)", ylabel="measured rank")
