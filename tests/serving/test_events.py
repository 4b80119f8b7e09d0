"""After the match: cancellations, declines, corrections, late reports and reasons. Times are seconds."""

from dataclasses import astuple

import numpy as np
import pytest

from matchwright import InputError
from matchwright.policies.policy import Catalogue, Policy
from matchwright.policies.rollout import replay, rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from matchwright.serving.archive import add_to_archive
from matchwright.serving.export import read_served
from tests.serving.cases import (
    DISPATCH,
    PROBLEMS,
    RETURNING,
    calls,
    draw,
    draw_trips,
    random_networks,
    with_guard,
)
from tests.serving.test_metrics import samples

A_TO_B, B_TO_A = ({"origin": one, "destination": other, "value": 5} for one, other in ("ab", "ba"))
HOUR = 3600


def cab(episode, name="cab"):
    status = episode.status().resources[name]
    return status.place, status.free and status.free.timestamp()


def exported(tmp_path, problem):
    add_to_archive(tmp_path / "served.db", tmp_path / "tables", format="csv", with_open=True)
    return read_episodes(Source(path="tables"), problem, tmp_path)


def test_a_cancellation_gives_back_the_value_and_the_capacity_once(live):
    episode = live(kind="adwords").start({"ann": 1})
    episode.decide({"ann": 0.25}, id="a")
    episode.decide({"ann": 0.75}, id="b")
    for _ in range(2):
        episode.cancel("b")
    status = episode.status()
    assert (status.value, status.matched, status.resources["ann"].left) == (0.25, 1, 0.75)
    assert episode.decide({"ann": 0.75}, id="b").step == 1  # a repeat, which books nothing
    assert episode.decide({"ann": 0.75}).resource == "ann"


def test_a_budget_is_charged_what_was_really_paid(live):
    episode = live(kind="adwords").start({"ann": 1})
    episode.decide({"ann": 0.75}, id="a")
    for _ in range(2):
        episode.correct("a", value=0.5)
    assert (episode.status().value, episode.status().resources["ann"].left) == (0.5, 0.5)
    episode.cancel("a")
    episode.correct("a", value=0.9)
    assert (episode.status().value, episode.status().resources["ann"].left) == (0, 1)


def test_a_correction_in_coverage_lies_on_top_of_the_interests(live):
    topics, interests = {"ann": ["jazz"], "bo": ["rock"]}, {"fan": {"jazz": 1, "rock": 2}}
    episode = live(kind="coverage").start({"ann": 1, "bo": 1}, topics=topics, interests=interests)
    for name in topics:
        episode.decide([name], type="fan", id=name)
    episode.correct("ann", 0.25)
    assert episode.status().value == 2.25
    episode.cancel("ann")
    assert (episode.status().value, episode.decide(["ann"], type="fan").value) == (2, 1)


def test_a_cancelled_vehicle_is_free_where_it_was_or_where_it_is_said_to_be(live, town_policy):
    episode = live(town_policy).start(start=0)
    episode.decide(**A_TO_B, id="one", time=0)
    episode.cancel("one", 10)
    assert (cab(episode), episode.status().value) == (("a", None), 0)
    episode.decide(**A_TO_B, id="two", time=20)
    episode.cancel("two", 30, place="b")
    assert episode.decide(**B_TO_A, time=40).wait == 0


def test_a_decline_gives_the_next_car_and_one_fare(site, town_policy, tmp_path):
    served = site(town_policy)
    served.post("/episodes", {"id": "day", "start": 0, "places": {"cab": "a", "van": "b", "bus": "b"}})
    served.post("/episodes/day/decide", A_TO_B | {"id": "one", "time": 0})
    replies = [site().post("/episodes/day/decline", {"id": "one", "time": 5}) for _ in range(2)]
    served = site()
    assert replies[0].text == replies[1].text == served.post("/episodes/day/decide", {"id": "one"}).text
    assert (replies[0].json()["resource"], replies[1].headers["Idempotent-Replayed"]) == ("van", "true")
    status = served.get("/episodes/day").json()
    assert (status["decided"], status["matched"], status["value"]) == (1, 1, 4)
    assert (status["resources"]["cab"]["place"], status["resources"]["cab"]["free"]) == ("a", None)
    read = exported(tmp_path, town_policy.problem)
    assert (read.arrival_names().tolist(), read.chosen.tolist()) == (["one"], [1])
    # The bus is 100 seconds away, and the rider has waited 30 of the 120.
    last = served.post("/episodes/day/decline", {"id": "one", "time": 30}).json()
    assert (last["resource"], last["reason"]) == (None, "no-offer")


def test_a_decline_that_names_its_resource_is_told_from_a_repeat(live):
    episode = live().start({"ann": 1, "bo": 1, "cy": 1})
    episode.decide({"ann": 3, "bo": 2, "cy": 1}, id="a")
    assert [episode.decline("a").resource for _ in range(2)] == ["bo", "bo"]
    assert [episode.decline("a", resource=name).resource for name in ("ann", "bo", "bo")] == [
        "bo",
        "cy",
        "cy",
    ]
    assert (episode.status().value, episode.status().resources["ann"].left) == (1, 1)


def test_a_decline_passes_over_a_resource_that_was_paused_meanwhile(live):
    episode = live().start({"ann": 1, "bo": 1, "cy": 1})
    episode.decide({"ann": 3, "bo": 2, "cy": 1}, id="a")
    episode.pause("bo")
    assert episode.decline("a").resource == "cy"


def test_the_routes_can_be_repeated_outlive_a_crash_and_are_counted(site):
    served = site()
    served.post("/episodes", {"id": "day", "capacities": {"ann": 3}})
    for id in "abc":
        served.post("/episodes/day/decide", {"id": id, "edges": {"ann": 1}})
    reports = [("cancel", {"id": "a"}), ("correct", {"id": "b", "value": 0.25}), ("decline", {"id": "c"})]
    assert [served.post(f"/episodes/day/{route}", body).status_code for route, body in 2 * reports] == 2 * [
        204,
        204,
        200,
    ]
    found = samples(served)
    assert (found[("value_total",)] - found[("loss_total",)], found["amendments_total", "cancel"]) == (
        0.25,
        1,
    )
    served = site()
    status = served.post("/episodes/day/close").json()
    assert (status["value"], status["resources"]["ann"]["left"]) == (0.25, 2)
    assert [served.post("/episodes/day/cancel", {"id": id}).status_code for id in "abz"] == [204, 409, 422]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda episode: episode.cancel("z"), "no arrival 'z' came"),
        (lambda episode: episode.cancel("a", place="b"), "place: this needs"),
        (lambda episode: episode.correct("a", float("nan")), "value: nan will not do"),
        (lambda episode: episode.correct("skipped", 1), "got no resource"),
        (lambda episode: episode.decline("skipped"), "is with no resource"),
        (lambda episode: episode.decline("a", resource="bo"), "is with 'ann'"),
        (lambda episode: episode.end_job("a", "2052-04-01"), "too far ahead"),
        (lambda episode: episode.cancel("a", "2052-04-01"), "too far ahead"),
        (lambda episode: episode.moves(), "Fit one with --moves"),
    ],
)
def test_a_refused_report_changes_nothing(live, call, message):
    episode = live(returning=True).start({"ann": 1, "bo": 1}, start="2025-04-01")
    for id in ("a", "skipped"):
        episode.decide({"ann": 1}, duration=60, id=id, time="2025-04-01T09:00")
    before = episode.save()
    with pytest.raises(InputError, match=message):
        call(episode)
    assert episode.save() == before


def test_a_decline_that_the_rule_fails_on_changes_nothing(live):
    episode = live("tests.serving.own_code:picky").start({"ann": 1, "bo": 1})
    episode.decide({"ann": 1, "bo": 2}, id="a")
    before = episode.save()
    with pytest.raises(ValueError, match="not enough values"):
        episode.decline("a")
    assert episode.save() == before


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_two_jobs_end_alike_in_whatever_order_that_is_reported(live, town_policy, order):
    episode, ends = live(town_policy).start(start=0), {"a": 10.5 * HOUR, "b": 10 * HOUR + 2400}
    episode.decide(**A_TO_B, id="a", time=10 * HOUR)
    episode.decide(**B_TO_A, id="b", time=10 * HOUR + 10)
    for id in 2 * order:
        episode.end_job(id, ends[id])
    assert cab(episode) == ("a", ends["b"])


@pytest.mark.parametrize("names", [{"id": "m1"}, {"time": 10}, {"id": "m1", "time": 10}], ids=str)
def test_a_move_that_is_sent_again_does_not_undo_a_job(live, town_policy, names):
    policy = live(town_policy)
    episode = policy.start(start=0)
    episode.move("cab", "b", **names)
    episode.decide(**B_TO_A, time=10)
    episode = policy.restore(episode.save())
    episode.move("cab", "b", **names)
    episode.move("cab", "c", time=5)  # old news
    assert cab(episode) == ("a", 110)


@pytest.mark.parametrize("rule", ["returning", "greedy", "lookahead"])
def test_cancelling_an_arrival_with_a_wrong_time_frees_the_day(site, town, rule, tmp_path):
    problem = RETURNING if rule == "returning" else Problem("dispatch", max_wait=120)
    if rule == "returning":
        policy, start, arrival = (
            fit_rule("greedy", problem, None),
            {"capacities": {"cab": 1}},
            {"edges": {"cab": 5}},
        )
    else:
        policy, start, arrival = (
            fit_rule(rule, problem, read_episodes(Source(path=str(town), cut="day"), problem)),
            {},
            A_TO_B,
        )
    site(policy).post("/episodes", start | {"id": "day", "start": 0})

    def decide(id, hour):
        body = arrival | {"id": id, "time": hour * HOUR, "duration": 2 * HOUR}
        return site().post("/episodes/day/decide", body).json()

    assert [decide("first", 9)["resource"], decide("wrong", 23)["resource"]] == ["cab", "cab"]
    assert "If that was wrong, cancel it" in decide("early", 10)["detail"]
    site().post("/episodes/day/cancel", {"id": "wrong"})
    assert [decide("early", 10)["resource"], decide("later", 12)["resource"]] == [None, "cab"]
    assert (exported(tmp_path, problem).time // 10**6 // HOUR).tolist() == [9, 10, 10, 12]


@pytest.mark.parametrize("rule", ["greedy", "lookahead"])
def test_a_place_that_training_never_saw_is_played_as_in_the_backtest(site, rule, tmp_path):
    days = draw_trips(4, 0)
    policy, (start, trips) = fit_rule(rule, DISPATCH, days), calls(days, 0)
    for step in (5, 20, 21):
        trips[step] |= {"destination" if step < 21 else "origin": "moon", "value": 1000.0}
    served = site(policy)
    served.post("/episodes", start)
    path = f"/episodes/{start['id']}"
    served.post(f"{path}/decide-list", {"arrivals": trips[:10]})
    site().post(f"{path}/decide-list", {"arrivals": trips[10:]})
    read = read_served(tmp_path / "served.db", with_open=True).episodes
    assert read.place_ids[read.destination[5]] == "moon"
    assert read.chosen[5] >= 0
    if rule == "greedy":  # the backtest of a plan knows the place from the start
        assert rollout(policy, read).choice.tolist() == read.chosen.tolist()


def test_a_lowered_budget_takes_effect_and_what_is_spent_stays_spent(live):
    episode = live(kind="adwords").start({"ann": 10})
    for id in "ab":
        episode.decide({"ann": 2}, id=id)
    episode.set_resource("ann", capacity=5)
    assert [episode.decide({"ann": bid}).resource for bid in (2, 1)] == [None, "ann"]
    episode.set_resource("ann", capacity=2)
    episode.cancel("a")
    assert (episode.status().resources["ann"].left, episode.decide({"ann": 0.5}).resource) == (0, None)
    episode.cancel("b")
    assert vars(episode.status().resources["ann"]) == {"capacity": 2, "left": 1, "paused": False}


def test_under_free_disposal_a_lower_capacity_drops_the_least_values(live):
    episode = live(free_disposal=True).start({"ann": 3})
    episode.decide_list([{"edges": {"ann": value}} for value in (1, 3, 2)])
    episode.set_resource("ann", capacity=2)
    assert (episode.status().value, episode.decide({"ann": 4}).value) == (5, 2)


@pytest.mark.parametrize("kind", PROBLEMS)
def test_the_guards_floor_falls_by_what_is_taken_back_and_no_more(live, kind):
    """The adversary cancels or declines what the policy has just won."""
    episodes, dice, overridden = draw(kind, 6, 3, arrivals=30), np.random.default_rng(0), 0
    policy = with_guard(fit_rule("ranking", PROBLEMS[kind], episodes), episodes, rho=0.9, per_resource=False)
    loaded, expert_values = live(policy), rollout(policy.guard.expert, episodes).value
    for index in range(len(episodes)):
        start, arrivals = calls(episodes, index)
        episode, lost, matched = loaded.start(**start), 0.0, []
        for id, arrival in enumerate(arrivals):
            matched += [id] * (episode.decide(**arrival, id=id).resource is not None)
            if matched and dice.random() < 0.4:
                before, id = episode.status().value, matched.pop(dice.integers(len(matched)))
                regained = episode.decline(id).value if dice.random() < 0.5 else episode.cancel(id) or 0
                lost += before + regained - episode.status().value
            status = episode.status()
            assert status.guard.floor == pytest.approx(0.9 * status.guard.expert_value - lost)
            assert status.value >= status.guard.floor - 1e-9
        assert status.guard.expert_value == pytest.approx(expert_values[index])
        overridden += status.guard.overridden
    assert overridden > 0


def test_a_cancellation_frees_the_guards_reserve(live):
    """Each match of bo puts 1 in reserve, and the slack covers one."""
    rule = fit_rule("tests.serving.own_code:fussy", Problem(), None)
    policy = with_guard(rule, draw("matching", 1, 0), rho=1, slack=1.2, largest_value=1)
    episode = live(policy).start({"ann": 9, "bo": 1})
    for id in range(3):
        assert episode.decide({"ann": 0.51, "bo": 0.5}, id=id).resource == "bo"
        episode.cancel(id)


def test_every_decision_has_a_reason_and_its_scores(live, site):
    prices = {"prices": np.array([0.5, 0.125, 0.0])}
    rule = Policy("lp-prices", Problem(), catalogue=Catalogue(("ann", "bo")), arrays=prices)
    policy = live(rule)
    episode = policy.start({"ann": 5, "bo": 5})
    first = episode.decide({"ann": 0.75, "bo": 0.5}, id="a")
    reasons = [episode.decide(edges).reason for edges in ({"ann": 0.25}, {}, {"bo": 0})]
    assert [first.reason, *reasons] == ["matched", "not-worth-it", "no-offer", "no-offer"]
    assert list(map(astuple, first.scores)) == [("bo", 0.5, 0.125, 0.375), ("ann", 0.75, 0.5, 0.25)]
    assert policy.restore(episode.save()).decide(id="a").scores == first.scores
    guarded = live(with_guard(rule, draw("matching", 1, 0), largest_value=1))
    assert guarded.start({"ann": 1}).decide({"ann": 0.25}).reason == "guard"

    site(rule).post("/episodes", {"id": "day", "capacities": {"ann": 5}})
    for _ in range(2):
        reply = site().post("/episodes/day/decide", {"id": "a", "edges": {"ann": 0.25}}).json()
        assert (reply["reason"], reply["scores"]) == (
            "not-worth-it",
            [{"resource": "ann", "gain": 0.25, "price": 0.5, "score": -0.25}],
        )


def test_in_dispatch_the_best_score_wins_if_it_is_above_0(live):
    days = draw_trips(4, 0)
    (network,), (start, trips) = random_networks(["price"], DISPATCH, days), calls(days, 0)
    decisions = live(network).start(**start).decide_list(trips)
    assert {one.reason for one in decisions} >= {"matched", "not-worth-it"}
    for decision in decisions:
        assert (decision.reason == "no-offer") == (not decision.scores)
        for best in decision.scores[:1]:
            assert decision.resource == (best.resource if best.score > 0 else None)
            assert best.score == pytest.approx(best.gain - best.price)


def test_a_rule_of_your_own_sees_what_the_caller_gave(live, town, town_policy):
    rule, given = "tests.serving.own_code:by_features", {"type": "vip", "features": {"bags": 2}}
    episode = live(rule).start({"ann": 9, "bo": 9}, features={"bo": {"seats": 2}})
    assert [episode.decide({"ann": 1, "bo": 1}, **one).resource for one in (given, {})] == ["bo", None]
    train = read_episodes(Source(path=str(town), cut="day"), town_policy.problem)
    episode = live(fit_rule(rule, town_policy.problem, train)).start(start=0, features={"cab": {"seats": 2}})
    assert [episode.decide(**A_TO_B, time=0, **one).reason for one in ({}, given)] == [
        "not-worth-it",
        "matched",
    ]


def test_jobs_under_way_carry_into_the_next_episode(live):
    policy = live(returning=True)
    yesterday = policy.start({"ann": 1, "bo": 1}, start=0, end=1000)
    yesterday.decide({"ann": 1}, duration=300, time=900, id="late")
    yesterday.decide({"bo": 1}, duration=50, time=900)
    today = policy.restore(policy.start(start=1000, after=yesterday).save())
    assert ([one.left for one in today.status().resources.values()], today.status().value) == ([0, 1], 0)
    today.end_job("late", 1300)
    assert [today.decide({"ann": 1}, duration=1, time=time).resource for time in (1299, 1300)] == [
        None,
        "ann",
    ]
    with pytest.raises(InputError, match="the earlier episode's"):
        today.cancel("late")
    with pytest.raises(InputError, match="after: this needs"):
        live().start({}, start=1000, after=yesterday)
    with pytest.raises(InputError, match="did not start before"):
        policy.start(start=0, after=yesterday)


def test_a_fleet_goes_on_from_where_it_was(site, town_policy):
    served = site(town_policy)
    served.post("/episodes", {"id": "monday", "start": 0, "end": 1000, "places": {"cab": "a", "van": "b"}})
    served.post(
        "/episodes/monday/decide",
        A_TO_B | {"id": "late", "time": 950, "destination": "moon", "duration": 100},
    )
    served.post("/episodes/monday/close")
    served.post("/episodes", {"id": "tuesday", "start": 1000, "after": "monday"})
    site().post("/episodes/tuesday/end-job", {"id": "late", "time": 1070})
    trip = {"origin": "moon", "destination": "a", "value": 5, "duration": 10, "time": 1000}
    decision = site().post("/episodes/tuesday/decide", trip).json()
    assert (decision["resource"], decision["wait"]) == ("cab", 70)


def test_a_cancelled_ride_is_exported_as_one_and_teaches_no_travel_time(site, town_policy, tmp_path):
    served = site(town_policy)
    served.post("/episodes", {"id": "day", "start": 0})
    served.post("/episodes/day/decide", A_TO_B | {"id": "one", "time": 0})
    served.post("/episodes/day/end-job", {"id": "one", "time": 60})
    served.post("/episodes/day/cancel", {"id": "one", "time": 60})
    served.post("/episodes/day/decide", A_TO_B | {"id": "two", "time": 70})
    served.post("/episodes/day/correct", {"id": "two", "value": 7})
    read = exported(tmp_path, town_policy.problem)
    assert (read.cancelled_after.tolist(), read.trip_duration.tolist()) == ([60, np.inf], [100, 100])
    assert replay(read, town_policy.problem, read.chosen).value.tolist() == [7]


def test_without_a_clock_a_cancellation_is_exported_by_the_arrivals_before_it(site, tmp_path):
    served = site()
    served.post("/episodes", {"id": "day", "capacities": {"ann": 1}})
    served.post("/episodes/day/decide-list", {"arrivals": [{"id": id, "edges": {"ann": 1}} for id in "ab"]})
    served.post("/episodes/day/cancel", {"id": "a"})
    served.post("/episodes/day/decide", {"edges": {"ann": 3}})
    read = exported(tmp_path, Problem())
    assert (read.later_arrivals().tolist(), read.chosen.tolist()) == ([1, np.inf, np.inf], [0, -1, 0])
    assert replay(read, Problem(), read.chosen).value.tolist() == [3]
