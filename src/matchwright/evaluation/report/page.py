"""A study as files: one HTML page that needs no network and no script, and rows for `dvc plots`."""

import base64
import math
import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.evaluation import wording
from matchwright.evaluation.report.brief import render
from matchwright.evaluation.report.charts import draw_pictures
from matchwright.evaluation.report.study import Study
from matchwright.evaluation.report.tables import decision_rows, episode_rows
from matchwright.evaluation.report.tuning_story import describe_tuning, gradient_flow
from matchwright.evaluation.rollouts import Rollouts
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.statistics import FEWEST_EPISODES, paired_test
from matchwright.evaluation.stress import StressResult
from matchwright.evaluation.summary import BEST_TO_DATE, Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.files import atomic_folder, write_json
from matchwright.policies.rules import describe_rule
from matchwright.problems import Trait
from matchwright.readers.writing import write_table

_MOST_RESOURCES, _MOST_DAILY_ROWS = 12, 100


@dataclass(frozen=True)
class _StressRow:
    result: StressResult
    means: dict[str, float | None]
    best: float  # among the contenders, which the yardstick is not
    beaten_by: str | None  # the contender that clearly beats the exported policy here


def write_reports(study: Study, settings: EvaluateSettings, out: Path) -> None:
    """Write the metrics, the page, its plots and the tables.

    Args:
        study: What they show.
        settings: Which tables to write, and in what format.
        out: A project's own folder, which is replaced.
    """
    rollouts, summary, pictures = study.rollouts, study.summary, draw_pictures(study)
    tables = {"episodes": episode_rows(rollouts, rollouts.outcomes)}
    if settings.decisions != "none":
        names = list(rollouts.outcomes) if settings.decisions == "all" else [summary.selected]
        tables["decisions"] = decision_rows(rollouts, names)

    with atomic_folder(out) as folder:
        summary.write(folder / "metrics.json")
        (folder / "report.html").write_bytes(render_report(study, pictures).encode())
        for name, rows in plot_data(study).items():
            write_json(folder / "plots" / f"{name}.json", rows)
        for name, picture in pictures.items():
            (folder / "plots" / f"{name}.svg").write_bytes(picture)
        for name, table in tables.items():
            write_table(table, folder / "tables" / f"{name}.{settings.table_format}")


def render_report(study: Study, pictures: dict[str, bytes]) -> str:
    """The page, with the `pictures` of `draw_pictures` inside it."""
    summary = study.summary
    filters: dict[str, Callable[..., str]] = {
        "money": partial(wording.amount, like=summary.optimum),
        "described": partial(describe, study.rollouts),
        "setting": lambda value: f"{value:.3g}" if isinstance(value, float) else value,
    }
    stress = [_stress_row(summary, result) for result in study.stress.results] if study.stress else []
    use = None if study.rollouts.problem.has(Trait.MOVES) else study.fleet_use.get(summary.selected)
    return render(
        "report.html",
        filters,
        study=study,
        summary=summary,
        own=summary.score(summary.selected),
        verdict=reach_verdict(summary),
        pictures={name: base64.b64encode(svg).decode() for name, svg in pictures.items()},
        axis_start=min(0.9, math.floor(10 * min(score.worst_ratio for score in summary.scores)) / 10),
        stranding=use.stranding(summary.selected) if use else "",
        stress=stress,
        stress_failures=_stress_failures(stress),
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


def _stress_row(summary: Summary, result: StressResult) -> _StressRow:
    means, stressed = result.mean_ratios(), summary.selected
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
    name = study.summary.selected
    hardest = study.stress.hardest(name) if study.stress else None
    if not study.stress or not hardest:
        return ""
    played = [row for row in rows[1:] if row.means[name] is not None]
    ratio = wording.percent(hardest.mean_ratios()[name] or 0)
    reference = "the optimum" if hardest.exact else "an upper bound on the optimum"
    text = (
        f"In the hardest of {len(rows) - 1} stress tests, “{hardest.name}”, {name} reaches {ratio} "
        f"of {f'what {study.stress.yardstick} earns' if study.stress.is_against_greedy else reference}."
    )
    if failures := _stress_failures(rows).get(name):
        text += f" It {failures}"
    if len(study.rollouts.policies) == 1:
        return text
    if study.stress.episodes < FEWEST_EPISODES:
        return f"{text} The sample is too small to rank the policies."
    beaten = sum(row.beaten_by is not None for row in played)
    if beaten:
        return f"{text} Another policy is clearly better in {beaten} of them."
    return f"{text} No rival is clearly better in any."


def _stress_failures(rows: list[_StressRow]) -> dict[str, str]:
    """By policy, the rest of a sentence on the tests that it cannot play, with its first error."""
    said = {}
    for name in dict.fromkeys(name for row in rows for name in row.result.failures):
        failed = [row.result for row in rows if name in row.result.failures]
        tests = ", ".join(f"“{result.name}”" for result in failed)
        error = wording.printable(textwrap.shorten(failed[0].failures[name], 200, placeholder="…"))
        said[name] = f"cannot play {tests} ({error.removesuffix('.')})."
    return said


def _busiest_resources(study: Study) -> list[tuple[str, list[float]]]:
    """Matches an episode: of the selected policy, its opponent if it has one, and hindsight."""
    names = [name for name in (study.summary.selected, study.opponent) if name]
    matches = np.array(
        [*(study.behaviour.policies[name].matches for name in names), study.behaviour.optimum.matches]
    )
    busiest = np.argsort(-matches.sum(axis=0), kind="stable")[:_MOST_RESOURCES]
    return [(study.rollouts.episodes.resource_ids[index], matches[:, index].tolist()) for index in busiest]


def describe(rollouts: Rollouts, name: str) -> str:
    """A policy in a line, for a reader who has not seen the docs."""
    if name not in rollouts.policies:
        return "The decisions that your log says were really made."
    policy, versions = rollouts.policies[name], rollouts.players[name].versions
    text = describe_rule(policy.name, rollouts.problem) if policy.is_rule else "A trained neural network."
    if name.startswith(BEST_TO_DATE) and len(versions) > 1:
        text = "In each block, the policy with the best mean ratio on the held-out episodes before it."
    if policy.guard:
        text += f" Guarded against {policy.guard.expert.name}, with rho {policy.guard.rho:g}."
    return text


Rows = list[dict[str, Any]]


def plot_data(study: Study) -> dict[str, Rows]:
    """Rows for `dvc plots`, by file. The columns that dvc.yaml names must not depend on the policies."""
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
            {"generation": row["number"], "best": row["best"], "median": row["median"]}
            for row in (study.tuning["generations"] if study.tuning else [])
            if row["number"]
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
        "ratio_to": study.stress.yardstick
        if study.stress and study.stress.is_against_greedy
        else "hindsight",
    } | {f"policy {name}": mean for name, mean in means.items()}
