import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import SKIP, from_matrices
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.environments.audit import audit
from matchwright.policies.rollout import replay
from matchwright.problems import Problem
from matchwright.readers import LOGS
from tests.support import outside


@pytest.mark.parametrize("name", outside.KINDS)
def test_optima_and_replayed_greedy_values(outside_data, name):
    episodes, problem = outside.read_set(outside_data, name)
    totals, greedy = outside.read_answers(outside_data, name, episodes)
    optima = solve_optima(episodes, problem)
    assert optima.exact.all()
    np.testing.assert_allclose(optima.value, totals["optimum"], rtol=1e-5)
    np.testing.assert_allclose(audit(episodes, problem, optima.choice), optima.value, rtol=1e-12)
    audited, replayed = audit(episodes, problem, greedy), replay(episodes, problem, greedy)
    np.testing.assert_allclose(audited, totals["greedy"], rtol=1e-5)
    np.testing.assert_allclose(replayed.value, audited, rtol=1e-12)
    assert not replayed.refused.any()


def test_gap1(outside_data):
    value, capacity, use = outside.gap1(outside_data)
    episodes = from_matrices(value, capacity, use)
    optima = solve_optima(episodes, Problem())
    assert optima.exact.all()
    assert (
        optima.value.tolist()
        == audit(episodes, Problem(), optima.choice).tolist()
        == [336, 327, 339, 341, 326]
    )
    # The published problems must assign every job; being free to skip gains nothing on these five.
    assert SKIP not in optima.choice


@pytest.mark.parametrize("part_pay", [False, True])
def test_the_adwords_exercise(outside_data, part_pay):
    episodes, problem = outside.adwords_exercise(outside_data), Problem("adwords", part_pay=part_pay)
    optima = solve_optima(episodes, problem, bound_only=True)
    assert optima.value[0] == pytest.approx(17843.83, abs=0.005) and not optima.exact[0]
    assert 17800 < audit(episodes, problem, optima.choice)[0] < optima.value[0]


def test_display_ads(outside_data):
    optima = solve_optima(outside.display_ads(outside_data), Problem())
    assert optima.exact.all()
    assert optima.value[1] == pytest.approx(9_330_392.9, abs=0.05)


def statistics(episodes, problem):
    """Per episode: the optimum, the total value, and the edges of each position."""
    edges = np.bincount(episodes.edge_rows(), minlength=len(episodes.capacity)).reshape(len(episodes), -1)
    total = np.add.reduceat(episodes.value, episodes.edge_start[episodes.arrival_start[:-1]])
    return np.column_stack((solve_optima(episodes, problem).value, total, edges.max(axis=1), edges))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gmission-10x30", {"name": "gmission", "path": "raw/gmission", "arrivals": 30}),
        ("gmission-10x60", {"name": "gmission", "path": "raw/gmission"}),
        ("gmission-var-10x60", {"name": "gmission", "path": "raw/gmission", "options": {"roster": "fresh"}}),
        ("er-10x30", {"name": "er", "arrivals": 30}),
        ("triangular-10x60", {"name": "triangular"}),
        ("thick-z-10x60", {"name": "thick-z"}),
        ("movielens-10x60", {"name": "types", "path": "testsets/movielens-10x60"}),
    ],
)
def test_generators_draw_like_the_published_sets(outside_data, name, settings):
    published, problem = outside.read_set(outside_data, name)
    ours = generate(
        GeneratorSettings(**settings), problem, len(published), 0, "test", outside_data, logs=LOGS
    )
    assert ours.roster(0) == published.roster(0)
    first, second = statistics(ours, problem), statistics(published, problem)
    error = np.sqrt((first.var(axis=0) + second.var(axis=0)) / len(published))
    assert np.all(np.abs(first.mean(axis=0) - second.mean(axis=0)) <= 4 * error)
