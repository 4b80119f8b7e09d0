"""The model that the registry stores beside a policy, saved and loaded by MLflow itself."""

from pathlib import Path

import pandas as pd
import pytest

from matchwright import InputError
from matchwright.data.travel import Travel
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from matchwright.readers.columns import TRIP_POINTS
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
    written,
)
from tests.serving.test_points import past_and_today, sure_of_its_speed

MODEL_CODE = Path(__file__).parents[2] / "mlflow" / "policy_model.py"
CASES = {
    "paced-prices": (PROBLEMS["matching"], lambda: on_a_clock(draw("matching", 4, 0))),
    "returning-prices": (RETURNING, lambda: draw_jobs(4, 0)),
    "supply": (DISPATCH, lambda: draw_trips(4, 0)),
}


def as_a_model(policy, folder):
    import mlflow.pyfunc

    save_policy(policy, folder / "policy")
    mlflow.pyfunc.save_model(
        folder / "model",
        python_model=str(MODEL_CODE),
        artifacts={"policy": str(folder / "policy")},
        pip_requirements=[],
    )
    return mlflow.pyfunc.load_model(folder / "model")


@pytest.mark.operational
@pytest.mark.parametrize("rule", CASES)
def test_whole_episodes_get_the_backtests_decisions(tmp_path, rule):
    problem, draw_days = CASES[rule]
    days = draw_days()
    policy = fit_rule(rule, problem, days)
    inputs = []
    for day in range(len(days)):
        start, arrivals = calls(days, day)
        for arrival, ends in zip(arrivals, real_ends(days, day), strict=True):
            arrival["actual_end"] = ends or None
        inputs.append(start | {"forecast": start.get("arrivals"), "arrivals": arrivals})

    model = as_a_model(policy, tmp_path)
    answers = model.predict(inputs)
    assert model.predict(pd.DataFrame(inputs)) == answers
    outcome = rollout(policy, days)
    assert [name for answer in answers for name in answer["resources"]] == chosen_names(days, outcome.choice)
    assert [answer["value"] for answer in answers] == pytest.approx(outcome.value.tolist())


@pytest.mark.operational
def test_a_model_on_coordinates_matches_and_moves_as_the_backtest_does(tmp_path):
    policy, today = sure_of_its_speed("planned"), past_and_today()[1]
    places = dict(zip(today.roster(0), Travel.of(today).cells.centres[today.place].tolist(), strict=True))
    arrivals = [
        dict(zip(TRIP_POINTS, points.ravel().tolist(), strict=True), time=written(time), value=10)
        | ({} if step % 2 else {"duration": float(today.logged_duration[step])})
        for step, (points, time) in enumerate(zip(today.trip_points, today.time, strict=True))
    ]
    day = {"start": written(today.start[0]), "end": written(today.end[0]), "places": places}
    model, outcome = as_a_model(policy, tmp_path), rollout(policy, today)
    assert len(outcome.moves)
    assert model.predict([day | {"arrivals": arrivals}]) == [
        {"resources": chosen_names(today, outcome.choice), "value": pytest.approx(outcome.value[0])}
    ]
    with pytest.raises(InputError, match=r"arrivals\[1\]: 'origin' is not a field of a trip between coord"):
        model.predict([day | {"arrivals": [arrivals[0], arrivals[1] | {"origin": "harbour"}]}])


@pytest.mark.operational
def test_mlflows_server_passes_our_message_on(tmp_path):
    from fastapi.testclient import TestClient
    from mlflow.pyfunc import scoring_server

    server = TestClient(scoring_server.init(as_a_model(fit_rule("greedy", Problem(), None), tmp_path)))
    day = {"capacities": {"ann": 1}, "arrivals": [{"edges": {"anne": 0.7}}]}
    reply = server.post("/invocations", json={"inputs": [day]})
    assert reply.status_code == 400
    assert "arrivals[0]: " in reply.json()["message"] and "Did you mean 'ann'?" in reply.json()["message"]
