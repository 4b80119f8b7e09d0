"""The model that the registry stores beside a policy, saved and loaded by MLflow itself."""

from pathlib import Path

import pytest

from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import save_policy
from tests.serving.cases import (
    DISPATCH,
    PROBLEMS,
    RETURNING,
    calls,
    chosen_names,
    draw,
    draw_jobs,
    draw_trips,
    on_a_clock,
    real_ends,
)

MODEL_CODE = Path(__file__).parents[2] / "mlflow" / "policy_model.py"
CASES = {
    "paced-prices": (PROBLEMS["matching"], lambda: on_a_clock(draw("matching", 4, 0))),
    "returning-prices": (RETURNING, lambda: draw_jobs(4, 0)),
    "supply": (DISPATCH, lambda: draw_trips(4, 0)),
}


@pytest.mark.operational
@pytest.mark.parametrize("rule", CASES)
def test_whole_episodes_get_the_backtests_decisions(tmp_path, rule):
    import mlflow.pyfunc

    problem, draw_days = CASES[rule]
    days = draw_days()
    policy = fit_rule(rule, problem, days)
    save_policy(policy, tmp_path / "policy")
    mlflow.pyfunc.save_model(
        tmp_path / "model",
        python_model=str(MODEL_CODE),
        artifacts={"policy": str(tmp_path / "policy")},
        pip_requirements=[],
    )
    inputs = []
    for day in range(len(days)):
        start, arrivals = calls(days, day)
        for arrival, ends in zip(arrivals, real_ends(days, day), strict=True):
            arrival["actual_end"] = ends or None
        inputs.append(start | {"forecast": start.get("arrivals"), "arrivals": arrivals})

    answers = mlflow.pyfunc.load_model(tmp_path / "model").predict(inputs)
    outcome = rollout(policy, days)
    assert [name for answer in answers for name in answer["resources"]] == chosen_names(days, outcome.choice)
    assert [answer["value"] for answer in answers] == pytest.approx(outcome.value.tolist())
