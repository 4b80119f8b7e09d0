"""From the outcomes of policies to the figures of a summary."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import SKIP, Floats
from matchwright.data.splits import Forecast
from matchwright.evaluation.auditing import audit_sample
from matchwright.evaluation.players import Mapper, Player, in_turn
from matchwright.evaluation.plays import Plays
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.statistics import Estimate, estimate, paired_test, ratios
from matchwright.evaluation.summary import GuardRecord, PolicyPair, Score, Summary, TuningGain
from matchwright.evaluation.told import describe_told, forecast_of
from matchwright.policies.policy import Policy
from matchwright.problems import Trait


def summarise(
    plays: Plays,
    settings: EvaluateSettings,
    candidates: list[str],
    against: str | None = None,
    forecast: Forecast | None = None,
) -> Summary:
    """The verdict is on the best learned policy among `candidates`, or else on the best rule."""
    audited = audit_sample(plays, settings.audit_episodes)
    scores = sorted((_score(plays, name) for name in plays.outcomes), key=lambda score: -score.value.mean)
    selected = _leader([score for score in scores if score.name in candidates], against)
    rules = [score.name for score in scores if score.role == "rule" and score.name != selected]
    others = [score.name for score in scores if score.role in ("learned", "log") and score.name != selected]
    rival = against or next(iter(rules + others), None)
    rival = None if rival == selected else rival

    pairs = [(selected, score.name) for score in scores]
    if rival:
        pairs += [(score.name, rival) for score in scores]
    daily = {name: plays.by_day(outcome.value) for name, outcome in plays.outcomes.items()}
    comparisons = [
        PolicyPair(first, second, paired_test(daily[first], daily[second]))
        for first, second in dict.fromkeys(pairs)
        if first != second
    ]
    forecast = forecast or forecast_of(plays.episodes)
    days = len(daily[selected])
    return Summary(
        problem=str(plays.problem),
        unit=settings.unit,
        episodes=len(plays.episodes),
        arrivals=int(plays.episodes.arrival_start[-1]),
        optimum=float(plays.optima.value.mean()),
        bounded_episodes=int(np.count_nonzero(~plays.optima.exact)),
        empty_episodes=int(np.count_nonzero(plays.optima.value <= 0)),
        audited_arrivals=audited,
        selected=selected,
        rival=rival,
        scores=tuple(scores),
        comparisons=tuple(comparisons),
        forecast=forecast,
        told=describe_told(plays.episodes, forecast, plays.players),
        days=days if days < len(plays.episodes) else None,
    )


def measure_tuning_gain(plays: Plays, tuned: Policy, base: Policy, mapper: Mapper = in_turn) -> TuningGain:
    earned = mapper(Player.play, [(Player((one,)), plays.episodes, plays.seed) for one in (tuned, base)])
    tuned_value, base_value = (plays.by_day(outcome.value) for outcome in earned)
    return TuningGain(float(base_value.mean()), paired_test(tuned_value, base_value))


def _leader(scores: list[Score], against: str | None) -> str:
    order = ("learned", "rule", "yardstick", "log")
    return min(scores, key=lambda score: (score.name == against, order.index(score.role))).name


def _score(plays: Plays, name: str) -> Score:
    outcome = plays.outcomes[name]
    ratio = ratios(outcome.value, plays.optima.value)
    worst = int(ratio.argmin())
    return Score(
        name=name,
        role=plays.role(name),
        value=_estimate(plays, outcome.value),
        ratio=_estimate(plays, ratio),
        worst_ratio=float(ratio[worst]),
        worst_episode=plays.episodes.episode_ids[worst],
        refused=int(np.count_nonzero(outcome.refused)),
        guard=_guard_record(plays, name),
        served=_served(plays, name),
        wait=_mean_wait(plays, name),
    )


def _estimate(plays: Plays, values: Floats) -> Estimate:
    """The mean over episodes, with an interval that counts each day once."""
    mean = float(values.mean())
    return replace(estimate(mean + plays.by_day(values - mean)), mean=mean)


def _served(plays: Plays, name: str) -> float | None:
    choice = plays.outcomes[name].choice
    if not plays.problem.has(Trait.NEEDS_CLOCK) or not len(choice):
        return None
    return float(np.mean(choice != SKIP))


def _mean_wait(plays: Plays, name: str) -> float | None:
    choice = plays.outcomes[name].choice
    if not plays.problem.has(Trait.PLACES) or np.all(choice == SKIP):
        return None
    from matchwright.policies.dispatch.play import trips_of

    return float(np.nanmean(trips_of(plays.episodes, plays.problem, choice).wait))


def _guard_record(plays: Plays, name: str) -> GuardRecord | None:
    guard = plays.players[name].latest.guard if name in plays.players else None
    if guard is None:
        return None
    outcome = plays.outcomes[name]
    expert = plays.players[name].changed(lambda policy: (policy.guard or guard).expert)
    promised = guard.rho * expert.play(plays.episodes, plays.seed).value - guard.slack
    return GuardRecord(
        rho=guard.rho,
        slack=guard.slack,
        expert=guard.expert.name,
        overridden=int(np.count_nonzero(outcome.overridden)) / max(1, len(outcome.overridden)),
        outside=int(np.count_nonzero(outcome.outside)),
        breaches=int(np.count_nonzero(outcome.value < promised - 1e-9 * np.abs(promised))),
    )
