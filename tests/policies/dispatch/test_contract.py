"""What every dispatch policy promises."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from matchwright.data.arrays import SKIP, offsets
from matchwright.environments.audit import audit
from matchwright.errors import InputError
from matchwright.policies.dispatch.live import LiveFleet, TripArrival
from matchwright.policies.guard import make_guard
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import fingerprint, read_policy, save_policy
from tests.support.cities import DISPATCH, POLICIES, fitted, mornings, with_shifts
from tests.support.timed import random_rides, rides

FIXTURE = Path(__file__).parents[2] / "fixtures" / "dispatch-policy-v2"
DAYS = with_shifts(mornings(4, "test"))


@pytest.fixture(params=POLICIES)
def policy(request):
    return fitted(request.param)


def first_requests(day, count):
    return DAYS.rearrange(
        np.array([day]), DAYS.arrival_start[day] + np.arange(count), offsets([count]), ["a"]
    )


def test_the_audit_accepts_the_choices_and_finds_the_same_values(policy):
    outcome = rollout(policy, DAYS)
    assert 0.2 < np.mean(outcome.choice != SKIP) < 1 and not outcome.refused.any()
    assert audit(DAYS, DISPATCH, outcome.choice) == pytest.approx(outcome.value)


@pytest.mark.parametrize("name", ["greedy", "nearest", "lookahead"])
def test_awkward_episodes_are_fitted_and_played_legally(name):
    for seed in range(8):
        episode, problem = random_rides(seed)
        outcome = rollout(fit_rule(name, problem, episode), episode)
        assert audit(episode, problem, outcome.choice) == pytest.approx(outcome.value)


def test_fitting_depends_on_the_seed_and_playing_does_not(policy):
    assert np.array_equal(rollout(policy, DAYS, seed=1).choice, rollout(policy, DAYS, seed=2).choice)
    if policy.name == "supply":
        same, other = (fit_rule("supply", DISPATCH, mornings(20, "train"), seed) for seed in (0, 1))
        assert fingerprint(same) == fingerprint(policy) != fingerprint(other)


def test_later_requests_and_other_days_change_nothing(policy):
    choice = rollout(policy, DAYS).choice
    for day, count in ((3, 60), (1, 17), (2, 1), (2, 0)):
        whole = choice[DAYS.arrival_start[day] :]
        assert np.array_equal(rollout(policy, first_requests(day, count)).choice, whole[:count])


def test_live_decisions_equal_the_backtests_though_the_fleet_is_restored(policy):
    day, stage = DAYS.take([2]), first_requests(2, 0)
    fleet, choices = LiveFleet(policy, stage, 0), []
    columns = (day.origin, day.destination, day.trip_value, day.trip_duration, day.time)
    for step, request in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        if step % 3 == 0:
            fleet = LiveFleet(policy, stage, 0, fleet.snapshot())
        choices.append(fleet.decide(TripArrival(*request)).choice)
    backtest = rollout(policy, day)
    assert (choices, fleet.progress().value) == (backtest.choice.tolist(), backtest.value[0])


def test_a_stored_policy_decides_alike(policy, tmp_path):
    save_policy(policy, tmp_path / "policy")
    assert np.array_equal(
        rollout(read_policy(tmp_path / "policy"), DAYS).choice, rollout(policy, DAYS).choice
    )


def test_places_pair_by_their_ids(policy):
    order = np.array([3, 0, 5, 1, 4, 2])
    position = np.argsort(order).astype(np.int32)
    relisted = replace(
        DAYS,
        place_ids=tuple(DAYS.place_ids[place] for place in order),
        **{name: position[getattr(DAYS, name)] for name in ("place", "origin", "destination")},
        **{name: getattr(DAYS, name)[np.ix_(order, order)] for name in ("travel_duration", "travel_cost")},
    )
    assert np.array_equal(rollout(policy, relisted).choice, rollout(policy, DAYS).choice)


def test_a_place_that_training_never_met_is_served(policy):
    renamed = replace(DAYS, place_ids=("new", *DAYS.place_ids[1:]))
    choice = rollout(policy, renamed).choice
    assert np.any(choice[renamed.origin == 0] != SKIP) and audit(renamed, DISPATCH, choice).min() > 0


def test_another_city_is_refused():
    with pytest.raises(InputError, match="knows none of this input's places, such as 'a'"):
        rollout(fitted("supply"), rides([(0, 0, 0, 1, 1)], [0], [[0]]))


def test_the_guard_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"no promise can be proved .* busy or far away"):
        make_guard(GuardSettings(rho=0.5), fitted("greedy"), DAYS)


@pytest.mark.parametrize("name", ["lookahead", "price"])
def test_the_fixture_decides_as_when_it_was_stored(name):
    stored = json.loads((FIXTURE / "decisions.json").read_text())
    day = rides(**stored["day"])
    day = replace(day, end=day.start + stored["microseconds"])
    assert rollout(read_policy(FIXTURE / name), day).choice.tolist() == stored[name]


def test_a_rule_of_your_own_dispatches_in_the_backtest_and_live():
    own, nearest = fitted("tests.policies.own:soonest"), rollout(fitted("nearest"), DAYS)
    outcome = rollout(own, DAYS)
    assert outcome.choice.tolist() == nearest.choice.tolist()
    assert outcome.value.tolist() == nearest.value.tolist()

    day, fleet = DAYS.take([0]), LiveFleet(own, first_requests(0, 0), 0)
    columns = (day.origin, day.destination, day.trip_value, day.trip_duration, day.time)
    live = [
        fleet.decide(TripArrival(*request)).choice
        for request in zip(*map(np.ndarray.tolist, columns), strict=True)
    ]
    assert live == nearest.choice[: len(live)].tolist()
