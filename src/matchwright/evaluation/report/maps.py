"""The report's plots of a fleet. Maps are drawn from the log alone, with no tiles to fetch."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import EngFormatter, PercentFormatter

from matchwright.data.arrays import SKIP, Floats
from matchwright.data.coordinates import kilometres
from matchwright.data.travel import Travel
from matchwright.evaluation.brief import FAINT, OPTIMUM, OTHER, OWN, shortened
from matchwright.evaluation.environments.dispatch import FleetUse, measure_fleet_use
from matchwright.evaluation.report.charts import Chart, coloured, served_and_lost, shares_up
from matchwright.evaluation.report.study import Study

_MOST_BARS, _MOST_SHOWN, _MOST_NAMED, _MOST_ARROWS = 12, 1200, 6, 60
_LABEL = {"boxstyle": "square,pad=0.1", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
_DISTRICTS = 14
"""Moves are gathered into a grid of this many squares a side, since few join the same two cells."""

_LEFT_OUT = 0.01
"""The share of requests that may lie beyond each edge, so that a few far ones do not shrink the city."""


def fleet_use(study: Study, name: str) -> FleetUse:
    """Under the policy `name`."""
    rollouts = study.rollouts
    return measure_fleet_use(rollouts.played_by(name), rollouts.problem, rollouts.outcomes[name])


def _by_place(axes: Axes, study: Study) -> bool:
    episodes = study.rollouts.episodes
    assert study.activity and episodes.origin is not None
    requests = np.bincount(episodes.origin)
    ranked = np.argsort(-requests, kind="stable")
    shown = ranked[: min(_MOST_BARS, np.count_nonzero(requests))]
    bins = np.argsort(ranked)[episodes.origin]
    served_and_lost(axes, study.activity, bins, np.arange(len(shown) + 1) - 0.5, "horizontal")
    axes.set(xlabel="Requests, in all episodes", ylim=(len(shown) - 0.5, -0.5))
    axes.set_yticks(np.arange(len(shown)), [shortened(episodes.place_ids[place], 14) for place in shown])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_position((0.24, 0.17, 0.73, 0.7))
    return True


def _waits(axes: Axes, study: Study) -> bool:
    assert study.activity
    shares = np.linspace(0, 1, 201)
    for name, colour in coloured(study):
        if (waits := study.activity.workloads[name].waits) is not None and len(waits):
            axes.plot(np.quantile(waits, shares), shares, color=colour, label=shortened(name))
    shares_up(axes, xlabel="Wait for the pick-up (seconds)", ylabel="Served within it")
    return bool(axes.lines)


def lay_out(travel: Travel, requests: Floats) -> Floats:
    """[P, 2] positions, or NaN for a place that is not shown: kilometres for cells, minutes for zones.

    Zones have no coordinates, so they are placed by classical scaling (Torgerson, 1952) of their drive times.
    Those with most `requests` are placed best.
    """
    positions = np.full((len(requests), 2), np.nan)
    if cells := travel.cells:
        middle = cells.region.middle
        north, east = cells.centres[:, 0] - middle[0], (cells.centres[:, 1] - middle[1] + 180) % 360 - 180
        positions[:-1] = np.column_stack((east, north)) * kilometres(middle, middle + np.eye(2)[::-1])
        return positions
    minutes = np.minimum(travel.duration, travel.duration.T) / 60
    np.fill_diagonal(minutes, 0.0)
    shown = np.argsort(-requests, stable=True)[:_MOST_SHOWN]
    shown = shown[np.isfinite(minutes[shown][:, shown]).sum(axis=1) >= min(len(shown), 2)]
    if len(shown) < 2:
        return positions
    minutes, weight = minutes[np.ix_(shown, shown)], np.sqrt(requests[shown] + 1.0)
    squares = np.minimum(minutes, 1.5 * minutes[np.isfinite(minutes)].max()) ** 2
    weight /= weight.sum()
    centring = np.eye(len(shown)) - weight
    products = -0.5 * centring @ squares @ centring.T
    sizes, axes = np.linalg.eigh(products * np.sqrt(np.outer(weight, weight)))
    placed = (axes * np.sqrt(sizes.clip(min=0.0)))[:, :-3:-1] / np.sqrt(weight)[:, None]
    # The signs of eigenvectors, and their last digits, differ between machines.
    positions[shown] = (placed * np.where(placed[0] < 0, -1, 1)).round(3)
    return positions


def _background(axes: Axes, study: Study) -> tuple[Floats, Floats] | None:
    """Frame the city. Returns each place's position and its requests, or None if there is no map."""
    episodes = study.rollouts.episodes
    assert episodes.origin is not None and episodes.destination is not None
    travel, count = Travel.of(episodes), len(episodes.place_ids)
    requests = np.bincount(episodes.origin, minlength=count).astype(float)
    positions = lay_out(travel, requests + np.bincount(episodes.destination, minlength=count))
    ends = positions[np.concatenate((episodes.origin, episodes.destination))]
    ends = ends[~np.isnan(ends[:, 0])]
    if not len(ends):
        return None
    low, high = np.quantile(ends, [_LEFT_OUT, 1 - _LEFT_OUT], axis=0, method="nearest")
    middle, half = (low + high) / 2, 0.58 * (high - low).max() or 1.0
    positions[(np.abs(positions - middle) > half).any(axis=1)] = np.nan
    axes.figure.set_size_inches(4.6, 4.6)  # type: ignore[union-attr]
    axes.set_position((0.13, 0.1, 0.8, 0.8))
    axes.set(xlim=(middle[0] - half, middle[0] + half), ylim=(middle[1] - half, middle[1] + half))
    if travel.cells:
        lat, lon = travel.cells.region.middle
        axes.set(xlabel=f"km east of {lat:.3f}, {lon:.3f}", ylabel="km north")
        return positions, requests
    axes.set(xlabel="Minutes of driving")
    named: list[int] = []
    for place in np.argsort(-requests, stable=True)[: 4 * _MOST_NAMED]:
        is_apart = np.all(np.abs(positions[named] - positions[place]).max(axis=1) > 0.16 * half)
        if is_apart and len(named) < _MOST_NAMED and not np.isnan(positions[place, 0]):
            named.append(place)
            name = shortened(episodes.place_ids[place], 14)
            axes.annotate(
                name, positions[place], (0, 13), textcoords="offset points", ha="center", bbox=_LABEL
            )
    return positions, requests


def _discs(axes: Axes, positions: Floats, amounts: Floats, **style: object) -> None:
    """A disc's area is in proportion to its amount, and small discs lie on top."""
    shown = np.flatnonzero((amounts > 0) & ~np.isnan(positions[:, 0]))
    shown = shown[np.argsort(-amounts[shown], stable=True)][:_MOST_SHOWN]
    if len(shown):
        areas = amounts[shown] * min(420 / amounts[shown].max(), 6000 / amounts[shown].sum())
        style = {key: one[shown] if isinstance(one, np.ndarray) else one for key, one in style.items()}
        axes.scatter(*positions[shown].T, areas.clip(min=6), edgecolors="white", linewidths=0.3, **style)  # type: ignore[arg-type, call-arg]


def _map_demand(axes: Axes, study: Study) -> bool:
    if not (city := _background(axes, study)):
        return False
    (positions, requests), origin = city, study.rollouts.episodes.origin
    assert origin is not None
    is_lost = study.rollouts.outcomes[study.summary.selected].choice == SKIP
    lost = np.bincount(origin, is_lost, len(requests)) / np.maximum(requests, 1)
    colours = LinearSegmentedColormap.from_list("lost", [OWN, FAINT, OTHER])
    _discs(axes, positions, requests, c=lost, cmap=colours, vmin=0, vmax=1)
    if not axes.collections:
        return False
    bar = axes.inset_axes((0.35, 1.07, 0.6, 0.025))
    axes.figure.colorbar(
        axes.collections[0], bar, orientation="horizontal", ticks=(0, 0.5, 1), format=PercentFormatter(1)
    ).solids.set_rasterized(False)  # type: ignore[union-attr]
    bar.set_ylabel("Requests lost", rotation=0, ha="right", va="center")
    return True


def _map_moves(axes: Axes, study: Study) -> bool:
    moves = study.rollouts.outcomes[study.summary.selected].moves
    if not len(moves) or not (city := _background(axes, study)):
        return False
    positions, requests = city
    _discs(axes, positions, requests, color=FAINT)
    ends = np.hstack((positions[moves["origin"]], positions[moves["destination"]]))
    ends = ends[~np.isnan(ends).any(axis=1)]
    squares = (ends // (np.ptp(axes.get_xlim()) / _DISTRICTS)).astype(np.int64)
    leaves_its_square = (squares[:, :2] != squares[:, 2:]).any(axis=1)
    _, flow, counts = np.unique(squares[leaves_its_square], axis=0, return_inverse=True, return_counts=True)
    for one in np.argsort(-counts, stable=True)[:_MOST_ARROWS][::-1]:
        mean, weight = ends[leaves_its_square][flow == one].mean(axis=0), counts[one] / counts.max()
        arrow = {"arrowstyle": "-|>", "color": OWN, "linewidth": 0.4 + 2.6 * weight, "mutation_scale": 8}
        axes.annotate("", mean[2:], mean[:2], arrowprops=arrow | {"alpha": 0.45 + 0.5 * weight, "shrinkA": 0})
    axes.plot([], "o", color=FAINT, label="requests")
    axes.plot([], color=OWN, label="moves")
    return True


def _map_stranded(axes: Axes, study: Study) -> bool:
    outcome = study.rollouts.outcomes[study.summary.selected]
    use = fleet_use(study, study.summary.selected)
    if len(outcome.moves) or not use.stranded or not (city := _background(axes, study)):
        return False
    layers = ((city[1], FAINT, "requests"), (use.stranded_at, OPTIMUM, "stranded vehicles"))
    for amounts, colour, label in layers:
        _discs(axes, city[0], amounts / amounts.sum(), color=colour, alpha=0.8)
        axes.plot([], "o", color=colour, label=label)
    return True


CHARTS: tuple[Chart, ...] = (_by_place, _waits, _map_demand, _map_moves, _map_stranded)
