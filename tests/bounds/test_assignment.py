"""Generalised assignment: arrivals whose uses differ from one resource to the next."""

from itertools import product

import highspy
import numpy as np
import pytest

from matchwright.bounds import fillings, linear, loads, solve_optima
from matchwright.bounds.graph import usable_graph
from matchwright.bounds.loads import combine_loads
from matchwright.data.arrays import from_matrices
from matchwright.environments.audit import audit
from matchwright.errors import InputError
from matchwright.problems import Problem

NOTHING = np.zeros(0, np.int64)


def correlated(seed, arrivals, resources, most_use, bonus):
    """Values that follow uses, which makes the search hard."""
    random = np.random.default_rng(seed)
    use = random.integers(1, most_use + 1, (arrivals, resources))
    value = use + random.integers(bonus[0], bonus[1] + 1, use.shape)
    return value, (0.8 * use.sum(axis=0) / resources).astype(int), use


def episode(value, capacity, use):
    return from_matrices(value[None].astype(float), capacity, use[None].astype(float))


def optimum_by_table(value, capacity, use):
    """The textbook recursion, over all that the resources can have left."""
    best = np.zeros(capacity + 1)
    for values, uses in zip(value, use, strict=True):
        before = best.copy()
        for axis in np.flatnonzero(uses <= capacity):
            new, old = np.moveaxis(best, axis, 0)[uses[axis] :], np.moveaxis(before, axis, 0)
            np.maximum(new, old[: len(new)] + values[axis], out=new)
    return best.max()


def assert_proves(expected, episodes):
    optima = solve_optima(episodes, Problem())
    assert optima.exact.all()
    assert optima.value[0] == audit(episodes, Problem(), optima.choice)[0] == expected


@pytest.mark.parametrize(
    "instance",
    [correlated(0, 75, 2, 30, (0, 6)), correlated(1, 75, 2, 30, (3, 3)), correlated(2, 50, 3, 12, (0, 3))],
    ids=["2x75", "2x75 with ties", "3x50"],
)
def test_150_edges_get_the_optimum_of_the_textbook_recursion(instance):
    assert_proves(optimum_by_table(*instance), episode(*instance))


@pytest.mark.parametrize(("arrivals", "resources"), [(50, 3), (30, 5), (15, 10)])
def test_a_planted_optimum_of_150_edges_is_found(arrivals, resources):
    """No edge earns more than its use plus 10, and one matching of all arrivals fills every capacity so."""
    random = np.random.default_rng(0)
    use = random.integers(10, 100, (arrivals, resources))
    is_planted = np.arange(arrivals)[:, None] % resources == np.arange(resources)
    value = use + np.where(is_planted, 10, random.integers(5, 11, use.shape))
    capacity = (use * is_planted).sum(axis=0)
    assert_proves(capacity.sum() + 10 * arrivals, episode(value, capacity, use))


@pytest.mark.parametrize(("seed", "share"), [(0, 0.6), (1, 1.0)])
def test_uses_in_cents_that_earn_ten_more_get_a_proof(seed, share):
    """Few loads are nearly the best, but they combine in millions of ways."""
    cents = (np.random.default_rng(seed).uniform(1, 100, (30, 5)) * 100).round()
    episodes = episode((cents + 1000) / 100, share * cents.sum(axis=0) // 500, cents / 100)
    optima = solve_optima(episodes, Problem())
    assert optima.exact.all()
    assert optima.value[0] == pytest.approx(audit(episodes, Problem(), optima.choice)[0], abs=1e-6)


@pytest.mark.parametrize("arrivals", [6, 64, 130])
def test_loads_are_combined_as_by_trying_all_ways(arrivals):
    random = np.random.default_rng(arrivals)
    for _ in range(30):
        flags, losses = random.random((4, 5, arrivals)) < 0.7 / arrivals**0.5, random.random((4, 5))
        price, ways = random.random(arrivals) / 4, {}
        for picks in product(range(5), repeat=4):
            counts = flags[range(4), picks].sum(axis=0)
            if counts.max() <= 1:
                ways[losses[range(4), picks].sum() + price[counts == 0].sum()] = flags[range(4), picks]
        least = min(ways, default=1000.0)
        for most_loss in (least - 1e-6, least + 1e-6, 1000.0):
            best, left = combine_loads(list(losses), list(flags), price, most_loss, 1e-9, 10**6)
            assert left > 0
            assert np.array_equal(best, ways.get(least) if most_loss > least else None)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("unit", [1, 100])
def test_each_search_finds_the_optimum_alone_and_keeps_a_bound_when_cut_short(seed, unit):
    value, capacity, use = correlated(seed, 12, 3, 20, (0, 5))
    expected = optimum_by_table(value, capacity, use) / unit
    graph = usable_graph(episode(value / unit, capacity / unit, use / unit), Problem())
    price = np.random.default_rng(seed).random(len(graph.edge_start()) - 1) * 3 / unit
    for search in (
        lambda effort: loads.solve_by_loads(graph, NOTHING, effort),
        lambda effort: fillings.solve_by_fillings(graph, price, NOTHING, effort),
    ):
        bound, matched = search(1)
        assert bound == pytest.approx(expected) == graph.value[matched].sum()
        bound, matched = search(1e-5)
        assert graph.value[matched].sum() - 1e-9 <= expected <= bound + 1e-9


def test_prices_that_are_cut_short_still_lead_to_the_optimum(monkeypatch):
    value, capacity, use = correlated(0, 12, 3, 20, (0, 5))
    knapsacks, best_load = [], loads.best_load
    monkeypatch.setattr(loads, "best_load", lambda *given: knapsacks.append(given) or best_load(*given))
    monkeypatch.setattr(loads, "MOST_PRICING_STEPS", 1)
    graph = usable_graph(episode(value, capacity, use), Problem())
    bound, matched = loads.solve_by_loads(graph, NOTHING, 1)
    assert bound == graph.value[matched].sum() == optimum_by_table(value, capacity, use)
    # No price has moved from 0, so every knapsack of a resource is the same.
    assert len({profit.tobytes() for profit, *_ in knapsacks}) == len(capacity)


def test_an_option_that_highs_refuses_is_an_error_that_names_the_version():
    with pytest.raises(InputError, match=r"refuses the option solver='unheard-of'.* 1\.12"):
        linear.set_options(highspy.Highs(), output_flag=False, solver="unheard-of")


def test_a_run_of_highs_that_fails_proves_nothing(monkeypatch):
    value, capacity, use = correlated(0, 20, 3, 20, (0, 5))
    monkeypatch.setattr(highspy.Highs, "run", lambda highs: highspy.HighsStatus.kError)
    episodes = episode(value, capacity, use)
    optima = solve_optima(episodes, Problem(), effort=0.1)
    expected = optimum_by_table(value, capacity, use)
    assert audit(episodes, Problem(), optima.choice)[0] <= expected <= optima.value[0]
    assert not optima.exact[0] or optima.value[0] == expected
