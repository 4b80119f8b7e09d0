"""How much a policy could gain on a log: the gap between the best quick rule and the optimum."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import Episodes
from matchwright.data.measures import edge_counts, spread_sample
from matchwright.data.splits import cut_into_parts, in_order, with_forecast
from matchwright.data.travel import with_estimates
from matchwright.evaluation import statistics
from matchwright.problems import Problem

_SAMPLE_EDGES = 200_000
_SAMPLE_EPISODES = 500
_SAMPLE_PROGRAMMES = 50
_ARRIVALS_TO_HALVE = 1000
# Each solves a programme many times an episode, which a quick look cannot wait for.
_SLOW_RULES = ("resolve", "secretary")


@dataclass(frozen=True)
class Headroom:
    """Mean ratios on later episodes, of rules that were fitted on earlier ones."""

    episodes: int
    arrivals: int
    fitted: bool
    optimum: float
    exact: bool
    ratios: dict[str, float]  # best first
    best_rule: str
    headroom: float  # one less the best rule's ratio
    best_online: float | None  # the ratio of the best online policy, where it can be computed
    chosen: float | None  # the ratio of what was really chosen
    told: str  # what the rules knew of the arrivals to come
    stranding: str  # how much of a fleet that never moves strands under the best rule
    gap_scale: float  # above 0 where penalties leave no ratios, as in a backtest's summary


def find_headroom(episodes: Episodes, problem: Problem) -> Headroom:
    """The gap to the optimum bounds what any policy can add; an online one wins only a part of it."""
    from matchwright.bounds import needs_integer_programme, solve_optima
    from matchwright.bounds.optima import gap_scale
    from matchwright.evaluation.fleet_use import stranding
    from matchwright.evaluation.rollouts import (
        CHOSEN,
        YARDSTICK,
        describe_forecast,
        forecast_of,
        roll_out_all,
    )
    from matchwright.policies.rules import fit_rule, needs_fit, suitable_rules

    earlier, later = _halves(episodes)
    if earlier is not None:
        earlier, later = with_estimates(earlier, earlier), with_estimates(later, earlier)
    if needs_integer_programme(later, problem):
        later = spread_sample(later, _SAMPLE_EDGES, _SAMPLE_PROGRAMMES)
    optima = solve_optima(later, problem)

    rules = {
        name: fit_rule(name, problem, earlier)
        for name in suitable_rules(problem, earlier or later)
        if name not in _SLOW_RULES
        and (earlier or not needs_fit(name))
        and (name != YARDSTICK or episodes.has_fixed_roster)
    }
    rollouts = roll_out_all(later, optima, problem, rules, seed=0)
    has_penalties = episodes.minimum is not None
    ratios = {
        name: float(statistics.ratios(outcome.value, optima.value, has_penalties).mean())
        for name, outcome in rollouts.outcomes.items()
    }
    best_online, chosen = ratios.pop(YARDSTICK, None), ratios.pop(CHOSEN, None)
    ratios = dict(sorted(ratios.items(), key=lambda pair: -round(pair[1], 12)))
    best = next(iter(ratios))
    return Headroom(
        episodes=len(later),
        arrivals=int(later.arrival_start[-1]),
        fitted=earlier is not None,
        optimum=float(optima.value.mean()),
        exact=bool(optima.exact.all()),
        ratios=ratios,
        gap_scale=gap_scale(optima.value, has_penalties),
        best_rule=best,
        headroom=max(0.0, round(1 - ratios[best], 12)),
        best_online=best_online,
        chosen=chosen,
        told=describe_forecast(later, forecast_of(later), rollouts.players),
        stranding=stranding(rollouts.played_by(best), problem, rollouts.outcomes[best], best),
    )


def _halves(episodes: Episodes) -> tuple[Episodes | None, Episodes]:
    """Samples of the earlier and the later half. One short episode is too little to fit on."""
    if len(episodes) > 1:
        untold = with_forecast(episodes, "learned")
        earlier, later = (untold.take(half) for half in np.array_split(in_order(episodes), 2))
    elif episodes.arrival_counts[0] >= _ARRIVALS_TO_HALVE:
        count = int(episodes.arrival_counts[0])
        earlier, later = cut_into_parts(episodes, [count // 2, count - count // 2], np.random.default_rng(0))
    else:
        return None, episodes
    return _sample(earlier), _sample(later)


def _sample(episodes: Episodes) -> Episodes:
    sample = spread_sample(episodes, _SAMPLE_EDGES, _SAMPLE_EPISODES)
    if len(sample) > 1 or edge_counts(sample)[0] <= 2 * _SAMPLE_EDGES or sample.arrival_counts[0] < 2:
        return sample
    count = max(1, int(np.searchsorted(sample.edge_start, _SAMPLE_EDGES)) - 1)
    return cut_into_parts(sample, [count, int(sample.arrival_counts[0]) - count], np.random.default_rng(0))[0]
