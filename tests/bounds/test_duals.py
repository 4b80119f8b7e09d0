from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from matchwright.bounds.duals import lp_prices
from matchwright.data.arrays import from_matrices, owners
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.problems import Problem
from tests.support.small import CASES, small_episodes

NO = np.nan
SETTINGS = [
    (Problem(), {"name": "geometric"}),
    (Problem(), {"name": "er", "capacity": (0, 9), "options": {"low": -0.3}}),
    (Problem(), {"name": "er", "use": (0.5, 2)}),
    (Problem("adwords"), {"name": "er"}),
    (Problem("adwords", part_pay=True), {"name": "thick-z"}),
    (Problem("coverage"), {"name": "topics", "capacity": 2, "options": {"types": 9}}),
    (Problem("coverage"), {"name": "topics", "options": {"types": 300}}),
]


def relaxation(episodes, problem, price=None):
    """The linear programme over all arrivals; given prices, the bound that they prove instead."""
    resource, arrival = episodes.resource[episodes.edge_rows()], owners(episodes.edge_start)
    capacity = np.bincount(episodes.resource, episodes.capacity)
    rows, value = (np.arange(arrival[-1] + 1)[:, None] == arrival).astype(float), episodes.value
    spend = (np.arange(len(capacity))[:, None] == resource) * episodes.use
    limit = np.ones(len(rows))
    if problem.kind == "coverage":
        episode = owners(episodes.arrival_start)[arrival]
        kind, topics = episodes.arrival_type[arrival], episodes.topics[episodes.edge_rows()]
        items = sorted(
            {(episode[edge], kind[edge], topic) for edge, topic in zip(*np.nonzero(topics), strict=True)}
        )
        covers = np.array([(episode == e) & (kind == k) & topics[:, topic] for e, k, topic in items], float)
        rows = np.block([[rows, np.zeros((len(rows), len(items)))], [-covers, np.eye(len(items))]])
        spend = np.pad(spend, ((0, 0), (0, len(items))))
        limit = np.append(limit, np.zeros(len(items)))
        value = np.append(value, [episodes.interests[k, topic] for _, k, topic in items])
    if price is None:
        return -linprog(-value, np.vstack((rows, spend)), np.append(limit, capacity), bounds=(0, 1)).fun
    return price @ capacity - linprog(price @ spend - value, rows, limit, bounds=(0, 1)).fun


@pytest.mark.parametrize(("problem", "settings"), SETTINGS)
def test_prices_prove_the_value_of_the_linear_programme(problem, settings):
    episodes = generate(GeneratorSettings(**settings), problem, 4, 0, "train")
    for index, price in enumerate(lp_prices(episodes, problem).reshape(4, -1)):
        episode = episodes.take([index])
        assert relaxation(episode, problem, price) == pytest.approx(relaxation(episode, problem))


def test_a_price_lies_midway_between_the_best_match_and_the_best_loser():
    episodes = from_matrices([[[10, NO, NO], [4, NO, NO], [NO, 3, 5]]], [1, 2, 0])
    # The second resource has room to spare. The third has none, and would gain 5 - 3.
    assert lp_prices(episodes, Problem()).tolist() == [7, 0, 2]


def test_a_group_shares_one_price():
    episodes = replace(from_matrices([[[10, NO], [NO, 4]]]), group=np.array([0, 0], np.int32))
    assert lp_prices(episodes, Problem(pooled=True)).tolist() == [7, 7]


@pytest.mark.parametrize("case", CASES)
def test_prices_stay_between_zero_and_the_best_value_per_use(case):
    episodes, problem = small_episodes(case, 30)
    prices = lp_prices(episodes, problem)
    assert np.all((prices >= 0) & (prices <= (19 if problem.kind == "coverage" else 9) + 1e-9))
    for index in (0, 1):  # no edges; no arrivals
        assert lp_prices(episodes.take([index]), problem).tolist() == [0, 0, 0]
