"""A backtest: every policy on the same episodes, audited, scored and tested in pairs."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import SKIP, Floats, offsets, owners
from matchwright.data.splits import Forecast
from matchwright.environments.audit import AuditError, audit
from matchwright.evaluation.rollouts import (
    Mapper,
    Player,
    Rollouts,
    describe_forecast,
    forecast_of,
    in_turn,
    sample_indices,
)
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.statistics import Estimate, estimate, paired_test, ratios
from matchwright.evaluation.summary import GuardRecord, PolicyPair, Score, Summary, TuningGain
from matchwright.policies.policy import Policy
from matchwright.problems import Trait


def summarise(
    rollouts: Rollouts,
    settings: EvaluateSettings,
    candidates: list[str],
    against: str | None = None,
    forecast: Forecast | None = None,
) -> Summary:
    """The verdict is on the best learned policy among `candidates`, or else on the best rule."""
    audited = audit_sample(rollouts, settings.audit_episodes)
    scores = sorted(
        (_score(rollouts, name) for name in rollouts.outcomes), key=lambda score: -score.value.mean
    )
    selected = _leader([score for score in scores if score.name in candidates], against)
    rules = [score.name for score in scores if score.role == "rule" and score.name != selected]
    others = [score.name for score in scores if score.role in ("learned", "log") and score.name != selected]
    rival = against or next(iter(rules + others), None)
    rival = None if rival == selected else rival

    pairs = [(selected, score.name) for score in scores]
    if rival:
        pairs += [(score.name, rival) for score in scores]
    daily = {name: rollouts.by_day(outcome.value) for name, outcome in rollouts.outcomes.items()}
    comparisons = [
        PolicyPair(first, second, paired_test(daily[first], daily[second]))
        for first, second in dict.fromkeys(pairs)
        if first != second
    ]
    forecast = forecast or forecast_of(rollouts.episodes)
    days = len(daily[selected])
    return Summary(
        problem=str(rollouts.problem),
        unit=settings.unit,
        episodes=len(rollouts.episodes),
        arrivals=int(rollouts.episodes.arrival_start[-1]),
        optimum=float(rollouts.optima.value.mean()),
        bounded_episodes=int(np.count_nonzero(~rollouts.optima.exact)),
        empty_episodes=int(np.count_nonzero(rollouts.optima.value <= 0)),
        audited_arrivals=audited,
        selected=selected,
        rival=rival,
        scores=tuple(scores),
        comparisons=tuple(comparisons),
        forecast=forecast,
        told=describe_forecast(rollouts.episodes, forecast, rollouts.players),
        days=days if days < len(rollouts.episodes) else None,
    )


def measure_tuning_gain(
    rollouts: Rollouts, tuned: Policy, base: Policy, mapper: Mapper = in_turn
) -> TuningGain:
    earned = mapper(
        Player.rollout, [(Player((one,)), rollouts.episodes, rollouts.seed) for one in (tuned, base)]
    )
    tuned_value, base_value = (rollouts.by_day(outcome.value) for outcome in earned)
    return TuningGain(float(base_value.mean()), paired_test(tuned_value, base_value))


def _leader(scores: list[Score], against: str | None) -> str:
    order = ("learned", "rule", "yardstick", "log")
    return min(scores, key=lambda score: (score.name == against, order.index(score.role))).name


def _score(rollouts: Rollouts, name: str) -> Score:
    outcome = rollouts.outcomes[name]
    ratio = ratios(outcome.value, rollouts.optima.value)
    worst = int(ratio.argmin())
    return Score(
        name=name,
        role=rollouts.role(name),
        value=_estimate(rollouts, outcome.value),
        ratio=_estimate(rollouts, ratio),
        worst_ratio=float(ratio[worst]),
        worst_episode=rollouts.episodes.episode_ids[worst],
        refused=int(np.count_nonzero(outcome.refused)),
        guard=_guard_record(rollouts, name),
        served=_served(rollouts, name),
        wait=_mean_wait(rollouts, name),
    )


def _estimate(rollouts: Rollouts, values: Floats) -> Estimate:
    """The mean over episodes, with an interval that counts each day once."""
    mean = float(values.mean())
    return replace(estimate(mean + rollouts.by_day(values - mean)), mean=mean)


def _served(rollouts: Rollouts, name: str) -> float | None:
    choice = rollouts.outcomes[name].choice
    if not rollouts.problem.has(Trait.NEEDS_CLOCK) or not len(choice):
        return None
    return float(np.mean(choice != SKIP))


def _mean_wait(rollouts: Rollouts, name: str) -> float | None:
    choice = rollouts.outcomes[name].choice
    if not rollouts.problem.has(Trait.PLACES) or np.all(choice == SKIP):
        return None
    from matchwright.policies.dispatch.play import trips_of

    return float(np.nanmean(trips_of(rollouts.episodes, rollouts.problem, choice).wait))


def _guard_record(rollouts: Rollouts, name: str) -> GuardRecord | None:
    guard = rollouts.players[name].latest.guard if name in rollouts.players else None
    if guard is None:
        return None
    outcome = rollouts.outcomes[name]
    expert = rollouts.players[name].changed(lambda policy: (policy.guard or guard).expert)
    promised = guard.rho * expert.rollout(rollouts.episodes, rollouts.seed).value - guard.slack
    return GuardRecord(
        rho=guard.rho,
        slack=guard.slack,
        expert=guard.expert.name,
        overridden=int(np.count_nonzero(outcome.overridden)) / max(1, len(outcome.overridden)),
        outside=int(np.count_nonzero(outcome.outside)),
        breaches=int(np.count_nonzero(outcome.value < promised - 1e-9 * np.abs(promised))),
    )


_ARRIVALS_PER_EPISODE = 100
"""The budget that each audited episode adds. A longer episode is audited as far as the budget goes."""


def audit_sample(rollouts: Rollouts, most_episodes: int) -> int:
    """Raise AuditError unless the sample's choices are legal and earn what was reported. Returns its size."""
    if not most_episodes:
        return 0
    episodes = rollouts.episodes
    budget = most_episodes * _ARRIVALS_PER_EPISODE
    typical = max(1, int(episodes.arrival_counts.mean()))
    which = sample_indices(episodes, int(np.clip(budget // typical, 1, most_episodes)))
    counts = np.diff(np.minimum(offsets(episodes.arrival_counts[which]), budget))
    starts = offsets(counts)
    arrivals = np.arange(starts[-1]) + np.repeat(episodes.arrival_start[which] - starts[:-1], counts)
    sample = episodes.rearrange(which, arrivals, starts, [episodes.episode_ids[index] for index in which])
    is_whole = counts == episodes.arrival_counts[which]

    for name, outcome in rollouts.outcomes.items():
        audited = audit(sample, rollouts.problem, outcome.choice[arrivals])
        so_far = np.bincount(owners(starts), outcome.gain[arrivals], len(which))
        reported = np.where(is_whole, outcome.value[which], so_far)
        for index in np.flatnonzero(~np.isclose(audited, reported, rtol=1e-9, atol=0)):
            raise AuditError(
                f"{name} earned {reported[index]} in episode {sample.episode_ids[index]!r}, "
                f"but the audit finds {audited[index]}."
            )
    return len(arrivals)
