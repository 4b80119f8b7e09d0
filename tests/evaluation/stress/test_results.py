from dataclasses import replace

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import UNTOLD, Extras, from_matrices, offsets, owners
from matchwright.data.splits import with_forecast
from matchwright.environments.audit import audit
from matchwright.evaluation import alterations, stress
from matchwright.evaluation.rollouts import roll_out_all, sample_indices, sizes
from matchwright.evaluation.stress import SCENARIOS, measure_price_of_safety, scaled_down
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem

PROBLEMS = [
    Problem(),
    Problem(free_disposal=True),
    Problem(pooled=True),
    Problem("adwords"),
    Problem("adwords", part_pay=True),
    Problem("coverage"),
]


def altered(name, episodes, problem=PROBLEMS[0]):
    scenario = next(scenario for scenario in SCENARIOS if scenario.name == name)
    return scenario.alter(episodes, problem, np.random.default_rng(0))


def played(episodes, names, train=None):
    policies = {name: fit_rule(name, Problem(), train) for name in names}
    return roll_out_all(episodes, solve_optima(episodes, Problem()), Problem(), policies, 0)


def ragged(episodes, problem):
    """Three episodes of 7, 0 and 1 arrivals, with all the columns that the problem can have."""
    random = np.random.default_rng(0)
    episodes = episodes.rearrange(np.arange(3), np.arange(8), offsets([7, 0, 1]), "abc")
    extras = Extras(("x",), episodes.value.astype(np.float32)[:, None])
    episodes = replace(episodes, edge_extras=extras, group=np.tile(np.int32([0, 0, -1, 0]), 3))
    if problem.kind == "adwords":
        return replace(episodes, use=episodes.value)
    if problem.kind != "coverage":
        return episodes
    return replace(
        episodes,
        value=0 * episodes.value,
        topic_ids=("p", "q"),
        topics=random.random((12, 2)) < 0.7,
        type_ids=("s", "t"),
        arrival_type=random.integers(2, size=8, dtype=np.int32),
        interests=random.random((2, 2)),
    )


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_every_scenario_gives_valid_episodes(problem, random_episodes):
    episodes, greedy = ragged(random_episodes(3), problem), fit_rule("greedy", problem, None)
    for scenario in filter(lambda scenario: scenario.suits(problem), SCENARIOS):
        new = altered(scenario.name, episodes, problem)
        arrival = owners(new.edge_start)
        assert np.all(np.diff(new.edge_resource)[np.diff(arrival) == 0] > 0)
        assert np.all(new.edge_resource < new.resource_counts[owners(new.arrival_start)[arrival]])
        assert len(new.edge_extras.values) == len(new.value) == new.edge_start[-1]
        assert all(len(set(new.roster(index))) == new.resource_counts[index] for index in range(3))
        outcome = rollout(greedy, new)
        assert audit(new, problem, outcome.choice) == pytest.approx(outcome.value)
        if problem.kind == "adwords":
            assert np.array_equal(new.use, new.value)


@pytest.mark.parametrize(
    ("name", "resources", "arrivals", "forecast"),
    [
        ("Half the size", 2, 8, 8),
        ("Twice the size", 8, 32, 32),
        ("Half the resources", 2, 16, 16),
        ("Twice the resources", 8, 16, 16),
        ("More than forecast", 4, 24, 16),
        ("Fewer than forecast", 4, 8, 16),
        ("Half the volume", 4, 8, 8),
        ("Twice the volume", 4, 32, 32),
    ],
)
def test_sizes_are_as_named(random_episodes, name, resources, arrivals, forecast):
    new = altered(name, random_episodes(2))
    assert (new.resource_counts[1], new.arrival_counts[1], new.forecast[1]) == (resources, arrivals, forecast)


@pytest.mark.parametrize("name", ["More than forecast", "Twice the size"])
def test_more_arrivals_are_no_twins_of_the_days_own(name, timed_episodes):
    episodes, problem = timed_episodes("dispatch", days=4)
    new = altered(name, episodes, problem)
    trips = set(zip(owners(new.arrival_start).tolist(), new.trip_value.tolist(), strict=True))
    assert len(trips) == len(set(new.time.tolist())) == len(new.time) > 1.4 * len(episodes.time)


def test_a_forecast_keeps_its_error_at_another_size(random_episodes):
    episodes = replace(random_episodes(1), forecast=np.array([20]))
    assert altered("Half the size", episodes).forecast.tolist() == [10]
    assert scaled_down(episodes, Problem(), 0.25).forecast.tolist() == [5]


def test_a_policy_that_is_told_no_count_learns_of_another_size_but_not_of_the_count(random_episodes):
    uneven = random_episodes(2).rearrange(np.arange(2), np.arange(32), offsets([10, 22]), "ab")
    new = altered("Twice the size", with_forecast(uneven, "learned"))
    assert (new.forecast.tolist(), new.scale.tolist()) == ([UNTOLD] * 2, [2, 2])


@pytest.mark.parametrize("kind", ["clock", "returning", "dispatch"])
def test_every_scenario_keeps_times_in_order_and_on_the_clock(kind, timed_episodes):
    episodes, problem = timed_episodes(kind, days=2)
    suited = [scenario.name for scenario in SCENARIOS if scenario.suits(problem)]
    assert ("Cheapest first" in suited) == (kind == "clock")
    assert ("Jobs overrun" in suited, "Slower roads" in suited) == (kind == "returning", kind == "dispatch")
    for name in suited:
        new = altered(name, episodes, problem)
        episode = owners(new.arrival_start)
        assert np.all(np.diff(new.time) >= 0)
        assert np.all((new.start[episode] <= new.time) & (new.time < new.end[episode]))
        assert {len(column) for column in new.columns("edge").values()} == {new.edge_start[-1]}
        assert {len(column) for column in new.columns("resource").values()} == {new.resource_start[-1]}
        outcome = rollout(fit_rule("greedy", problem, episodes), new)
        assert audit(new, problem, outcome.choice) == pytest.approx(outcome.value)


def test_the_spike_counts_for_neither_side():
    # The spike is greedy's first match. Of the rest, greedy takes the 2 and hindsight the 6.
    episodes = from_matrices([[[4, np.nan], [np.nan, 2], [np.nan, 6]]])
    assert altered("A spike", episodes).value.tolist() == [2000, 2, 6]
    results = stress.run_stress_tests(played(episodes, ["greedy"]), 1).results
    assert {one.name: one.ratios["greedy"][0] for one in results}["A spike"] == pytest.approx(2 / 6)


def test_illegal_edges_tempt_but_change_neither_greedy_nor_the_optimum():
    episodes = from_matrices([[[1, 3], [np.nan, np.nan], [np.nan, 8]]])
    new = altered("Illegal edges", episodes)
    assert new.value.tolist() == [1, 3, 2000, 8, 2000]
    assert (new.edge_resource.tolist(), new.capacity.tolist()) == ([0, 1, 2, 1, 2], [1, 1, 0])
    results = stress.run_stress_tests(played(episodes, ["greedy"]), 1).results
    assert {one.name: one.ratios["greedy"][0] for one in results}["Illegal edges"] == pytest.approx(3 / 9)


def test_new_resources_get_groups_of_their_own(random_episodes):
    new = alterations.double_resources(ragged(random_episodes(3), Problem()), np.random.default_rng(0))
    assert new.group[:8].tolist() == [0, 0, -1, 0, 4, 4, -1, 4]


def test_stress_ratios_match_the_hand_solution():
    # Greedy earns 9 + 3, the optimum. Cheapest first, it gets 1 + 3; without resource 0, 3 of 3.
    rollouts = played(from_matrices([[[9, np.nan], [1, np.nan], [2, 3]]]), ["greedy"])
    found = {
        result.name: result.ratios["greedy"][0] for result in stress.run_stress_tests(rollouts, 5).results
    }
    assert (found["Unchanged"], found["Cheapest first"], found["Values up 50%"]) == (1, 4 / 12, 1)
    assert altered("A resource lost", rollouts.episodes).capacity.tolist() == [0, 1]
    assert altered("Flexible first", rollouts.episodes).value.tolist() == [2, 3, 9, 1]
    assert altered("Values up 50%", rollouts.episodes).value.tolist() == [13.5, 1.5, 3, 4.5]


def test_a_policy_tied_to_its_roster_is_not_applicable(random_episodes):
    rollouts = played(random_episodes(4), ["greedy", "best-online"], random_episodes(50, seed=1))
    results = {result.name: result.ratios for result in stress.run_stress_tests(rollouts, 4).results}
    assert "best-online" not in results["Twice the resources"]
    assert len(results["Twice the resources"]["greedy"]) == len(results["Values up 50%"]["best-online"]) == 4


def test_samples_are_spread_and_bounded(random_episodes):
    episodes = random_episodes(100)
    assert sample_indices(episodes, 4).tolist() == [0, 25, 50, 75]
    assert 300 < sizes(episodes)[sample_indices(episodes, 100, 500)].sum() <= 500
    assert sample_indices(episodes, 100, 1).tolist() == [0]


def test_a_huge_episode_is_scaled_down(monkeypatch):
    episodes = from_matrices(np.ones((1, 999, 2)), capacity=[100, 1])
    smaller = scaled_down(episodes, Problem(), 0.1)
    assert (smaller.arrival_counts.tolist(), smaller.capacity.tolist()) == ([100], [10, 1])
    monkeypatch.setattr(stress, "_MOST_SIZE", 300)
    assert stress.run_stress_tests(played(episodes, ["greedy"]), 200).share == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize("use", [1.0, 0.5])
def test_scaling_down_keeps_small_capacities_as_scarce_as_they_were(use):
    smaller = scaled_down(from_matrices(np.ones((1, 200, 50)), use, use), Problem(), 0.1)
    assert smaller.arrival_counts.tolist() == [20]
    assert sorted(smaller.capacity) == [0] * 45 + [use] * 5


def test_the_price_of_safety_starts_unguarded_and_keeps_each_promise(random_episodes):
    test, idle = random_episodes(50), "tests.policies.own:idle"  # so only the guard earns anything
    rollouts = played(test, [idle], test)
    safety = measure_price_of_safety(rollouts, idle, (1.0, 0.5), GuardSettings(), None)
    off, half, full = safety.points
    assert (off.rho, off.value, off.overridden) == (0, 0, 0)
    assert half.worst_against_expert >= 0.5
    assert full.value == pytest.approx(rollout(fit_rule("greedy", Problem(), None), test).value.mean())
    assert 0 < half.overridden < full.overridden
