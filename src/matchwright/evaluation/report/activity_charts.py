"""The report's plots where resources come back. Each returns False if it has nothing to show."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MultipleLocator, PercentFormatter

from matchwright.data.arrays import Offsets
from matchwright.evaluation.report.activity import Activity
from matchwright.evaluation.report.palette import FAINT, OTHER, OWN
from matchwright.evaluation.report.study import Study
from matchwright.evaluation.wording import shortened

_MOST_PLACES = 12


def _time_of_day(axes: Axes, study: Study, activity: Activity) -> None:
    axes.set(xlabel=f"Time of day ({study.plays.episodes.time_zone})")
    low, high = axes.get_xlim()
    ticks = (1 / 12, 1 / 4, 1 / 2, 1, 2, 4)
    axes.xaxis.set_major_locator(MultipleLocator(next((t for t in ticks if high - low <= 7 * t), 6)))
    axes.xaxis.set_major_formatter(lambda hours, _: "{:02}:{:02}".format(*divmod(round(60 * hours), 60)))


def _busy(axes: Axes, study: Study) -> bool:
    activity = study.activity
    if not activity or not len(activity.moments):
        return False
    for (name, workload), colour in zip(activity.workloads.items(), (OWN, OTHER), strict=False):
        axes.plot(activity.moments, workload.busy, color=colour, label=shortened(name))
    axes.set(ylabel="Resources busy", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _time_of_day(axes, study, activity)
    return True


def _served_and_lost(
    axes: Axes, activity: Activity, bins: Offsets, edges: np.ndarray, orientation: str
) -> None:
    """`bins` has each arrival's bar. Those past the last bar are left out."""
    size = len(edges) - 1
    came = np.bincount(bins, minlength=size)[:size]
    styles = ({"fill": True, "color": OWN}, {"baseline": None, "color": OTHER, "linewidth": 1.5})
    axes.stairs(came, edges, fill=True, color=FAINT, label="lost", orientation=orientation)  # type: ignore[arg-type]
    for (name, workload), style, label in zip(
        activity.workloads.items(), styles, ("served", ""), strict=False
    ):
        served = np.bincount(bins, workload.is_served, size)[:size]
        label = label or f"served by {shortened(name, 14)}"
        axes.stairs(served, edges, label=label, orientation=orientation, **style)  # type: ignore[arg-type]


def _by_hour(axes: Axes, study: Study) -> bool:
    activity = study.activity
    if not activity:
        return False
    bins = (activity.hours / activity.stretch + 1e-9).astype(np.int64)
    edges = np.arange(bins.min(), bins.max() + 2) * activity.stretch
    _served_and_lost(axes, activity, bins - bins.min(), edges, "vertical")
    axes.set(ylabel="Arrivals, in all episodes")
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    _time_of_day(axes, study, activity)
    return True


def _by_place(axes: Axes, study: Study) -> bool:
    episodes = study.plays.episodes
    if not study.activity or episodes.origin is None:
        return False
    requests = np.bincount(episodes.origin)
    ranked = np.argsort(-requests, kind="stable")
    shown = ranked[: min(_MOST_PLACES, np.count_nonzero(requests))]
    bins = np.argsort(ranked)[episodes.origin]
    _served_and_lost(axes, study.activity, bins, np.arange(len(shown) + 1) - 0.5, "horizontal")
    axes.set(xlabel="Requests, in all episodes", ylim=(len(shown) - 0.5, -0.5))
    axes.set_yticks(np.arange(len(shown)), [shortened(episodes.place_ids[place], 14) for place in shown])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_position((0.24, 0.17, 0.73, 0.7))
    return True


def _waits(axes: Axes, study: Study) -> bool:
    workloads = study.activity.workloads if study.activity else {}
    for (name, workload), colour in zip(workloads.items(), (OWN, OTHER), strict=False):
        if workload.waits is not None and len(workload.waits):
            shares = np.linspace(0, 1, 201)
            axes.plot(np.quantile(workload.waits, shares), shares, color=colour, label=shortened(name))
    axes.set(xlabel="Wait for the pick-up (seconds)", ylabel="Served within it", ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return bool(axes.lines)


ACTIVITY_CHARTS: dict[str, Callable[[Axes, Study], bool]] = {
    "busy": _busy,
    "by_hour": _by_hour,
    "by_place": _by_place,
    "waits": _waits,
}
