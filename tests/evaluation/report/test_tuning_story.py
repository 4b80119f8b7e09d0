import re
from dataclasses import replace

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import from_matrices
from matchwright.evaluation.backtest import measure_tuning_gain, summarise
from matchwright.evaluation.report.tuning_story import describe_tuning
from matchwright.evaluation.rollouts import roll_out_all
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.tuning import TuneSettings, story, tune
from tests.tuning import toys


def trainer(trial):
    trial.report_evaluation(trial.stop, {"score": min(trial.config["lr"], 0.5)}, b"weights")


def told(**settings):
    space = {"lr": {"low": 0.5, "high": 0.9}}
    return story(
        tune(
            trainer, TuneSettings(population=4, steps=1, scouting=False, space=space, **settings), {"lr": 0.6}
        ).journal
    )


@pytest.fixture(scope="module")
def rollouts():
    """Eight episodes with one slot. Greedy takes the 10, and the threshold waits for the 11."""
    episodes = from_matrices(np.tile([[10.0], [11.0]], (8, 1, 1)))
    rules = {name: fit_rule(name, Problem(), episodes) for name in ("threshold", "greedy")}
    return roll_out_all(episodes, solve_optima(episodes, Problem()), Problem(), rules, 0)


def test_the_gain_over_the_base_is_measured_on_the_test(rollouts):
    gain = measure_tuning_gain(rollouts, *rollouts.policies.values())
    summary = replace(summarise(rollouts, EvaluateSettings(), ["threshold"]), tuning_gain=gain)
    assert summary.metrics()["test_gain_over_base"] == 1
    answer = describe_tuning(told(generations=2), summary)["Gain over the base"]
    assert answer.startswith("+1.00 an episode (+10.00%) on the test episodes")


def test_the_report_counts_the_models_picks_and_says_why_tuning_stopped(rollouts):
    summary = summarise(rollouts, EvaluateSettings(), ["threshold"])
    whole = describe_tuning(told(generations=2, cost_model={"enabled": False}), summary)
    assert whole["Picked by the model"].startswith("The cost model picked 0 of 3 new configs.")
    assert whole["Why it stopped"] == "It ran all that params.yaml allows: 2 generations."
    assert "flatters tuning" in whole["Gain over the base"]
    early = describe_tuning(told(generations=9, plateau={"patience": 1}), summary)
    assert early["Why it stopped"].startswith("After 3 of 9 generations: ")


def test_the_report_says_what_mattered_and_what_the_model_added(rollouts):
    summary = summarise(rollouts, EvaluateSettings(), ["threshold"])
    assert describe_tuning(told(generations=2), summary)["Trials"] == "8 trials: 2 generations."
    space = toys.SPACE | {"idle": {"low": 0.0, "high": 1.0}}
    answers = describe_tuning(story(tune(toys.planted, toys.scouting(space=space)).journal), summary)
    assert (
        answers["Trials"]
        == "64 trials: 32 short scouts, then 7 generations (8 networks in the first, 4 in the last)."
    )
    assert answers["What mattered"].startswith("optimizer.lr (")
    assert int(re.search(r"its picks won (\d+)%", answers["Picked by the model"])[1]) > 60
