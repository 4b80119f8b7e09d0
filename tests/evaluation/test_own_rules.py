"""A user's function as a policy."""

from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import matchwright
from matchwright import InputError, Offer
from tests.policies import own
from tests.support import frames


def test_any_function_is_a_policy_in_every_problem():
    def best(request, sign=1):
        return max(request.offers, key=lambda offer: sign * offer.gain).resource

    for problem in frames.PROBLEMS:
        data, flags = frames.log(problem, days=3)
        rules = ["greedy", best, own.idle, lambda request: best(request), partial(best, sign=1)]
        found = {
            one["name"]: one["value"]
            for one in matchwright.compare(data, rules, **flags).to_dict()["policies"]
        }
        earned = found.pop("greedy")
        assert earned > 0 and found == {"best": earned, "idle": 0, "lambda": earned, "best (2)": earned}


def test_a_function_is_the_opponent_and_the_guards_expert():
    data, flags = frames.log("matching")
    found = matchwright.compare(data, "greedy", against=lambda request: None, **flags).to_dict()
    assert found["against"]["name"] == "lambda" and found["policies"][0]["test"]["finding"] == "better"
    guarded = matchwright.compare(data, own.idle, rho=1, expert=lambda request: own.greedy(request), **flags)
    [idle] = guarded.to_dict()["policies"]
    assert (idle["value"], idle["guard"]["expert"]) == (found["policies"][0]["value"], "lambda")


def seen_by_a_rule(data, **flags):
    requests = []
    matchwright.compare(data, lambda request: requests.append(request), forecast=1, **flags)
    return requests[0]


def test_a_rule_sees_the_time_the_type_and_the_features():
    row = {"time": "2025-03-03 22:30", "type": "vip", "age": 0.1, "resource": "van", "value": 4, "km": 2.5}
    roster = {"resource": "van", "capacity": 2, "stars": 5, "shift_end": "2025-03-03 23:00"}
    request = seen_by_a_rule(
        pl.DataFrame([row | {"arrival": 1, "duration": 600}]),
        resources=pl.DataFrame([roster]),
        feature=["arrivals.age", "edges.km", "resources.stars"],
        returning=True,
        cut="day",
        time_zone="Asia/Tokyo",
    )
    assert request.time == datetime(2025, 3, 3, 22, 30, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert (request.time.hour, request.time_left, request.type) == (22, 5400, "vip")
    assert request.features == {"age": 0.1}
    features = {"km": 2.5, "stars": 5}
    assert request.offers == (Offer("van", 4, 1, 2, 2, 0, duration=600, shift_left=1800, features=features),)


def test_a_rule_sees_the_trip_and_the_fleet():
    request = seen_by_a_rule(
        pl.DataFrame([{"time": "2025-03-03 08:00", "origin": "a", "destination": "b", "value": 9}]),
        resources=pl.DataFrame({"resource": ["x", "y"], "place": "b"}),
        travel=pl.DataFrame(
            {"origin": ["a", "b"], "destination": ["b", "a"], "duration": [300, 100], "cost": 2}
        ),
        problem="dispatch",
        max_wait=100,
        cut="day",
    )
    assert (request.origin, request.destination, request.supply) == ("a", "b", {"a": 0, "b": 2})
    assert request.offers[1] == Offer("y", 7, 1, 1, 1, 0, wait=100, duration=400, place="b")


def test_a_function_is_fitted_and_saved_only_if_it_can_be_imported(tmp_path):
    data, flags = frames.log("matching")
    matchwright.fit(data, own.greedy, **flags).save(tmp_path / "importable")
    held = matchwright.fit(data, lambda request: own.greedy(request), **flags)
    found = matchwright.compare(data, [held, tmp_path / "importable", "greedy"], **flags).to_dict()[
        "policies"
    ]
    assert found[0]["name"] == "lambda" and len({one["value"] for one in found}) == 1
    with pytest.raises(InputError, match="'lambda' exists only in this process"):
        held.save(tmp_path / "held")
