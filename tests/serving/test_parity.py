"""Served decisions equal the backtest's, in a fresh process that saves and restores on the way."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import matchwright
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import RULE_NAMES, fit_rule, suitable_rules
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import save_policy
from tests.serving.cases import (
    CLOCKS_CHANGE,
    DISPATCH,
    PROBLEMS,
    RETURNING,
    calls,
    chosen_names,
    draw,
    draw_jobs,
    draw_trips,
    on_a_clock,
    random_networks,
    real_ends,
    with_guard,
)
from tests.support.cities import MOVERS

IN_THE_KERNEL = ("price", "inv-ff", "inv-ff-hist")
IN_TORCH = ("ff", "ff-hist", "gnn-hist", "tests.policies.own_network:Small")
EXPERTS = {"matching": "secretary", "weighted": "ranking", "adwords": "resolve", "part-pay": "dual-descent"}


def _cases():
    for kind, problem in PROBLEMS.items():
        train, test = draw(kind, 12, 0, features=True), draw(kind, 2, 1, features=True)
        names = [*suitable_rules(problem, train), "tests.serving.own_code:emptiest"]
        rules = {name: fit_rule(name, problem, train) for name in names}
        guard = make_guard(GuardSettings(rho=0.8), rules[EXPERTS.get(kind, "greedy")], train)
        for policy in [*rules.values(), *random_networks(IN_THE_KERNEL + IN_TORCH, problem, train)]:
            yield f"{kind} {policy.name}", policy, test
            yield f"{kind} {policy.name} guarded", guarded(policy, guard), test
        guard = with_guard(rules["greedy"], train).guard
        yield f"{kind} price trained with a guard", *random_networks(["price"], problem, train, guard), test
        yield f"{kind} random ties", fit_rule("greedy", problem, train, ties="random"), test
    # More values are kept than a live episode first has room for.
    long = draw("disposal", 1, 2, arrivals=900, capacities=[200, 2, 170])
    rule = fit_rule("exponential-average", PROBLEMS["disposal"], long)
    yield "long disposal", with_guard(rule, long), long


def _cases_on_a_clock():
    """The test days have 23 and 25 hours, and their ends are left for the policy to work out."""
    for kind in ("matching", "disposal", "adwords"):
        train, test = on_a_clock(draw(kind, 12, 0)), on_a_clock(draw(kind, 2, 1), CLOCKS_CHANGE)
        for policy in _every_policy(PROBLEMS[kind], train, IN_THE_KERNEL + IN_TORCH):
            yield f"{kind} {policy.name} on a clock", policy, test
            yield f"{kind} {policy.name} on a clock, guarded", with_guard(policy, train), test
    train, test = draw_jobs(12, 0), draw_jobs(2, 1, CLOCKS_CHANGE)
    for policy in _every_policy(RETURNING, train, IN_THE_KERNEL + IN_TORCH):
        yield f"returning {policy.name}", policy, test
    train, test = draw_trips(4, 0), draw_trips(2, 1)
    for name in suitable_rules(DISPATCH, train):
        yield f"dispatch {name}", fit_rule(name, DISPATCH, train), test
    yield "dispatch network", *random_networks(["price"], DISPATCH, train), test
    yield "dispatch random ties", fit_rule("nearest", DISPATCH, train, ties="random"), test


def _every_policy(problem, train, networks):
    for name in [*suitable_rules(problem, train), "tests.serving.own_code:emptiest"]:
        yield fit_rule(name, problem, train)
    yield from random_networks(networks, problem, train)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parity")
    cases = sorted([*_cases(), *_cases_on_a_clock()], key=lambda case: case[1].name in IN_TORCH)
    work = {}
    for number, (name, policy, test) in enumerate(cases):
        save_policy(policy, folder / str(number))
        episodes = [(*calls(test, episode), real_ends(test, episode)) for episode in range(len(test))]
        work[name] = {"folder": str(folder / str(number)), "episodes": episodes}
    (folder / "cases.json").write_text(json.dumps(work))
    command = [sys.executable, "-m", "tests.serving.fresh_process", folder / "cases.json"]
    served = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    outcomes = {name: rollout(policy, test, seed=7) for name, policy, test in cases}
    for name, _, test in cases:
        served[name]["backtest"] = chosen_names(test, outcomes[name].choice)
    return [(name, policy, outcomes[name], served[name]) for name, policy, _ in cases]


def test_served_decisions_equal_the_backtests(played):
    for name, _, outcome, served in played:
        decisions = served["decisions"]
        assert [one["resource"] for one in decisions] == served["backtest"], name
        assert [one["value"] for one in decisions] == outcome.gain.tolist(), name
        assert [one["use"] for one in decisions] == pytest.approx(outcome.used.tolist(), abs=1e-12), name
        assert [one["overridden"] for one in decisions] == outcome.overridden.tolist(), name
        assert [one["outside"] for one in decisions] == outcome.outside.tolist(), name


def test_the_cases_reach_every_policy_and_the_guard(played):
    matching = {policy.name for _, policy, outcome, _ in played if not policy.guard and outcome.value.any()}
    elsewhere = {*MOVERS, "programmes"}  # in test_moves.py and test_contracts.py
    assert matching | elsewhere >= {*RULE_NAMES, *IN_THE_KERNEL, *IN_TORCH}
    assert {name.split()[0] for name, _, outcome, _ in played if outcome.overridden.any()} >= set(PROBLEMS)


def test_only_torch_networks_import_anything_heavy(played):
    for name, policy, _, served in played:
        assert served["imported"] == (["torch"] if policy.name in IN_TORCH else []), name


def test_importing_the_package_loads_nothing_heavy_yet_offers_every_name():
    code = "import sys, matchwright; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
    names = {getattr(matchwright, name).__name__ for name in dir(matchwright) if name != "__version__"}
    assert names >= {"load_policy", "InputError", "Decision", "Grads", "Request", "Offer"}
