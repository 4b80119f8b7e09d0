"""The price of safety: what the guard costs and what it saves, as rho grows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from matchwright.data.arrays import Episodes
from matchwright.evaluation.plays import Plays
from matchwright.evaluation.sampling import sample_indices
from matchwright.evaluation.statistics import ratios
from matchwright.evaluation.stress.results import StressResult
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Trait

_MOST_EPISODES = 2_000
_MOST_SIZE = 1_000_000


@dataclass(frozen=True)
class SafetyPoint:
    rho: float
    value: float
    ratio: float
    worst_ratio: float
    worst_against_expert: float  # the least of our value over the expert's
    stressed_ratio: float | None  # the mean in the stress test given
    overridden: float  # the share of arrivals


@dataclass(frozen=True)
class PriceOfSafety:
    expert: str
    slack: float
    episodes: int
    points: tuple[SafetyPoint, ...]  # from rho 0, which is no guard


def measure_price_of_safety(
    plays: Plays,
    selected: str,
    rhos: tuple[float, ...],
    settings: GuardSettings,
    train: Episodes | None,
    stressed: StressResult | None = None,
) -> PriceOfSafety | None:
    """Without `train`, the assumed maxima are those of the episodes played."""
    if not rhos or selected not in plays.players or not plays.problem.has(Trait.HAS_RESERVE):
        return None
    player = plays.players[selected]
    guard = player.latest.guard
    if guard is None:
        known = plays.policies.get(settings.expert)
        expert = known or fit_rule(settings.expert, plays.problem, train, plays.seed)
        guard = make_guard(settings, expert, train or plays.episodes)
    which = sample_indices(plays.episodes, _MOST_EPISODES, _MOST_SIZE)
    sample = plays.episodes if len(which) == len(plays.episodes) else plays.episodes.take(which)
    expert_value = (
        player.changed(lambda policy: (policy.guard or guard).expert).play(sample, plays.seed).value
    )

    points = []
    for rho in sorted({0.0, guard.rho, *rhos}):
        safe = player.changed(partial(_at_rho, guard=guard, rho=rho))
        outcome = safe.play(sample, plays.seed)
        under_stress = stressed.ratios_of(safe, plays.seed) if stressed else None
        ratio = ratios(outcome.value, plays.optima.value[which])
        points.append(
            SafetyPoint(
                rho=rho,
                value=float(outcome.value.mean()),
                ratio=float(ratio.mean()),
                worst_ratio=float(ratio.min()),
                worst_against_expert=float(ratios(outcome.value, expert_value).min()),
                stressed_ratio=None if under_stress is None else float(under_stress.mean()),
                overridden=int(np.count_nonzero(outcome.overridden)) / max(1, len(outcome.overridden)),
            )
        )
    return PriceOfSafety(guard.expert.name, guard.slack, len(which), tuple(points))


def _at_rho(policy: Policy, guard: Guard, rho: float) -> Policy:
    return guarded(policy, replace(policy.guard or guard, rho=rho))
