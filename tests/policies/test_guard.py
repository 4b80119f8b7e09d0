from dataclasses import replace

import numpy as np
import pytest

from matchwright.data.arrays import SKIP, from_matrices
from matchwright.environments.audit import audit
from matchwright.errors import InputError
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.matching.simulation import Simulation
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem
from tests.policies import plain
from tests.support.guard_attacks import (
    ARRIVALS,
    CASES,
    Duel,
    adaptive_attack,
    arbitrary_choices,
    hostile_episodes,
    replayed_attack,
)

NAN = np.nan
ROUNDING = 1e-9
PROMISES = ((1.0, 0.0), (0.75, 0.0), (0.25, 0.0), (1.0, 1.5), (0.875, 0.25))  # rho, slack


def greedy_guard(problem, train, **settings):
    return make_guard(GuardSettings(**settings), fit_rule("greedy", problem, None), train)


def attacks(episodes, guard, seed):
    problem = guard.expert.problem
    expert_choice = arbitrary_choices(episodes, problem, seed + 1, harmless=True)
    yield replayed_attack(episodes, guard, arbitrary_choices(episodes, problem, seed), expert_choice)
    yield adaptive_attack(episodes, guard, seed)


def exact_guard(case, episodes, rho, slack):
    """With maxima that are exact in binary, so that the plain guard must agree to the last bit."""
    guard = greedy_guard(CASES[case][0], episodes, rho=rho, slack=slack)
    return replace(guard, largest_rate=np.ceil(guard.largest_rate * 8) / 8)


@pytest.mark.parametrize("grain", [8, 10])
@pytest.mark.parametrize("case", CASES)
def test_no_attack_breaks_the_promise(case, grain):
    episodes = hostile_episodes(case, 1000, grain, grain=grain)
    for seed, (rho, slack) in enumerate(PROMISES):
        guard = greedy_guard(CASES[case][0], episodes, rho=rho, slack=slack)
        for duel in attacks(episodes, guard, seed):
            assert duel.shortfall(guard).max() < ROUNDING
            assert not duel.log["outside"].any()
            assert 0 < duel.log["overridden"].mean() < 0.7


@pytest.mark.parametrize("case", CASES)
def test_any_rule_can_be_the_expert(case):
    problem, fixed = CASES[case][0], case == "matching"
    train, episodes = (hostile_episodes(case, count, count, grain=10, fixed=fixed) for count in (8, 60))
    names = dict.fromkeys([*suitable_rules(problem, train), *["best-online"] * fixed])
    for index, name in enumerate((*names, "tests.policies.own:thrifty")):
        guard = make_guard(GuardSettings(rho=(1.0, 0.7)[index % 2]), fit_rule(name, problem, train), episodes)
        hostile = fit_rule("tests.policies.own:" + ("idle", "wasteful", "wasteful")[index % 3], problem, None)
        outcome = rollout(guarded(hostile, guard), episodes, seed=3)
        expert_choice = rollout(guard.expert, episodes, seed=3).choice
        duel = Duel(episodes, outcome.choice, expert_choice, {"gain": outcome.gain})
        assert duel.shortfall(guard).max() < ROUNDING, name
        owed = guard.rho * audit(episodes, problem, expert_choice)
        assert np.all(audit(episodes, problem, outcome.choice) >= owed - ROUNDING), name


@pytest.mark.parametrize("case", CASES)
def test_choices_and_the_running_reserve_equal_a_plain_recomputation(case):
    episodes = hostile_episodes(case, 50, 2)
    for rho, slack in ((0.5, 0.0), (0.875, 2.0)):
        guard = exact_guard(case, episodes, rho, slack)
        for duel in attacks(episodes, guard, 0):
            policy = Policy("hostile", guard.expert.problem, guard=guard)
            simulation = Simulation(
                policy, duel.episodes, env_count=len(episodes), expert_choice=duel.expert_choice
            )
            jobs = simulation.make_jobs(np.arange(len(episodes)), 0, side_by_side=True)
            reserves = np.zeros((len(episodes), ARRIVALS))
            for step in range(ARRIVALS):
                jobs["proposal"] = np.append(duel.proposal, SKIP)[jobs["next"]]
                simulation.advance(jobs, 1)
                reserves[:, step] = simulation.states.totals["reserve"]
            steps = [
                step for index in range(len(episodes)) for step in plain.guarded_steps(duel, guard, index)
            ]
            choice, reserve, _ = zip(*steps, strict=True)
            assert duel.log["choice"].tolist() == list(choice)
            assert reserves[np.arange(ARRIVALS) < episodes.arrival_counts[:, None]].tolist() == list(reserve)
            assert reserves.max() > 0


@pytest.mark.parametrize(
    ("case", "without"),
    [
        *((case, "capacity") for case in CASES if case != "free-disposal"),
        ("adwords", "largest use"),
        ("matching-uses", "largest use"),
        ("pooled", "groups"),
        ("coverage", "topics"),
        ("free-disposal", "kept values"),
        ("free-disposal", "prefixes"),
    ],
)
def test_the_attacks_break_a_guard_that_lacks_a_term_of_its_reserve(case, without):
    episodes = hostile_episodes(case, 1000, 8)
    guard = exact_guard(case, episodes, 1.0, 0.5)
    duels = list(attacks(episodes, guard, 3))
    assert any(
        spare < -0.01
        for index in range(len(episodes))
        for duel in duels
        for _, _, spare in plain.guarded_steps(duel, guard, index, without)
    )


@pytest.mark.parametrize("case", [case for case in CASES if case != "free-disposal"])
def test_the_attacks_break_the_compiled_guard_when_its_maxima_are_too_low(case):
    episodes = hostile_episodes(case, 1000, 8)
    guard = greedy_guard(CASES[case][0], episodes, rho=1.0, slack=1.5)
    weakened = replace(guard, largest_rate=guard.largest_rate * (0.02 if case == "coverage-uses" else 0.5))
    duels = [
        replayed_attack(duel.episodes, weakened, duel.proposal, duel.expert_choice)
        for duel in attacks(episodes, guard, 3)
    ]
    assert max(duel.shortfall(guard).max() for duel in duels) > 0.01


def test_an_episode_solved_by_hand():
    # The example of docs/guard.md.
    episodes = from_matrices([[[4, 3], [NAN, 10], [2, NAN]]])
    guard = greedy_guard(Problem(), episodes, rho=0.5, largest_value=10)
    expert_choice, proposal = rollout(guard.expert, episodes).choice, np.array([1, SKIP, SKIP], np.int32)
    log = replayed_attack(episodes, guard, proposal, expert_choice).log
    assert log["choice"].tolist() == [0, 1, SKIP]
    assert log["overridden"].tolist() == [True, True, False]
    log = replayed_attack(episodes, replace(guard, slack=4.0), proposal, expert_choice).log
    assert log["choice"].tolist() == [1, SKIP, SKIP]


@pytest.mark.parametrize("case", CASES)
def test_a_policy_that_agrees_with_its_expert_is_never_overridden(case):
    episodes = hostile_episodes(case, 200, 0, grain=10)
    guard = greedy_guard(CASES[case][0], episodes, rho=1.0)
    outcome = rollout(guarded(guard.expert, guard), episodes)
    assert not outcome.overridden.any()
    assert np.array_equal(outcome.choice, rollout(guard.expert, episodes).choice)


@pytest.mark.parametrize(
    ("problem", "train_uses", "uses", "outside"),
    [
        (Problem(), 1, [1, 1, 1], [False, True, False]),
        (Problem(), 1, [0.5, 1, 2], [True, True, True]),
        (Problem(), 2, [2, 2, 3], [False, True, True]),
        (Problem(free_disposal=True), 1, [1, 1, 1], [False, False, False]),
        (Problem("adwords"), 2, [2, 3, 1], [False, True, False]),
        (Problem("adwords", part_pay=True), 2, [2, 3, 1], [False, False, False]),
    ],
)
def test_input_beyond_the_maxima_is_decided_and_flagged(problem, train_uses, uses, outside):
    guard = greedy_guard(problem, from_matrices([[[2.0]]], 9, train_uses), rho=0.5)
    episodes = from_matrices([[[2], [3], [1]]], 9, np.array(uses)[:, None])
    outcome = rollout(guarded(guard.expert, guard), episodes)
    assert outcome.outside.tolist() == outside
    assert outcome.value.tolist() == [6]


@pytest.mark.parametrize("case", [case for case in CASES if case != "free-disposal"])
def test_every_breach_lies_in_an_episode_that_was_flagged(case):
    episodes = hostile_episodes(case, 1000, 8)
    guard = greedy_guard(CASES[case][0], episodes, rho=1.0, slack=1.0)
    guard = replace(guard, largest_rate=guard.largest_rate * [1, 1, 1, 0.05, 1, 1])
    duel = next(attacks(episodes, guard, 0))
    flags = np.diff(np.append(0, duel.log["outside"].cumsum())[episodes.arrival_start])
    is_breach = duel.shortfall(guard) > ROUNDING
    assert is_breach.any()
    assert np.all(flags[is_breach] > 0)
    assert np.mean(flags == 0) > 0.1


def test_maxima_are_each_resources_own_only_where_the_data_shows_them_well():
    values = [[[1, 2, 9, NAN], [1, 3, 9, NAN]]]
    # The 3 was seen once, in one episode. The last two slots have never had an edge.
    assert greedy_guard(Problem(), from_matrices(values)).largest_rate.tolist() == [1, 9, 9, 9, 9]
    many = from_matrices(values + [[[1, 2, 9, NAN]] * 2] * 99)
    assert greedy_guard(Problem(), many).largest_rate.tolist() == [1, 3, 9, 9, 9]
    assert greedy_guard(Problem(), many, per_resource=False).largest_rate.tolist() == [9] * 5
    assert greedy_guard(Problem(), many, largest_value=20).largest_rate.tolist() == [20] * 5


def test_a_largest_value_is_refused_where_uses_differ():
    with pytest.raises(InputError, match=r"guard\.largest_value_per_use"):
        greedy_guard(Problem(), from_matrices([[[1.0]]], uses=2), largest_value=5)


def test_a_rho_of_0_leaves_no_guard():
    guard = greedy_guard(Problem(), from_matrices([[[1.0]]]), rho=0.5)
    assert guarded(guarded(guard.expert, guard), replace(guard, rho=0.0)).guard is None
