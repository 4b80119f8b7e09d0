"""A study as files: one HTML page that needs no network and no script, and rows for `dvc plots`."""

import base64
import math
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from matchwright.evaluation import wording
from matchwright.evaluation.report.study import Study
from matchwright.evaluation.report.tuning_story import describe_tuning, gradient_flow
from matchwright.evaluation.rollouts import BEST_TO_DATE, Rollouts
from matchwright.evaluation.statistics import FEWEST_EPISODES, paired_test
from matchwright.evaluation.stress import StressResult
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.policies.dispatch.rules import DISPATCH_RULES
from matchwright.problems import Trait

_MOST_RESOURCES, _MOST_DAILY_ROWS = 12, 100


@dataclass(frozen=True)
class _StressRow:
    result: StressResult
    means: dict[str, float | None]
    best: float  # among the contenders, which the yardstick is not
    beaten_by: str | None  # the contender that clearly beats the exported policy here

    @property
    def has_absentee(self) -> bool:
        return None in self.means.values()


def render_report(study: Study, pictures: dict[str, bytes]) -> str:
    summary = study.summary
    environment = Environment(
        loader=PackageLoader("matchwright.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        money=partial(wording.amount, like=summary.optimum),
        percent=wording.percent,
        p_value=wording.p_value,
        counted=wording.counted,
        amount=wording.amount,
        described=partial(describe, study.rollouts),
        setting=lambda value: f"{value:.3g}" if isinstance(value, float) else value,
    )
    stress = [_stress_row(summary, result) for result in study.stress.results] if study.stress else []
    return environment.get_template("report.html").render(
        study=study,
        summary=summary,
        own=summary.score(summary.selected),
        verdict=reach_verdict(summary),
        pictures={name: base64.b64encode(svg).decode() for name, svg in pictures.items()},
        axis_start=min(0.9, math.floor(10 * min(score.worst_ratio for score in summary.scores)) / 10),
        stress=stress,
        stressed=summary.score(_stressed_name(summary)),
        stress_finding=_stress_finding(study, stress),
        resources=_busiest_resources(study),
        tuning_answers=describe_tuning(study.tuning, summary) if study.tuning else {},
        daily=study.daily[-_MOST_DAILY_ROWS:],
        blocks=_blocks(summary)[-_MOST_DAILY_ROWS:],
        has_guard=study.rollouts.problem.has(Trait.HAS_RESERVE),
        fewest_episodes=FEWEST_EPISODES,
    )


def _blocks(summary: Summary) -> list[str]:
    """For each episode of a walk, its block and the policy that played it."""
    if not summary.walk:
        return []
    blocks = enumerate(zip(summary.walk.block_sizes, summary.walk.choices, strict=True), 1)
    return [f"{number}: {choice}" for number, (size, choice) in blocks for _ in range(size)]


def _stressed_name(summary: Summary) -> str:
    """The exported policy will meet the future, and a walk's mix of policies would hide its weak spots.

    Under a guard only the mix was played with it.
    """
    return summary.selected if summary.score(summary.selected).guard else summary.exported


def _stress_row(summary: Summary, result: StressResult) -> _StressRow:
    means, stressed = result.mean_ratios(), _stressed_name(summary)
    contenders = {
        name: ratio
        for name, ratio in result.ratios.items()
        if ratio is not None and (name == stressed or summary.score(name).role != "yardstick")
    }
    if not contenders:
        return _StressRow(result, means, 0.0, None)
    leader = max(contenders, key=lambda name: contenders[name].mean())
    own = contenders.get(stressed)
    is_beaten = own is not None and paired_test(contenders[leader], own).finding == "better"
    return _StressRow(result, means, float(contenders[leader].mean()), leader if is_beaten else None)


def _stress_finding(study: Study, rows: list[_StressRow]) -> str:
    name = _stressed_name(study.summary)
    hardest = study.stress.hardest(name) if study.stress else None
    if not study.stress or not hardest:
        return ""
    played = [row for row in rows[1:] if row.means[name] is not None]
    ratio = wording.percent(hardest.mean_ratios()[name] or 0)
    reference = "the optimum" if hardest.exact else "an upper bound on the optimum"
    text = (
        f"In the hardest of {len(rows) - 1} stress tests, “{hardest.name}”, {name} reaches {ratio} "
        f"of {'what greedy earns' if study.stress.is_against_greedy else reference}."
    )
    unplayed = len(rows) - 1 - len(played)
    if unplayed:
        text += f" It cannot play {unplayed} of them."
    if len(study.rollouts.policies) == 1:
        return text
    if study.stress.episodes < FEWEST_EPISODES:
        return f"{text} The sample is too small to rank the policies."
    beaten = sum(row.beaten_by is not None for row in played)
    if beaten:
        return f"{text} Another policy is clearly better in {beaten} of them."
    return f"{text} No rival is clearly better in any."


def _busiest_resources(study: Study) -> list[tuple[str, list[float]]]:
    """Matches an episode: of the selected policy, its opponent if it has one, and hindsight."""
    names = [name for name in (study.summary.selected, study.opponent) if name]
    matches = np.array(
        [*(study.behaviour.policies[name].matches for name in names), study.behaviour.optimum.matches]
    )
    busiest = np.argsort(-matches.sum(axis=0), kind="stable")[:_MOST_RESOURCES]
    return [(study.rollouts.episodes.resource_ids[index], matches[:, index].tolist()) for index in busiest]


_RULES = {
    "greedy": "Takes the largest gain on offer.",
    "threshold": "Greedy, but skips gains below a fitted cut-off.",
    "random-threshold": "Takes any match above a cut-off that is drawn anew for each episode.",
    "secretary": "Watches the first 37% of arrivals, then follows the best plan for all seen so far.",
    "ranking": "Prefers resources in an order that is drawn anew for each episode.",
    "perturbed-greedy": "Greedy, with a random discount for each resource.",
    "balance": "Picks the resource with the largest share of its capacity left.",
    "msvv": "Greedy, with a discount that grows as a resource fills up.",
    "least-seen": "Picks the resource that has had the fewest offers so far.",
    "lp-prices": "Takes the best value net of a fixed, fitted price for each resource.",
    "dual-descent": "Starts from fitted prices, and nudges them after every arrival.",
    "paced-prices": "Raises a resource's fitted price when it is used up faster than planned.",
    "resolve": "Works out new prices now and then, from the capacity left and sampled futures.",
    "exponential-average": "Prices each resource by a weighted mean of the values that it holds.",
    "returning-prices": "Charges for each second of a job, by time of day, units left and recent demand.",
    "best-online": "The best play without foresight, if arrivals are independent and like the training data.",
}


def describe(rollouts: Rollouts, name: str) -> str:
    if name not in rollouts.policies:
        return "The decisions that your log says were really made."
    policy, versions = rollouts.policies[name], rollouts.players[name].versions
    rules = _RULES
    if rollouts.problem.has(Trait.PLACES):
        rules = {rule: entry.description for rule, entry in DISPATCH_RULES.items()}
    text = rules.get(policy.name, "A rule of your own.") if policy.is_rule else "A trained neural network."
    if name.startswith(BEST_TO_DATE) and len(versions) > 1:
        text = "In each block, the policy with the best mean ratio on the held-out episodes before it."
    if policy.guard:
        text += f" Guarded against {policy.guard.expert.name}, with rho {policy.guard.rho:g}."
    return text


Rows = list[dict[str, Any]]


def plot_data(study: Study) -> dict[str, Rows]:
    summary, behaviour = study.summary, study.behaviour
    own = behaviour.policies[summary.selected]
    rival = behaviour.policies[summary.rival or summary.selected]
    steps = behaviour.steps.tolist()
    return {
        "policies": [
            {
                "policy": score.name,
                "value": score.value.mean,
                "ratio": score.ratio.mean,
                "worst_ratio": score.worst_ratio,
            }
            for score in summary.scores
        ],
        "stress": [_stress_means(study, result) for result in study.stress.results] if study.stress else [],
        "safety": [asdict(point) for point in study.safety.points] if study.safety else [],
        "agreement": _rows(
            step=steps, greedy=own.agreement_with_greedy.tolist(), optimum=own.agreement_with_optimum.tolist()
        ),
        "capacity": _rows(
            step=steps,
            selected=own.capacity_used.tolist(),
            rival=rival.capacity_used.tolist(),
            optimum=behaviour.optimum.capacity_used.tolist(),
        ),
        "resources": _rows(
            resource=list(study.rollouts.episodes.resource_ids),
            selected=own.matches.tolist(),
            rival=rival.matches.tolist(),
            optimum=behaviour.optimum.matches.tolist(),
        ),
        "tuning": [
            {"generation": row["generation"] + 1, "best": row["best"], "median": row["median"]}
            for row in (study.tuning["generations"] if study.tuning else [])
        ],
        "gradients": [asdict(layer) for layer in gradient_flow(study.tuning)] if study.tuning else [],
    }


def _rows(**columns: list[Any]) -> Rows:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _stress_means(study: Study, result: StressResult) -> dict[str, Any]:
    means = result.mean_ratios()
    return {
        "test": result.name,
        "selected": means[study.summary.selected],
        "rival": means.get(study.summary.rival or study.summary.selected),
        "exact": result.exact,
        "ratio_to": "greedy" if study.stress and study.stress.is_against_greedy else "hindsight",
    } | {f"policy {name}": mean for name, mean in means.items()}
