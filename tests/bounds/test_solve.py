from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from matchwright.bounds import (
    Optima,
    flow,
    graph,
    linear,
    needs_integer_programme,
    overlap,
    solve_optima,
)
from matchwright.data.arrays import SKIP, from_matrices
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.environments.audit import audit
from matchwright.problems import Problem
from tests.support.small import CASES, brute_force, small_episodes

ADWORDS = Problem("adwords")
NO = np.nan


def draw(problem, count, **settings):
    return generate(GeneratorSettings(**settings), problem, count, 0, "test")


def assert_same(first, second):
    for name in ("value", "exact", "choice"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_brute_force(case):
    episodes, problem = small_episodes(case, 50)
    best = np.array([brute_force(episodes.take([index]), problem) for index in range(len(episodes))])
    optima = solve_optima(episodes, problem)
    assert optima.exact.all()
    np.testing.assert_allclose(optima.value, best, atol=1e-12)
    np.testing.assert_allclose(audit(episodes, problem, optima.choice), best, atol=1e-12)
    quick = solve_optima(episodes, problem, bound_only=True)
    assert np.all(quick.value >= best - 1e-9)
    np.testing.assert_allclose(quick.value[quick.exact], best[quick.exact])
    assert np.all(audit(episodes, problem, quick.choice) <= best + 1e-12)


@pytest.mark.parametrize("case", CASES)
def test_an_episode_does_not_depend_on_its_batch(case, monkeypatch):
    episodes, problem = small_episodes(case, 12, seed=1, arrivals=8, resources=4)
    together = solve_optima(episodes, problem)
    assert_same(together, Optima.join([solve_optima(episodes.take([index]), problem) for index in range(12)]))
    assert_same(together.take(episodes, [7, 2]), solve_optima(episodes.take([7, 2]), problem))
    monkeypatch.setattr(graph, "_EDGES_AT_A_TIME", 50)
    assert_same(together, solve_optima(episodes, problem))


@pytest.mark.parametrize(
    ("resources", "arrivals", "most", "p", "levels"),
    [(40, 40, 1, 1.0, 10**9), (30, 200, 12, 0.2, 10**9), (30, 200, 12, 0.2, 3), (3, 300, 150, 0.7, 50)],
)
def test_the_flow_agrees_with_scipy_on_copied_resources(resources, arrivals, most, p, levels):
    rng = np.random.default_rng(0)
    shape = (8, arrivals, resources)
    # Values that are nearly a product make long chains of moves.
    value = np.ceil(levels * rng.random((8, arrivals, 1)) * rng.uniform(0.5, 1, (8, 1, resources)))
    value = np.where(rng.random(shape) < p, value + rng.integers(0, 1 + levels // 20, shape), 0.0)
    capacity = rng.integers(1, most + 1, (8, resources))
    episodes = from_matrices(np.where(value > 0, value, NO), capacity)
    copies = [np.repeat(table, slots, axis=1) for table, slots in zip(value, capacity, strict=True)]
    best = [table[linear_sum_assignment(table, maximize=True)].sum() for table in copies]
    optima = solve_optima(episodes, Problem())
    assert optima.value.tolist() == best
    assert audit(episodes, Problem(), optima.choice).tolist() == best


@pytest.mark.parametrize("attempts", [1, 3])
@pytest.mark.parametrize(
    "options", [{}, {"low": 1}, {"values": "degree"}, {"values": "power", "exponent": 1}]
)
def test_starting_from_sampled_prices_finds_the_same_optimum(options, attempts, monkeypatch):
    episodes = draw(Problem(), 30, name="ba", resources=12, arrivals=300, capacity=(5, 45), options=options)
    cold = solve_optima(episodes, Problem())
    monkeypatch.setattr(flow, "LEAST_EDGES", 50)
    monkeypatch.setattr(flow, "_ATTEMPTS", attempts)
    warm = solve_optima(episodes, Problem())
    np.testing.assert_allclose(warm.value, cold.value, rtol=1e-12)
    np.testing.assert_allclose(audit(episodes, Problem(), warm.choice), cold.value, rtol=1e-12)


def test_the_flow_grows_its_table_of_arcs():
    # One arrival with an edge to every resource is pushed from each to the next.
    value = np.full((1, 41, 40), NO)
    value[0, 0] = 10 - np.arange(40) / 100
    value[0, np.arange(1, 41), np.arange(40)] = 9 - np.arange(40) / 100
    optima = solve_optima(from_matrices(value), Problem())
    assert optima.value[0] == pytest.approx(np.nansum(value[0, 1:]) + 1)


def test_six_tenths_fit_and_a_seventh_does_not():
    bids = np.full((1, 7, 1), 0.1)
    optima = solve_optima(from_matrices(bids, 0.6, bids), ADWORDS)
    assert optima.exact[0] and np.sum(optima.choice != SKIP) == 6


def test_a_bid_that_overspends_by_less_than_a_solver_tolerance_is_not_taken():
    bids = np.array([[[0.5], [0.5 + 1e-10], [0.3]]])
    episodes = from_matrices(bids, 1.0, bids)
    optima = solve_optima(episodes, ADWORDS)
    assert audit(episodes, ADWORDS, optima.choice)[0] == pytest.approx(0.8)
    assert optima.value[0] == pytest.approx(0.8) if optima.exact[0] else optima.value[0] > 0.8


def test_part_pay_cuts_short_only_the_last_match():
    # Half of the first and all of the second would earn 5.5, but the first is paid in full or not at all.
    episodes = from_matrices([[[3.0], [4.0]]], 2.0, [[[2.0], [1.0]]])
    optima = solve_optima(episodes, Problem("adwords", part_pay=True))
    assert (optima.value[0], optima.exact[0], optima.choice.tolist()) == (4.0, True, [SKIP, 0])


@pytest.mark.parametrize("unit", [1e-9, 1e12])
@pytest.mark.parametrize("case", ["matching with uses", "adwords", "part-pay"])
def test_units_do_not_matter(case, unit):
    episodes, problem = small_episodes(case, 12, arrivals=8)
    scaled = replace(
        episodes, value=episodes.value * unit, use=episodes.use * unit, capacity=episodes.capacity * unit
    )
    optima = solve_optima(scaled, problem)
    assert optima.exact.all()
    np.testing.assert_allclose(optima.value / unit, solve_optima(episodes, problem).value)


def test_branching_on_overlaps_agrees_with_the_integer_programme(monkeypatch):
    problem = Problem("coverage")
    episodes = draw(problem, 15, name="topics", resources=6, arrivals=12, capacity=2, options={"types": 8})
    branched = solve_optima(episodes, problem)
    monkeypatch.setattr(overlap, "_MOST_BRANCHINGS", 0)
    programmed = solve_optima(episodes, problem)
    assert branched.exact.all() and programmed.exact.all()
    np.testing.assert_allclose(branched.value, programmed.value)


def test_many_whole_bids_get_a_labelled_bound_and_choices_close_to_it():
    episodes = draw(ADWORDS, 5, name="er")
    optima = solve_optima(episodes, ADWORDS)
    earned = audit(episodes, ADWORDS, optima.choice)
    assert not optima.exact.any()
    assert np.all((earned < optima.value) & (earned > 0.98 * optima.value))


@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        (ADWORDS, {"name": "geometric"}),
        (Problem(), {"name": "er", "use": (1, 3)}),
        (Problem("coverage"), {"name": "topics", "capacity": 20}),
    ],
)
def test_the_smoothed_bound_lies_just_above_the_linear_programme(problem, settings, monkeypatch):
    episodes = draw(problem, 1, arrivals=600, **settings)
    linear_bound = solve_optima(episodes, problem, bound_only=True).value[0]
    monkeypatch.setattr(linear, "MOST_COLUMNS", 0)
    smoothed = solve_optima(episodes, problem, bound_only=True)
    assert linear_bound * (1 - 1e-9) <= smoothed.value[0] <= linear_bound * 1.002
    assert audit(episodes, problem, smoothed.choice)[0] > 0.95 * linear_bound


def test_only_uneven_uses_need_an_integer_programme():
    assert not needs_integer_programme(draw(ADWORDS, 3, name="thick-z"), ADWORDS)
    assert needs_integer_programme(draw(ADWORDS, 3, name="er"), ADWORDS)
