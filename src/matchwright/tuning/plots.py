"""Pictures of a story. They use no pyplot, so they need no display and leave no global state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from matchwright.tuning.configs import is_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Story = Mapping[str, Any]
_WINNER, _OTHERS = "#c2410c", "#b6bcc6"
_PICKED = {"base": "#111827", "draw": "#0f766e", "mutation": "#ca8a04", "model": "#2563eb", "kept": _OTHERS}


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


def plot_story(story: Story) -> dict[str, Figure]:
    """The figures `lineage`, `schedules` and `ranks`."""
    from matplotlib.figure import Figure

    figures = {}
    for name, draw in (("lineage", _lineage), ("schedules", _schedules), ("ranks", _ranks)):
        figures[name] = Figure(figsize=(7.5, 4.2), layout="constrained")
        draw(figures[name], story)
    return figures
