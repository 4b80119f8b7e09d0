"""`episode.moves`, and its route."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from matchwright import InputError, compare
from matchwright.data.arrays import SECOND
from matchwright.policies.rollout import replay_chosen, rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import save_policy
from matchwright.readers import Source, read_episodes
from matchwright.serving.archive import add_to_archive
from matchwright.serving.export import read_served
from tests.serving.cases import calls, chosen_names, written
from tests.support.cities import MOVERS, MOVING, fitted, mornings, random_network, with_shifts
from tests.support.server import Client, running_server
from tests.support.timed import rides

DAY = replace(with_shifts(mornings(1, "test")), stated_forecast=np.full(1, np.nan))
START = calls(DAY, 0)[0] | {"end": written(DAY.end[0]), "seed": 0}
PATH = f"/episodes/{START['id']}"


def requests():
    """The day's ticks and trips in order, as routes and bodies."""
    ticks = range(DAY.start[0], DAY.end[0], round(MOVING.move_every * SECOND))
    events = [("moves", {"time": written(tick)}) for tick in ticks]
    events += [("decide", trip | {"id": step}) for step, trip in enumerate(calls(DAY, 0)[1])]
    return sorted(events, key=lambda event: datetime.fromisoformat(event[1]["time"]))


def assert_as_in_the_backtest(policy, replies, value):
    outcome, roster = rollout(policy, DAY), DAY.roster(0)
    moves = [move for reply in replies for move in reply.get("moves", ())]
    assert len(moves) >= 3  # a network with random weights makes few
    assert [
        (one["resource"], one["destination"], datetime.fromisoformat(one["arrives"])) for one in moves
    ] == [
        (roster[vehicle], DAY.place_ids[place], datetime.fromisoformat(written(arrives)))
        for vehicle, place, arrives in outcome.moves[["resource", "destination", "arrives"]].tolist()
    ]
    assert [one["resource"] for one in replies if "step" in one] == chosen_names(DAY, outcome.choice)
    assert value == pytest.approx(outcome.value[0])


@pytest.mark.parametrize("name", MOVERS)
def test_moves_equal_the_backtests_though_asked_twice_and_across_crashes(site, tmp_path, name):
    served, replies = site(fitted(name)), []
    served.post("/episodes", START)
    for number, (route, body) in enumerate(requests()):
        replies.append(served.post(f"{PATH}/{route}", body).json())
        if number % 40 == 39:
            served.service.rest() if number % 80 == 39 else None
            served = site()
        if route == "moves":
            assert served.post(f"{PATH}/moves", body).json() == replies[-1]
    value = served.post(f"{PATH}/close").json()["value"]
    assert_as_in_the_backtest(fitted(name), replies, value)

    assert read_served(tmp_path / "served.db").earned.sum() == pytest.approx(value)
    add_to_archive(tmp_path / "served.db", tmp_path / "tables", format="csv")
    read = read_episodes(Source(path="tables"), MOVING, tmp_path)
    assert replay_chosen(MOVING, read).value == pytest.approx([value])
    if name == MOVERS[0]:
        flags = {
            "problem": "dispatch",
            "max_wait": MOVING.max_wait,
            "moves": True,
            "move_every": MOVING.move_every,
        }
        assert compare(str(tmp_path / "tables"), "chosen", **flags).results()["value"][0] == pytest.approx(
            value
        )


def test_all_times_of_one_tick_get_one_answer_and_no_tick_is_asked_for_early(live):
    policy = live(fitted(MOVERS[0]))  # first, since compiling can take longer than a tick
    now = datetime.now(UTC)
    episode = policy.start(start=now - timedelta(seconds=1))
    first, before = episode.moves(), episode.save()
    assert (episode.moves(now + timedelta(seconds=200)), episode.save()) == (first, before)
    with pytest.raises(InputError, match="has not come yet"):
        episode.moves(now + timedelta(hours=1))


SCATTERED = [120] * 11 + [120 + 50 * math.log(9)] * 10


def timed_policy(name, durations=SCATTERED):
    """From a to b the table says 100 seconds, at a cost of 1. Trips take 120, with a logistic error of 50."""
    trips = [(second, 0, 1, 10, duration) for second, duration in enumerate(durations)]
    day = rides(trips, [0, 0], [[0, 100], [100, 0]], [[0, 1], [1, 0]])
    problem = replace(MOVING, max_wait=120.0)
    return random_network(problem, day) if name == "moving price" else fit_rule(name, problem, day)


def after_one_ride(policy, **fields):
    """The first of two cabs takes a ride from a to b at time 0."""
    episode = policy.start(places={"first": "a"}, start=0, end=3600)
    episode.decide(id="ride", origin="a", destination="b", value=1000, time=0, **fields)
    episode.add("second", place="a")
    return policy.restore(episode.save())


@pytest.mark.parametrize(
    ("name", "time", "taker"),
    [
        ("greedy", 0, "second"),  # late with a chance of a half, which costs 7.5 against a drive of 1
        ("greedy", 120, "second"),  # 0.083 / (1 - 0.9 x 0.5) x 15 = 2.3, since no end has been reported
        ("greedy", 400, "first"),  # 0.00034 / (1 - 0.9 x 0.996) x 15 = 0.05: it will not be
        ("planned", 60, "second"),  # 60 seconds, and 50 of doubt, against 100
    ],
)
def test_a_cab_whose_ride_may_overrun_gets_no_tight_pick_up(live, name, time, taker):
    policy, trip = live(timed_policy(name)), {"origin": "b", "destination": "a", "value": 10, "time": time}
    assert after_one_ride(policy).decide(**trip).resource == taker
    assert after_one_ride(policy, duration=120).decide(**trip).resource == "first"
    reported = after_one_ride(policy)
    reported.end_job("ride", 120)
    assert reported.decide(**trip).resource == "first"


@pytest.mark.parametrize(("reports", "unreported"), [(True, 1 - 0.9 * 0.5), (False, 1)])
def test_a_missing_report_raises_the_risk_only_if_the_caller_sends_any(live, reports, unreported):
    policy, ride = live(timed_policy("flow")), {"origin": "a", "destination": "b", "value": 1000}

    def score(duration):
        """Of a pick-up where and when the cab's third ride is due to end."""
        episode = policy.start(places={"cab": "a"}, start=0, end=9000)
        episode.decide(**ride, time=0, duration=120)
        if reports:
            episode.end_job(step=0, time=120)
        episode.decide(**ride, time=2000, duration=120)
        episode.decide(**ride, time=4000, duration=duration)
        restored = policy.restore(episode.save())
        return restored.decide(origin="b", destination="a", value=10, time=4220).scores[0].score

    assert score(120) - score(None) == pytest.approx(1.5 * 10 / (1 + math.exp(120 / 50)) / unreported)


def test_a_ride_that_is_carried_into_the_next_episode_may_still_overrun(live):
    policy, trip = live(timed_policy("greedy")), {"origin": "b", "destination": "a", "value": 10, "time": 60}

    def taker(earlier):
        return policy.restore(policy.start(after=earlier, start=60, end=3600).save()).decide(**trip).resource

    earlier = after_one_ride(policy)
    assert (taker(earlier), taker(after_one_ride(policy, duration=120))) == ("second", "first")
    earlier.end_job("ride", 120)
    assert taker(earlier) == "first"


@pytest.mark.parametrize("name", ["planned", "flow"])
def test_a_day_with_no_durations_survives_crashes_and_its_export(site, live, tmp_path, name):
    past = mornings(20, "train")
    real = past.trip_duration * np.random.default_rng(0).lognormal(0.1, 0.3, len(past.trip_duration))
    policy = fit_rule(name, MOVING, replace(past, trip_duration=real))
    served, unbroken = site(policy), live(policy).start(**START)
    served.post("/episodes", START)
    for number, (route, body) in enumerate(requests()):
        fields = {key: one for key, one in body.items() if key != "duration"}
        reply = served.post(f"{PATH}/{route}", fields).json()
        made = getattr(unbroken, route)(**fields)
        if route == "decide":
            assert (reply["resource"], reply["ends_in"]) == (made.resource, made.ends_in)
        if number % 20 == 19:
            served.service.rest() if number % 40 == 19 else None
            served = site()
    assert unbroken._rollout._vehicles["doubt"].any()
    value = served.post(f"{PATH}/close").json()["value"]
    assert value == pytest.approx(unbroken.status().value)
    assert not read_served(tmp_path / "served.db").double_booked.any()
    add_to_archive(tmp_path / "served.db", tmp_path / "tables", format="csv")
    read = read_episodes(Source(path="tables"), MOVING, tmp_path)
    assert replay_chosen(MOVING, read).value == pytest.approx([value])


@pytest.mark.parametrize("name", ["flow", "moving price"])
def test_the_risk_of_a_late_pick_up_lowers_the_score(live, name):
    policy, trip = live(timed_policy(name)), {"origin": "b", "destination": "a", "value": 10, "time": 0}
    stated, estimated = (
        {one.resource: one.score for one in after_one_ride(policy, **fields).decide(**trip).scores}
        for fields in ({"duration": 120}, {})
    )
    risk = 1.5 * 10 * 0.5 / (1 - 0.9 / (1 + math.exp(120 / 50)))
    assert estimated == pytest.approx(stated | {"first": stated["first"] - risk})


def test_a_log_of_the_tables_own_times_leaves_no_doubt(live):
    episode = after_one_ride(live(timed_policy("greedy", [100] * 21)))
    decision = episode.decide(origin="b", destination="a", value=10, time=0)
    assert (decision.resource, decision.wait) == ("first", 100)


@pytest.mark.operational
def test_moves_equal_the_backtests_across_kill_9(tmp_path):
    policy, events, replies = fitted("flow"), requests(), []
    save_policy(policy, tmp_path / "policy")
    for part in (events[:70], events[70:]):
        with running_server(tmp_path, "policy") as (process, port), Client(port) as client:
            client.ask("/episodes", START)
            replies += [client.ask(f"{PATH}/{route}", body) for route, body in part]
            value = client.ask(PATH)["value"]
            process.kill()
    assert_as_in_the_backtest(policy, replies, value)
