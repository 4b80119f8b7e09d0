"""The engine and the rules on public data, against published and independently computed figures."""

from dataclasses import replace

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.policies.rollout import replay, rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.support import outside


@pytest.mark.parametrize("name", outside.KINDS)
def test_the_reference_greedy_earns_its_known_values(outside_data, name):
    episodes, problem = outside.read_set(outside_data, name)
    totals, choice = outside.read_answers(outside_data, name, episodes)
    outcome = replay(episodes, problem, choice)
    assert not outcome.refused.any()
    assert outcome.value == pytest.approx(totals["greedy"].to_numpy(), abs=1e-4)


@pytest.mark.parametrize(("rule", "value"), [("greedy", 16734.6), ("msvv", 17671.4)])
def test_the_adwords_exercise(outside_data, rule, value):
    outcome = rollout(fit_rule(rule, Problem("adwords"), None), outside.adwords_exercise(outside_data))
    assert outcome.value[0] == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "generator", "ratios"),
    [
        ("gmission-10x30", {"arrivals": 30}, {"greedy": 0.7678, "threshold": 0.851, "best-online": 0.8953}),
        ("gmission-10x60", {}, {"greedy": 0.6966, "threshold": 0.867, "best-online": 0.9187}),
        ("gmission-var-10x60", {"options": {"roster": "fresh"}}, {"greedy": 0.6950, "threshold": 0.840}),
        (
            "er-10x30",
            {"name": "er", "path": None, "arrivals": 30, "options": {"p": 0.5}},
            {"greedy": 0.7400, "threshold": 0.920, "best-online": 0.9435},
        ),
        ("triangular-10x60", None, {"msvv": 0.661}),
        ("thick-z-10x60", None, {"greedy": 0.703, "msvv": 0.700, "least-seen": 0.917}),
    ],
)
def test_rules_reach_their_known_mean_ratios(outside_data, name, generator, ratios):
    episodes, problem = outside.read_set(outside_data, name)
    optimum = outside.read_answers(outside_data, name, episodes)[0]["optimum"].to_numpy()
    train = None
    if generator is not None:
        settings = {"name": "gmission", "path": str(outside_data / "raw/gmission")} | generator
        train = generate(GeneratorSettings(**settings), problem, 3000, 0, "train")
    # The known ratios are of rules that do not follow the level of values.
    rules = {name: replace(fit_rule(name, problem, train), fitted={}) for name in ratios}
    reached = {name: np.mean(rollout(rule, episodes).value / optimum) for name, rule in rules.items()}
    assert reached == pytest.approx(ratios, abs=0.003)


@pytest.mark.parametrize(("name", "ratio"), [("triangular-10x60", 0.6632), ("thick-z-10x60", 0.5905)])
def test_greedy_with_random_ties_earns_what_the_reference_does(outside_data, name, ratio):
    episodes, problem = outside.read_set(outside_data, name)
    optimum = outside.read_answers(outside_data, name, episodes)[0]["optimum"].to_numpy()
    greedy = fit_rule("greedy", problem, None, ties="random")
    reached = np.mean([rollout(greedy, episodes, seed).value / optimum for seed in range(5)])
    assert reached == pytest.approx(ratio, abs=0.005)


def test_price_rules_on_display_ads(outside_data):
    episodes, problem = outside.display_ads(outside_data), Problem()
    optimum = solve_optima(episodes, problem).value

    def ratio(rule, fitted_on):
        policy = fit_rule(rule, problem, episodes.take(range(fitted_on)))
        return np.mean((rollout(policy, episodes).value / optimum)[fitted_on:])

    assert ratio("greedy", 1) == pytest.approx(0.630, abs=0.001)
    assert ratio("lp-prices", 1) > 0.9725
    assert ratio("dual-descent", 1) > 0.9805
    assert ratio("paced-prices", 7) > 0.9975
