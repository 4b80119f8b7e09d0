"""The report's plots. Each function draws one on the axes, or returns False if it has nothing to show."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, MultipleLocator, NullLocator, PercentFormatter

from matchwright.bounds.optima import ratios
from matchwright.data.arrays import Offsets
from matchwright.evaluation.brief import FAINT, OPTIMUM, OTHER, OWN, shortened
from matchwright.evaluation.report.study import Activity, Study
from matchwright.evaluation.report.tuning_story import gradient_flow, series
from matchwright.problems import Trait

Chart = Callable[..., bool]


def coloured(study: Study) -> list[tuple[str, str]]:
    """The selected policy and its opponent, each with its colour."""
    return list(zip(study.pair, (OWN, OTHER), strict=False))


def shares_up(axes: Axes, **labels: str) -> None:
    """Label the axes, of which the upright one runs from 0 to 100%."""
    axes.set(ylim=(-0.03, 1.03), **labels)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _differences(axes: Axes, study: Study) -> bool:
    if not study.opponent:
        return False
    outcomes, selected = study.rollouts.outcomes, study.summary.selected
    gaps = outcomes[selected].value - outcomes[study.opponent].value
    gaps = gaps[np.abs(gaps) > 1e-12 * outcomes[selected].value]
    if not len(gaps):
        return False
    # One edge lies at 0, so that no bar mixes wins with losses.
    width = (max(gaps.max(), 0) - min(gaps.min(), 0)) / 30
    for side, name, colour in ((1, selected, OWN), (-1, study.opponent, OTHER)):
        sizes = side * gaps[side * gaps > 0]
        if len(sizes):
            counts = np.bincount((sizes / width).astype(np.int64))
            edges = side * width * np.arange(len(counts) + 1)
            axes.stairs(counts, edges, fill=True, color=colour, label=f"{shortened(name)} won")
    unit = f" ({shortened(study.summary.unit)})" if study.summary.unit else ""
    axes.set(xlabel=f"Difference in an episode's value{unit}", ylabel="Episodes")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    if width > 100:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return True


def _ratios(axes: Axes, study: Study) -> bool:
    if study.summary.gap_scale or len(study.rollouts.episodes) < 2:
        return False
    optimum = study.rollouts.optima.value
    shares = np.linspace(0, 1, min(len(optimum), 201))
    for name, colour in coloured(study):
        ratio = ratios(study.rollouts.outcomes[name].value, optimum)
        axes.plot(shares, np.quantile(ratio, shares), color=colour, label=shortened(name))
    label = "Ratio to the optimum" if study.summary.exact else "Ratio to the upper bound"
    axes.set(xlabel="Episodes, from each policy's worst to its best", ylabel=label)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(lambda ratio, _: f"{100 * ratio:g}%")
    return True


def _safety(axes: Axes, study: Study) -> bool:
    if not study.safety:
        return False
    points = study.safety.points
    rhos = [point.rho for point in points]
    axes.plot(rhos, [point.ratio for point in points], "o-", color=OWN, label="mean ratio")
    axes.plot(rhos, [point.worst_ratio for point in points], "s--", color=OTHER, label="worst ratio")
    axes.plot(rhos, [point.overridden for point in points], "^:", color=OPTIMUM, label="overridden")
    shares_up(axes, xlabel="rho (0 is no guard)")
    return True


def _over_steps(axes: Axes, study: Study, label: str, lines: list[tuple[str, np.ndarray, str, str]]) -> bool:
    steps = study.behaviour.steps
    for name, shares, colour, style in lines:
        axes.plot(steps, shares, style if len(steps) > 1 else "o", color=colour, label=shortened(name))
    shares_up(axes, xlabel="Arrival", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return bool(len(steps))


def _forecasts(axes: Axes, study: Study) -> bool:
    rows = study.forecasts
    if len(rows) < 2:
        return False
    numbers, marker = np.arange(1, len(rows) + 1), "o" if len(rows) <= 40 else ""
    for label, counts, colour, style in (
        ("came", study.rollouts.episodes.arrival_counts, OPTIMUM, "-"),
        ("forecast at the start", rows[:, 0], OTHER, "--"),
        ("halfway", rows[:, 1], OWN, ":"),
    ):
        axes.plot(numbers, counts, style, marker=marker, color=colour, label=label)
    axes.set(xlabel="Test episode", ylabel="Arrivals")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return True


def _capacity(axes: Axes, study: Study) -> bool:
    if study.rollouts.problem.has(Trait.NEEDS_CLOCK):  # What comes back is shown as the share that is busy.
        return False
    habits = study.behaviour.policies
    lines = [(name, habits[name].capacity_used, colour, "-") for name, colour in coloured(study)]
    lines.append(("hindsight", study.behaviour.optimum.capacity_used, OPTIMUM, "--"))
    return _over_steps(axes, study, "Capacity used", lines)


def _agreement(axes: Axes, study: Study) -> bool:
    own = study.behaviour.policies[study.summary.selected]
    lines = [
        ("with hindsight", own.agreement_with_optimum, OPTIMUM, "--"),
        ("with greedy", own.agreement_with_greedy, OTHER, "-"),
    ]
    return _over_steps(axes, study, "Same decision", lines)


def _tuning(axes: Axes, study: Study) -> bool:
    trials = [trial for trial in (study.tuning or {}).get("trials", []) if trial["score"] is not None]
    if not study.tuning or not trials:
        return False
    places = {trial["name"]: (trial["stop"], trial["score"]) for trial in trials}
    # One line with gaps draws every parent-child link at once.
    links = [
        place
        for trial in trials
        for place in (places.get(trial["parent"], (np.nan, np.nan)), places[trial["name"]], (np.nan, np.nan))
    ]
    axes.plot(*zip(*links, strict=True), ".-", color=FAINT, linewidth=0.7, label="all trials")
    winners = sorted(places[trial["name"]] for trial in trials if trial["winning"])
    if winners:
        axes.plot(*zip(*winners, strict=True), "o-", color=OWN, label="the winner's ancestors")
    axes.set(xlabel="Episodes trained", ylabel=f"Validation {study.tuning['objective']}")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return True


def _gradients(axes: Axes, study: Study) -> bool:
    flows = [flow for flow in gradient_flow(study.tuning) if flow.mean > 0] if study.tuning else []
    if not flows:
        return False
    rows = np.arange(len(flows))
    axes.plot([flow.mean for flow in flows], rows, "o", color=OWN, label="mean")
    axes.plot([flow.largest for flow in flows], rows, "D", color=OTHER, label="largest")
    axes.set(xscale="log", xlabel="Absolute gradient", ylim=(len(flows) - 0.5, -0.5))
    axes.set_yticks(rows, [shortened(flow.layer) for flow in flows], fontsize=min(9, 130 / len(flows)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_position((0.33, 0.17, 0.63, 0.7))
    return True


def _gradient_norm(axes: Axes, study: Study) -> bool:
    progress = study.tuning["progress"] if study.tuning else []
    for key, label, colour in (
        ("grad_norm", "before clipping", OTHER),
        ("grad_norm_clipped", "after", OWN),
    ):
        steps, norms = series(progress, key)
        if steps:
            axes.plot(steps, norms, ".-", color=colour, linewidth=1, markersize=3, label=label)
    axes.set(xlabel="Episodes of training", ylabel="Gradient norm")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return bool(axes.lines)


def _time_of_day(axes: Axes, study: Study) -> None:
    axes.set(xlabel=f"Time of day ({study.rollouts.episodes.time_zone})")
    low, high = axes.get_xlim()
    ticks = (1 / 12, 1 / 4, 1 / 2, 1, 2, 4)
    axes.xaxis.set_major_locator(MultipleLocator(next((t for t in ticks if high - low <= 7 * t), 6)))
    axes.xaxis.set_major_formatter(lambda hours, _: "{:02}:{:02}".format(*divmod(round(60 * hours), 60)))


def _busy(axes: Axes, study: Study) -> bool:
    activity = study.activity
    if not activity or not len(activity.moments):
        return False
    for name, colour in coloured(study):
        axes.plot(activity.moments, activity.workloads[name].busy, color=colour, label=shortened(name))
    shares_up(axes, ylabel="Resources busy")
    _time_of_day(axes, study)
    return True


def served_and_lost(
    axes: Axes, activity: Activity, bins: Offsets, edges: np.ndarray, orientation: Any
) -> None:
    """`bins` has each arrival's bar. Those past the last bar are left out."""

    def bars(weights: np.ndarray | None, **style: Any) -> None:
        counts = np.bincount(bins, weights, len(edges))[: len(edges) - 1]
        axes.stairs(counts, edges, orientation=orientation, **style)

    (_, own), *others = activity.workloads.items()
    bars(None, fill=True, color=FAINT, label="lost")
    bars(own.is_served, fill=True, color=OWN, label="served")
    for name, other in others:
        bars(
            other.is_served,
            baseline=None,
            color=OTHER,
            linewidth=1.5,
            label=f"served by {shortened(name, 14)}",
        )


def _by_hour(axes: Axes, study: Study) -> bool:
    activity = study.activity
    if not activity:
        return False
    bins = (activity.hours / activity.stretch + 1e-9).astype(np.int64)
    edges = np.arange(bins.min(), bins.max() + 2) * activity.stretch
    served_and_lost(axes, activity, bins - bins.min(), edges, "vertical")
    axes.set(ylabel="Arrivals, in all episodes")
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    _time_of_day(axes, study)
    return True


CHARTS: tuple[Chart, ...] = (
    _differences,
    _ratios,
    _forecasts,
    _safety,
    _capacity,
    _agreement,
    _busy,
    _by_hour,
    _tuning,
    _gradients,
    _gradient_norm,
)
"""Those of every environment. Each is stored under its function's name."""
