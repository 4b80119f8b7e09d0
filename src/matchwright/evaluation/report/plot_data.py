"""The report's figures as rows for `dvc plots`, whose column names must not depend on the policies."""

from dataclasses import asdict
from typing import Any

from matchwright.evaluation.report.study import Study
from matchwright.evaluation.report.tuning_story import gradient_flow
from matchwright.evaluation.stress.results import StressResult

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
        "stress": [_stress_row(study, result) for result in study.stress.results] if study.stress else [],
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
            resource=list(study.plays.episodes.resource_ids),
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


def _stress_row(study: Study, result: StressResult) -> dict[str, Any]:
    means = result.mean_ratios()
    return {
        "test": result.name,
        "selected": means[study.summary.selected],
        "rival": means.get(study.summary.rival or study.summary.selected),
        "exact": result.exact,
        "ratio_to": "greedy" if study.stress and study.stress.is_against_greedy else "hindsight",
    } | {f"policy {name}": mean for name, mean in means.items()}
