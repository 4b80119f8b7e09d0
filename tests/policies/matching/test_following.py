"""Fitted prices follow the level of an episode's values and its load."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from matchwright import load_policy
from matchwright.data.arrays import SECOND, SKIP, UNTOLD, from_matrices, offsets, owners
from matchwright.policies.matching.rules import returning
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from matchwright.training.matching.training_set import PolicyTemplate
from matchwright.training.models import build_model, weights_of
from matchwright.training.settings import NetworkSettings
from tests.policies.clocked import HOUR, on_days
from tests.support.timed import RETURNING

ONE_SHOT = ("threshold", "lp-prices", "dual-descent", "paced-prices", "resolve", "price")
SUBJECTS = [*((name, Problem()) for name in ONE_SHOT), ("returning-prices", RETURNING), ("price", RETURNING)]
IDS = [f"{name} in {problem}" for name, problem in SUBJECTS]


@cache
def days(problem, seed):
    """400 arrivals a day for three resources, which can take about half of them."""
    random, shape = np.random.default_rng(seed), (8, 400, 3)
    values = np.where(random.random(shape) < 0.6, random.lognormal(0, 0.5, shape), np.nan)
    episodes = on_days(from_matrices(values, 2 if problem.returning else 60), seed)
    time = np.sort(episodes.start[:, None] + random.integers(23 * HOUR, size=shape[:2])).ravel()
    duration = random.uniform(600, 3600, len(episodes.value)) if problem.returning else None
    return replace(episodes, time=time, duration=duration)


@cache
def fitted(name, problem):
    if name != "price":
        return fit_rule(name, problem, days(problem, 0))
    template, shape = PolicyTemplate(days(problem, 0), problem, None, 0), NetworkSettings()
    return template.policy(shape, weights_of(build_model(template, shape)))


def over_greedy(policy, episodes):
    return (
        rollout(policy, episodes).value.sum()
        / rollout(Policy("greedy", policy.problem), episodes).value.sum()
    )


@pytest.mark.parametrize("level", [0.3, 0.5, 3])
@pytest.mark.parametrize(("name", "problem"), SUBJECTS, ids=IDS)
def test_most_of_the_gain_over_greedy_holds_at_any_level(name, problem, level):
    policy, later = fitted(name, problem), days(problem, 1)
    usual_gain = over_greedy(policy, later) - 1
    assert usual_gain > 0.04
    assert over_greedy(policy, replace(later, value=level * later.value)) - 1 > 0.75 * usual_gain


def quiet(episodes, every):
    """One arrival in `every`, of which no policy is told."""
    kept = np.arange(0, episodes.arrival_start[-1], every)
    counts = np.bincount(owners(episodes.arrival_start)[kept])
    fewer = episodes.rearrange(np.arange(len(episodes)), kept, offsets(counts), episodes.episode_ids)
    return replace(fewer, forecast=episodes.forecast)


@pytest.mark.parametrize(("name", "problem"), SUBJECTS, ids=IDS)
def test_a_quiet_day_costs_little_against_greedy(name, problem):
    assert over_greedy(fitted(name, problem), quiet(days(problem, 1), 4)) > 0.98


def test_a_real_holiday_week_costs_no_more_than_with_fixed_prices(outside_data):
    past, week = (
        read_episodes(Source(path=str(outside_data / "logs/taxi-quotas" / part), cut="day"), Problem())
        for part in ("past", "test")
    )
    past, week = (replace(one, forecast=np.full(len(one), UNTOLD)) for one in (past, week))
    policy = fit_rule("paced-prices", Problem(), past)
    fixed = policy.with_settings(slack_load=0.0, full_load=0.0)
    assert np.mean(rollout(policy, week).value / rollout(fixed, week).value) > 0.998
    assert over_greedy(policy, quiet(week, 4)) > 0.99
    assert over_greedy(policy, replace(week, value=0.3 * week.value)) > 1


@pytest.mark.parametrize("name", ONE_SHOT)
def test_capacity_to_spare_is_given_away_as_greedy_would(name):
    later = days(Problem(), 1)
    assert over_greedy(fitted(name, Problem()), replace(later, capacity=5 * later.capacity)) == pytest.approx(
        1
    )


def test_a_cut_off_follows_bids_though_their_value_per_use_never_changes():
    bids = np.random.default_rng(0).uniform(0.5, 1, (20, 100, 1))
    rule = fit_rule("threshold", Problem("adwords"), from_matrices(bids, 50, bids)).with_settings(cutoff=0.4)
    assert over_greedy(rule, from_matrices(0.3 * bids, 15, 0.3 * bids)) > 0.95


def test_the_rule_that_a_network_starts_from_is_fitted_once_for_the_same_days(monkeypatch):
    rule, train, climbs = fitted("returning-prices", RETURNING), days(RETURNING, 0), []
    monkeypatch.setattr(returning, "climb", lambda score, start, *_: climbs.append(1) or np.array(start))
    network = PolicyTemplate(train.take(np.arange(len(train))), RETURNING, None, 0).policy(
        NetworkSettings(), {}
    )
    assert not climbs and np.array_equal(network.fitted["prices"], rule.arrays["prices"])
    fit_rule("returning-prices", RETURNING, replace(train, duration=2 * train.duration))
    assert climbs


@pytest.mark.parametrize("name", ["lp-prices", "price"])
def test_a_restored_live_episode_still_knows_the_level_and_the_load(name, tmp_path):
    day = quiet(days(Problem(), 1), 2).take([0])
    day = replace(day, value=0.3 * day.value)
    save_policy(fitted(name, Problem()), tmp_path / "policy")
    policy, names = load_policy(tmp_path / "policy"), day.roster(0)
    episode, choices = policy.start(dict.fromkeys(names, 60), start=day.start[0] / SECOND), []
    for arrival, edges in enumerate(np.split(np.arange(len(day.value)), day.edge_start[1:-1])):
        if arrival % 10 == 9:
            episode.save(tmp_path / "episode")
            episode = policy.restore(tmp_path / "episode")
        offered = {names[day.edge_resource[edge]]: day.value[edge] for edge in edges}
        choices.append(episode.decide(offered, time=day.time[arrival] / SECOND).resource)
    backtest = rollout(fitted(name, Problem()), day).choice
    assert choices == [None if choice == SKIP else names[choice] for choice in backtest]
