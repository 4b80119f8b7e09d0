"""A backtest: every policy on the same episodes, audited, scored and tested in pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from matchwright.bounds import Optima
from matchwright.bounds.optima import gap_scale, ratios
from matchwright.data.arrays import SKIP, Episodes, Flags, Floats, offsets, owners
from matchwright.data.splits import Forecast
from matchwright.environments.audit import AuditError, audit
from matchwright.environments.interface import moves_in
from matchwright.errors import InputError
from matchwright.evaluation.brief import counted
from matchwright.evaluation.environments import matching, specifics
from matchwright.evaluation.progress import Mapper, in_turn
from matchwright.evaluation.rollouts import (
    CHOSEN,
    Player,
    Rollouts,
    forecast_of,
    lacks_forecast,
    player_for,
    roll_out_all,
    sample_indices,
)
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.statistics import Estimate, estimate, paired_test
from matchwright.evaluation.summary import GuardRecord, PolicyPair, Score, Summary, TuningGain
from matchwright.policies.own_rules import shown_name
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import Outcome, job_times, replay
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem, Trait

_ROLES = ("learned", "rule", "yardstick", "log")
"""The verdict is on the best candidate of the first role that has one."""

_ARRIVALS_PER_EPISODE = 100
"""The budget that each audited episode adds. A longer episode is audited as far as the budget goes."""


@dataclass(frozen=True)
class Backtest:
    """What to test. A project's evaluate stage and `compare` both fill this in."""

    episodes: Episodes
    optima: Optima
    problem: Problem
    policies: Mapping[str, Policy | Player]
    candidates: Sequence[str]  # the names of which the verdict is on the best
    against: str | None = None  # its opponent, by default the best other rule
    is_incumbent: bool = False  # whether that is the rule that the user runs today
    settings: EvaluateSettings = field(default_factory=EvaluateSettings)
    seed: int = 0  # for rules that draw lots, and for the stress tests
    forecast: Forecast | None = None  # what the episodes were prepared with; by default read from them
    estimated_from: str = "were estimated from the training episodes' trips."  # said of what no table gave
    learned: Flags | None = None  # [E] those that some policy has learned from, which the verdict leaves out
    caution: str = ""  # what else a reader of the verdict should know
    train: Episodes | None = None  # what the rules were fitted on, and the price of safety fits its guard on
    guard: GuardSettings = field(default_factory=GuardSettings)  # for that price, if the policy has none
    provenance: str = ""  # where the episodes came from, for the report


@dataclass(frozen=True)
class Findings:
    """What a backtest found."""

    backtest: Backtest
    scored: Rollouts  # of every episode that has a score
    tested: Rollouts  # those of them that the summary rests on
    summary: Summary


@dataclass(frozen=True)
class Evidence:
    """Which episodes a verdict may rest on."""

    scored: Flags  # [E] all but one in which a rule would need a made-up forecast
    tested: Flags  # [E] those that no policy has learned from; if there is none, all that are scored
    caution: str  # what was left out, and any doubt about the log
    no_verdict: str  # if the episodes allow none: a sentence that says why, and then what to do


def run(backtest: Backtest, mapper: Mapper = in_turn) -> Findings:
    """Roll out every policy, audit it, and score it on the episodes that are fair to all."""
    episodes, problem, seed = backtest.episodes, backtest.problem, backtest.seed
    players = {name: player_for(policy, episodes) for name, policy in backtest.policies.items()}
    evidence = weigh_evidence(episodes, players, seed, backtest.learned)
    rollouts = roll_out_all(episodes, backtest.optima, problem, players, seed, mapper)
    tested = rollouts.only(evidence.tested)
    summary = summarise(tested, backtest.settings, backtest.candidates, backtest.against, backtest.forecast)
    estimates = specifics(problem).estimates(episodes, backtest.estimated_from)
    summary = replace(
        summary,
        told=f"{summary.told} {estimates}".strip(),
        caution=f"{evidence.caution} {backtest.caution}".strip(),
        no_verdict=evidence.no_verdict,
        incumbent=backtest.against if backtest.is_incumbent else None,
    )
    return Findings(backtest, rollouts.only(evidence.scored), tested, summary)


def weigh_evidence(
    episodes: Episodes, players: Mapping[str, Player], seed: int, learned: Flags | None
) -> Evidence:
    """Find the episodes that would flatter or wrong a policy, and a log that can show nothing."""
    scored, cautions, no_verdict = np.ones(len(episodes), bool), [], ""
    for name, player in players.items():
        lacking = lacks_forecast(player, episodes, seed) & scored
        if lacking.all():
            raise InputError(
                f"--policy: {name} plans by the number of arrivals, and no earlier episode says how many to "
                "expect. Give --forecast N, or --fit DATA."
            )
        if lacking.any():
            scored &= ~lacking
            cautions.append(
                f"The first episode is left out, since nothing before it told {name} how many arrivals to "
                "expect. With --forecast N or --fit DATA it counts."
            )
    tested = scored if learned is None else scored & ~learned
    if not tested.any():
        tested = scored
        no_verdict = (
            "a policy has learned from every one of these episodes, which flatters it. Give later episodes, "
            "or fit on earlier ones. --since and --until cut a log in two."
        )
    elif count := int(np.sum(scored & ~tested)):
        total = counted(len(episodes), "episode")
        cautions.append(
            f"Left out of the figures: {count:,} of the {total}, which a policy has learned from."
        )
    if matching.has_single_edges(episodes) and matching.has_room_for_all(episodes):
        no_verdict = (
            f"this log seems to list only the matches that were made. {matching.GIVE_POSSIBLE_MATCHES}"
        )
    elif matching.has_single_edges(episodes):
        cautions.append(matching.SINGLE_EDGES)
    return Evidence(scored, tested, " ".join(cautions), no_verdict)


def summarise(
    rollouts: Rollouts,
    settings: EvaluateSettings,
    candidates: Sequence[str],
    against: str | None = None,
    forecast: Forecast | None = None,
) -> Summary:
    """Audit and score the rollouts. The other arguments are the attributes of `Backtest`."""
    audited = audit_sample(rollouts, settings.audit_episodes)
    scores = [_score(rollouts, name) for name in rollouts.outcomes]
    scores.sort(key=lambda score: -score.value.mean)
    contenders = [score for score in scores if score.name in candidates]
    selected = min(contenders, key=lambda score: (score.name == against, _ROLES.index(score.role))).name
    opponents = [score for score in scores if score.name != selected and not score.is_mix]
    rules = [score.name for score in opponents if score.role == "rule"]
    others = [score.name for score in opponents if score.role in ("learned", "log")]
    is_its_own = against == selected and len(candidates) == 1 and len(scores) > 1  # an incumbent, kept
    rival = next(iter(rules + others), None) if is_its_own or not against else against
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
    scale = gap_scale(rollouts.optima.value, rollouts.problem.has(Trait.MINIMUMS))
    return Summary(
        problem=str(rollouts.problem),
        unit=settings.unit,
        episodes=len(rollouts.episodes),
        arrivals=int(rollouts.episodes.arrival_start[-1]),
        optimum=float(rollouts.optima.value.mean()),
        bounded_episodes=int(np.count_nonzero(~rollouts.optima.exact)),
        empty_episodes=0 if scale else int(np.count_nonzero(rollouts.optima.value <= 0)),
        gap_scale=scale,
        audited_arrivals=audited,
        selected=selected,
        rival=rival,
        scores=tuple(scores),
        comparisons=tuple(comparisons),
        forecast=forecast,
        told=rollouts.told(forecast),
        days=days if days < len(rollouts.episodes) else None,
    )


def measure_tuning_gain(
    rollouts: Rollouts, tuned: Policy, base: Policy, mapper: Mapper = in_turn
) -> TuningGain:
    """The `tuned` network against the `base` config's, on the episodes of the rollouts."""
    calls = [(Player((policy,)), rollouts.episodes, rollouts.seed) for policy in (tuned, base)]
    tuned_value, base_value = (rollouts.by_day(outcome.value) for outcome in mapper(Player.rollout, calls))
    return TuningGain(float(base_value.mean()), paired_test(tuned_value, base_value))


def _score(rollouts: Rollouts, name: str) -> Score:
    outcome = rollouts.outcomes[name]
    ratio = ratios(outcome.value, rollouts.optima.value, rollouts.problem.has(Trait.MINIMUMS))
    worst = int(ratio.argmin())
    served, wait = measure_service(rollouts.played_by(name), rollouts.problem, outcome)
    return Score(
        name=name,
        role=rollouts.role(name),
        value=_estimate(rollouts, outcome.value),
        ratio=_estimate(rollouts, ratio),
        worst_ratio=float(ratio[worst]),
        worst_episode=rollouts.episodes.episode_ids[worst],
        refused=int(np.count_nonzero(outcome.refused)),
        guard=_guard_record(rollouts, name),
        served=served,
        wait=wait,
    )


def _estimate(rollouts: Rollouts, values: Floats) -> Estimate:
    """The mean over episodes, with an interval that counts each day once."""
    mean = float(values.mean())
    return replace(estimate(mean + rollouts.by_day(values - mean)), mean=mean)


def measure_service(
    episodes: Episodes, problem: Problem, outcome: Outcome, kept: Flags | None = None
) -> tuple[float | None, float | None]:
    """Where resources come back: the share of arrivals served in the `kept` episodes, and any mean wait."""
    choice = outcome.choice
    counts = np.ones(len(choice), bool) if kept is None else np.repeat(kept, episodes.arrival_counts)
    if not problem.has(Trait.NEEDS_CLOCK) or not counts.any():
        return None, None
    is_served, jobs = counts & (choice != SKIP), job_times(episodes, problem, choice, outcome.moves)
    waits = jobs.wait[is_served] if jobs and jobs.wait is not None else np.zeros(0)
    return float(is_served.sum() / counts.sum()), float(waits.mean()) if len(waits) else None


def _guard_record(rollouts: Rollouts, name: str) -> GuardRecord | None:
    guard = rollouts.players[name].latest.guard if name in rollouts.players else None
    if guard is None:
        return None
    outcome = rollouts.outcomes[name]
    expert = rollouts.players[name].changed(lambda policy: (policy.guard or guard).expert)
    standing = replace(rollouts.episodes, cancelled_after=None)
    promised = guard.rho * expert.rollout(standing, rollouts.seed).value - guard.slack
    if rollouts.episodes.cancelled_after is not None:  # The floor falls by what was taken back.
        promised -= np.bincount(owners(standing.arrival_start), outcome.gain, len(standing)) - outcome.value
    return GuardRecord(
        rho=guard.rho,
        slack=guard.slack,
        expert=shown_name(guard.expert.name),
        overridden=int(np.count_nonzero(outcome.overridden)) / max(1, len(outcome.overridden)),
        outside=int(np.count_nonzero(outcome.outside)),
        breaches=int(np.count_nonzero(outcome.value < promised - 1e-9 * np.abs(promised))),
    )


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
    ids = [episodes.episode_ids[index] for index in which]
    is_whole = counts == episodes.arrival_counts[which]

    # Penalties may cancel the gains, and leave only their rounding.
    rounding = 0.0 if episodes.penalty is None else 1e-9 * float(episodes.penalty.max(initial=0.0))

    for name, outcome in rollouts.outcomes.items():
        sample = rollouts.played_by(name).rearrange(which, arrivals, starts, ids)
        moves = moves_in(outcome.moves, which)
        if len(moves) and episodes.time is not None:  # of an episode that is cut short, those until then
            cut = episodes.time[np.minimum(episodes.arrival_start[which] + counts, len(episodes.time) - 1)]
            moves = moves[is_whole[moves["episode"]] | (moves["time"] <= cut[moves["episode"]])]
        audited = audit(sample, rollouts.problem, outcome.choice[arrivals], moves, is_log=name == CHOSEN)
        costs = np.bincount(moves["episode"], moves["cost"], len(which))
        so_far: np.ndarray = np.bincount(owners(starts), outcome.gain[arrivals], len(which)) - costs
        # What a match lost may depend on arrivals after the cut, and penalties are no arrival's gain.
        if episodes.cancelled_after is not None or episodes.minimum is not None:
            so_far = replay(sample, rollouts.problem, outcome.choice[arrivals], moves).value
        reported = np.where(is_whole, outcome.value[which], so_far)
        for index in np.flatnonzero(~np.isclose(audited, reported, rtol=1e-9, atol=rounding)):
            raise AuditError(
                f"{name} earned {reported[index]} in episode {sample.episode_ids[index]!r}, "
                f"but the audit finds {audited[index]}."
            )
    return len(arrivals)
