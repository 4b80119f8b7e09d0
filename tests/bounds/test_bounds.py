"""The hindsight bounds of returns and dispatch."""

import itertools
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

from matchwright.bounds import dispatch, returns, solve_optima
from matchwright.data.arrays import SECOND, SKIP, owners
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.environments.audit import AuditError, audit
from matchwright.policies.rollout import replay
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.settings import Source
from tests.support.timed import RETURNING, jobs, random_jobs, random_rides, rides

DISPATCH = Problem("dispatch", max_wait=300)


def best_by_trying_all(episode, problem):
    best = 0.0
    for choice in itertools.product((SKIP, 0, 1), repeat=len(episode.time)):
        with suppress(AuditError):
            best = max(best, audit(episode, problem, choice)[0])
    return best


def assert_brackets(episode, problem):
    optima, best = solve_optima(episode, problem), best_by_trying_all(episode, problem)
    earned = audit(episode, problem, optima.choice)[0]
    assert 0 <= earned <= best <= optima.value[0] + 1e-9
    assert not optima.exact[0] or earned == pytest.approx(best) == optima.value[0]
    return best, optima.value[0]


@pytest.mark.parametrize("most_edges", [0, 100], ids=["smoothed", "solved"])
def test_the_bound_on_returns_is_at_least_the_optimum_and_close_to_it(most_edges, monkeypatch):
    monkeypatch.setattr(returns, "MOST_EDGES_TO_SOLVE", most_edges)
    best, bound = np.sum([assert_brackets(random_jobs(seed), RETURNING) for seed in range(60)], axis=0)
    assert bound < 1.05 * best


def test_the_bound_on_dispatch_is_at_least_the_optimum():
    best, bound = np.sum([assert_brackets(*random_rides(seed)) for seed in range(120)], axis=0)
    assert bound < 1.5 * best


def test_the_engine_refuses_and_pays_what_the_audit_does():
    rng = np.random.default_rng(0)
    for episode, problem in [(random_jobs(seed), RETURNING) for seed in range(60)] + [
        *map(random_rides, range(60))
    ]:
        choice = rng.integers(-1, 2, 5, dtype=np.int32)
        outcome = replay(episode, problem, choice)
        assert audit(episode, problem, outcome.choice) == pytest.approx(outcome.value)
        for arrival in np.flatnonzero(outcome.refused):
            with pytest.raises(AuditError, match=f"arrival {arrival}:"):
                audit(episode, problem, np.where(np.arange(5) == arrival, choice, outcome.choice))


def test_two_short_jobs_beat_the_long_one_that_overlaps_them():
    optima = solve_optima(jobs([0, 1, 5], [[5], [3], [3]], [[10], [4], [4]]), RETURNING)
    assert (optima.value[0], optima.exact[0], optima.choice.tolist()) == (6, True, [SKIP, 0, 0])


def test_the_bound_on_returns_is_the_programme_with_a_row_at_every_edge():
    settings = GeneratorSettings(name="couriers", arrivals=80, resources=3, use=(0.5, 1.5), capacity=2)
    day = generate(settings, RETURNING, 1, 0, "test")
    arrival, resource = owners(day.edge_start), day.edge_resource
    time = day.time[arrival]
    holds = (
        (resource[:, None] == resource)
        & (time <= time[:, None])
        & (time[:, None] < time + day.duration * SECOND)
    )
    on_shift = (day.shift_start[resource] <= time) & (time < day.shift_end[resource])
    rows = np.vstack((holds * day.use, np.unique(arrival)[:, None] == arrival))
    limits = np.concatenate((day.capacity[resource], np.ones(len(rows) - len(time))))
    plain = linprog(-day.value, rows, limits, bounds=[(0, int(is_on)) for is_on in on_shift])
    assert solve_optima(day, RETURNING).value[0] == pytest.approx(-plain.fun, rel=1e-7)


def test_the_bound_on_real_returns_is_the_known_one(outside_data):
    days = read_episodes(Source(path=str(outside_data / "logs/taxi-returns/test"), cut="day"), RETURNING)
    known = pl.read_csv(outside_data / "answers/taxi-returns/totals.csv")["bound"]
    assert solve_optima(days, RETURNING).value == pytest.approx(known.to_numpy(), abs=1e-3)


def test_the_dispatch_bound_sees_that_a_loss_can_move_a_vehicle_and_that_it_is_only_one():
    apart = [[0, np.inf], [np.inf, 0]]
    requests = [(0, 0, 1, -1, 600), *[(3000, 1, 0, 10, 3000)] * 3]
    optima = solve_optima(rides(requests, [0], apart), DISPATCH)
    assert 9 <= optima.value[0] < 9.5


def test_the_dispatch_bound_knows_when_shifts_end():
    requests = [(600 * step, 0, 0, 1, 600) for step in range(100)]
    optima = solve_optima(rides(requests, [0], [[0]], shifts=[(0, 6000)]), Problem("dispatch", max_wait=0))
    assert 10 <= optima.value[0] < 13


def test_fewer_knots_and_steps_loosen_the_dispatch_bound_and_never_break_it(monkeypatch):
    options = {"places": 9, "opens": 6, "hours": 4}
    day = generate(
        GeneratorSettings(name="city", arrivals=400, resources=12, options=options), DISPATCH, 1, 0, "test"
    )
    fine = solve_optima(day, DISPATCH)
    monkeypatch.setattr(dispatch, "_MOST_SPANS", 8)
    monkeypatch.setattr(dispatch, "_MOST_APPROACHES", 1)
    coarse = solve_optima(day, DISPATCH)
    assert audit(day, DISPATCH, fine.choice) < fine.value < coarse.value < day.trip_value.clip(min=0).sum()
    assert not fine.exact.any()


@pytest.mark.parametrize(("episode", "problem"), [(random_jobs(0), RETURNING), random_rides(0)])
def test_an_episode_with_no_arrival_is_worth_nothing(episode, problem):
    nothing = np.zeros(0, np.int64)
    optima = solve_optima(episode.rearrange(np.zeros(1, int), nothing, np.zeros(2, int), ["empty"]), problem)
    assert (optima.value.tolist(), optima.exact.tolist()) == ([0], [True])
