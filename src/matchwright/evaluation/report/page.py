"""A study as files: one HTML page that needs no network and no script, and rows for `dvc plots`."""

import base64
import math
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from matchwright.evaluation.brief import amount, draw_picture, percent, printable, render
from matchwright.evaluation.report import charts, maps
from matchwright.evaluation.report.study import Study, measure_delivery, measure_refusals
from matchwright.evaluation.report.tables import decision_rows, episode_rows
from matchwright.evaluation.report.tuning_story import describe_tuning, gradient_flow
from matchwright.evaluation.rollouts import Rollouts
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.statistics import FEWEST_EPISODES, paired_test
from matchwright.evaluation.stress import Stress, StressResult
from matchwright.evaluation.summary import BEST_TO_DATE, Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.files import atomic_folder, write_json
from matchwright.policies.rules import describe_rule
from matchwright.problems import Trait
from matchwright.readers.writing import write_table

_MOST_RESOURCES, _MOST_DAILY_ROWS = 12, 100

_OWN_CHARTS = {"matching": (), "dispatch": maps.CHARTS}
"""By environment. A template of that name is its own section."""


@dataclass(frozen=True)
class _StressRow:
    result: StressResult
    best: float  # among the contenders, which the yardstick is not
    beaten_by: str | None  # the contender that clearly beats the exported policy here


def write_reports(study: Study, settings: EvaluateSettings, out: Path) -> None:
    """Write the metrics, the page, its plots and the tables, in place of the folder `out`."""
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


def draw_pictures(study: Study) -> dict[str, bytes]:
    """Every plot that the study has something for, as SVG files by name."""
    own = _OWN_CHARTS[study.rollouts.problem.environment.name] if study.activity else ()
    drawn = {one.__name__[1:]: draw_picture(partial(one, study=study)) for one in (*charts.CHARTS, *own)}
    return {name: picture for name, picture in drawn.items() if picture}


def render_report(study: Study, pictures: dict[str, bytes] | None = None) -> str:
    """The page, with its `pictures` inside it. By default they are drawn now."""
    summary, pictures = study.summary, draw_pictures(study) if pictures is None else pictures
    filters: dict[str, Callable[..., str]] = {
        "money": partial(amount, like=summary.optimum),
        "described": partial(_describe, study.rollouts),
        "setting": lambda value: f"{value:.3g}" if isinstance(value, float) else value,
    }
    stress = [_stress_row(summary, result) for result in study.stress.results] if study.stress else []
    return render(
        "report.html",
        filters,
        study=study,
        summary=summary,
        own=summary.score(summary.selected),
        verdict=reach_verdict(summary),
        pictures={name: base64.b64encode(svg).decode() for name, svg in pictures.items()},
        axis_start=min(0.9, math.floor(10 * min(score.worst_ratio for score in summary.scores)) / 10),
        stranding=study.rollouts.stranding(summary.selected),
        fleet_use=maps.fleet_use,
        refusals=measure_refusals(study.rollouts, summary.selected),
        delivery=measure_delivery(study.rollouts, summary.selected),
        stress=stress,
        stress_failures=_stress_failures(stress),
        stress_finding=_stress_finding(study, stress),
        resources=_busiest_resources(study),
        tuning_answers=describe_tuning(study.tuning, summary) if study.tuning else {},
        daily=range(len(study.forecasts))[-_MOST_DAILY_ROWS:],
        blocks=_blocks(summary),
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
    names = [
        name for name in result.ratios if name == summary.selected or summary.score(name).role != "yardstick"
    ]
    if not names:
        return _StressRow(result, 0.0, None)
    leader, own = max(names, key=lambda name: result.ratios[name].mean()), result.ratios.get(summary.selected)
    is_beaten = own is not None and paired_test(result.ratios[leader], own).finding == "better"
    return _StressRow(result, float(result.ratios[leader].mean()), leader if is_beaten else None)


def _stress_finding(study: Study, rows: list[_StressRow]) -> str:
    name = study.summary.selected
    hardest = study.stress.hardest(name) if study.stress else None
    if not study.stress or not hardest:
        return ""
    reference = "the optimum" if hardest.exact else "an upper bound on the optimum"
    if study.stress.yardstick:
        reference = f"what {study.stress.yardstick} earns"
    text = f"In the hardest of {len(rows) - 1} stress tests, “{hardest.name}”, {name} reaches "
    text += f"{percent(hardest.mean(name) or 0)} of {reference}."
    if failures := _stress_failures(rows).get(name):
        text += f" It {failures}"
    if len(study.rollouts.policies) == 1:
        return text
    if study.stress.episodes < FEWEST_EPISODES:
        return f"{text} The sample is too small to rank the policies."
    if beaten := sum(row.beaten_by is not None for row in rows[1:]):
        return f"{text} Another policy is clearly better in {beaten} of them."
    return f"{text} No rival is clearly better in any."


def _stress_failures(rows: list[_StressRow]) -> dict[str, str]:
    """By policy, the rest of a sentence on the tests that it cannot play, with its first error."""
    said = {}
    for name in dict.fromkeys(name for row in rows for name in row.result.failures):
        failed = [row.result for row in rows if name in row.result.failures]
        tests = ", ".join(f"“{result.name}”" for result in failed)
        error = printable(textwrap.shorten(failed[0].failures[name], 200, placeholder="…"))
        said[name] = f"cannot play {tests} ({error.removesuffix('.')})."
    return said


def _busiest_resources(study: Study) -> list[tuple[str, list[float]]]:
    """Matches an episode: of the selected policy, its opponent if it has one, and hindsight."""
    habits = [*(study.behaviour.policies[name] for name in study.pair), study.behaviour.optimum]
    matches = np.array([one.matches for one in habits])
    busiest = np.argsort(-matches.sum(axis=0), kind="stable")[:_MOST_RESOURCES]
    return [(study.rollouts.episodes.resource_ids[index], matches[:, index].tolist()) for index in busiest]


def _describe(rollouts: Rollouts, name: str) -> str:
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


def plot_data(study: Study) -> dict[str, list[dict[str, Any]]]:
    """Rows for `dvc plots`, by file. The columns that dvc.yaml names must not depend on the policies."""
    summary, behaviour, steps = study.summary, study.behaviour, study.behaviour.steps
    sides = {"selected": summary.selected, "rival": summary.rival or summary.selected}
    habits = {side: behaviour.policies[name] for side, name in sides.items()} | {"optimum": behaviour.optimum}
    own, generations = habits["selected"], study.tuning["generations"] if study.tuning else []
    return {
        "policies": [
            {
                "policy": one.name,
                "value": one.value.mean,
                "ratio": one.ratio.mean,
                "worst_ratio": one.worst_ratio,
            }
            for one in summary.scores
        ],
        "stress": _stress_means(study.stress, sides, study.rollouts.players) if study.stress else [],
        "safety": [asdict(point) for point in study.safety.points] if study.safety else [],
        "agreement": _rows(step=steps, greedy=own.agreement_with_greedy, optimum=own.agreement_with_optimum),
        "capacity": _rows(step=steps, **{side: one.capacity_used for side, one in habits.items()}),
        "resources": _rows(
            resource=study.rollouts.episodes.resource_ids,
            **{side: one.matches for side, one in habits.items()},
        ),
        "tuning": [
            {"generation": row["number"], "best": row["best"], "median": row["median"]}
            for row in generations
            if row["number"]
        ],
        "gradients": [asdict(layer) for layer in gradient_flow(study.tuning)] if study.tuning else [],
    }


def _rows(**columns: Any) -> list[dict[str, Any]]:
    return pl.DataFrame(columns).to_dicts()


def _stress_means(stress: Stress, sides: dict[str, str], names: Iterable[str]) -> list[dict[str, Any]]:
    return [
        {"test": result.name, **{side: result.mean(name) for side, name in sides.items()}}
        | {"exact": result.exact, "ratio_to": stress.yardstick or "hindsight"}
        | {f"policy {name}": result.mean(name) for name in names}
        for result in stress.results
    ]
