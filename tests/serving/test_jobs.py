"""Resources that come back, and vehicles. Times here are seconds since 1970."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from matchwright import InputError
from matchwright.policies.rules import fit_rule
from tests.serving.cases import RETURNING


def job(episode, time, duration=100, id=None):
    return episode.decide({"ann": 1}, time=time, duration=duration, id=id).resource


def trip(episode, time, origin, destination, **others):
    decision = episode.decide(time=time, origin=origin, destination=destination, value=5, **others)
    return decision.resource, decision.value, decision.wait, decision.ends_in


LOST = (None, 0, None, None)


def test_a_resource_comes_back_in_time_for_an_arrival_at_that_moment(live):
    episode = live(returning=True).start({"ann": 1}, start=0)
    assert [job(episode, 0, timedelta(minutes=2)), job(episode, 119), job(episode, 120)] == [
        "ann",
        None,
        "ann",
    ]
    ann = episode.status().resources["ann"]
    assert (ann.left, ann.free.timestamp()) == (0, 220)


def test_a_job_ends_early(live):
    episode = live(returning=True).start({"ann": 1}, start=0)
    job(episode, 0, id="a")
    episode.end_job("a", 40)
    assert [job(episode, 39), job(episode, 40)] == [None, "ann"]


@pytest.mark.parametrize("told_at", [50, 150])
def test_a_job_ends_late_whether_word_comes_before_its_expected_end_or_after(live, told_at):
    policy = live(returning=True)
    episode = policy.start({"ann": 1}, start=0)
    job(episode, 0, id="a")
    episode.decide({}, time=told_at)
    episode = policy.restore(episode.save())
    for _ in range(2):
        episode.end_job("a", 300)
    assert [job(episode, 299), job(episode, 300), job(episode, 301)] == [None, "ann", None]


def test_more_jobs_can_be_under_way_than_there_is_room_for_at_first(live):
    episode = live(returning=True).start({"ann": 300}, start=0)
    assert [job(episode, time, 1000) for time in range(301)] == ["ann"] * 300 + [None]
    assert job(episode, 1000) == "ann"


def test_shifts_begin_and_end(live):
    episode = live(returning=True).start({"ann": 9}, start=0, shifts={"ann": (10, None)})
    assert [job(episode, 9), job(episode, 10)] == [None, "ann"]
    episode.end_shift("ann", 20)
    assert [job(episode, 19), job(episode, 20)] == ["ann", None]
    episode.begin_shift("ann", 30, end=40)
    assert [job(episode, time) for time in (29, 30, 40)] == [None, "ann", None]


def test_a_resource_works_several_shifts(live, town_policy):
    policy = live(returning=True)
    episode = policy.start({"ann": 9}, start=0, shifts={"ann": [(10, 20), (30, 40)]})
    job(episode, 12)
    for _ in range(2):
        episode.begin_shift("ann", 50, end=60)
        episode.end_shift("ann", 18)  # the later shifts stand
    episode = policy.restore(episode.save())
    breaks = episode.status().resources["ann"].breaks
    assert [[time.timestamp() for time in pair] for pair in breaks] == [[18, 30], [40, 50]]
    assert [time for time in (17, 18, 29, 30, 40, 50, 60) if job(episode, time)] == [17, 30, 50]
    fleet = live(town_policy).start(start=0, shifts={"cab": [(None, 10), (20, None)]})
    assert [trip(fleet, time, "a", "b")[0] for time in (10, 20)] == [None, "cab"]


def test_a_job_may_run_only_so_far_past_its_shift(live, town_policy):
    episode = live(returning=True, max_overtime=600).start({"ann": 9}, start=0, shifts={"ann": (0, 1000)})
    assert [job(episode, 940, seconds) for seconds in (5400, 660)] == [None, "ann"]
    limited = town_policy.for_problem(replace(town_policy.problem, max_overtime=600))
    fleet = live(limited).start(start=0, shifts={"cab": (0, 1000)})
    assert [trip(fleet, 940, "a", "b", duration=seconds)[0] for seconds in (5400, 660)] == [None, "cab"]


def test_a_match_that_had_to_be_accepted_says_so(live, town_policy):
    decision = live(must_accept=True).start({"ann": 1}).decide({"ann": 0})
    assert (decision.resource, decision.reason) == ("ann", "must-accept")
    fleet = live(town_policy.for_problem(replace(town_policy.problem, must_accept=True))).start(start=0)
    decision = fleet.decide(origin="b", destination="a", value=0.5, time=0)
    assert (decision.resource, decision.value, decision.reason) == ("cab", -0.5, "must-accept")


def test_a_live_shift_is_over_at_its_end_even_if_nothing_arrived_since(live):
    now, hour = datetime.now(UTC), timedelta(hours=1)
    shifts = {"ann": (None, now - hour), "bo": (None, now + hour)}
    episode = live(returning=True).start({"ann": 1, "bo": 1}, start=now - 2 * hour, shifts=shifts)
    episode.begin_shift("ann")
    assert job(episode, None) == "ann"
    episode.begin_shift("bo", now + 2 * hour)
    assert [len(one.breaks) for one in episode.status().resources.values()] == [0, 1]


def test_durations_shifts_and_places_may_be_series(live, town_policy):
    episode = live(returning=True).start({"ann": 1}, start=0, shifts=pd.Series({"ann": (10, None)}))
    minute = pd.Series({"ann": timedelta(minutes=1)})
    assert [job(episode, time, minute) for time in (9, 10, 69, 70)] == [None, "ann", None, "ann"]
    episode = live(town_policy).start(start=0, places=pd.Series({"van": "b"}))
    assert trip(episode, 0, "a", "b") == ("van", 4, 100, 200)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda episode: job(episode, 60, -1), "duration: -1 will not do. Give a number of seconds"),
        (lambda episode: job(episode, 60, None), "'ann' is missing"),
        (lambda episode: episode.end_job("skipped", 70), "no arrival 'skipped' was matched"),
        (lambda episode: episode.end_job(step=1, time=70), "gave no job"),
        (lambda episode: episode.end_job("a", 5), "before the job was given"),
        (lambda episode: episode.end_job(), "one of these names the job"),
        (lambda episode: episode.begin_shift("ann", 70, end=60), "not after the start"),
        (lambda episode: episode.move("ann", "a"), "move: this needs"),
    ],
)
def test_a_refused_call_on_jobs_changes_nothing(live, call, message):
    episode = live(returning=True).start({"ann": 1}, start=0)
    job(episode, 10, id="a")
    job(episode, 20, id="skipped")
    before = episode.save()
    with pytest.raises(InputError, match=message):
        call(episode)
    assert episode.save() == before


def test_jobs_need_their_problem_and_a_clock(live):
    with pytest.raises(InputError, match="needs a clock"):
        live(returning=True).start({"ann": 1})
    with pytest.raises(InputError, match="duration: this needs"):
        job(live().start({"ann": 1}), None)
    with pytest.raises(InputError, match=r"no job ends.*--returning"):
        live().start({"ann": 1}).end_job("a")


def test_dispatch_by_hand(live, town_policy):
    episode = live(town_policy).start(start=0)
    assert trip(episode, 0, "a", "b") == ("cab", 5, 0, 100)
    assert trip(episode, 10, "a", "b") == LOST  # it could be back at 200
    assert trip(episode, 20, "b", "a", duration=30) == ("cab", 5, 80, 110)
    assert trip(episode, 30, "a", "b") == LOST  # two jobs are unfinished
    assert trip(episode, 200, "b", "a") == ("cab", 4, 100, 200)
    status = episode.status()
    assert (status.value, status.resources["cab"].place, status.resources["cab"].left) == (14, "a", 0)


def test_a_vehicle_ends_early_or_late_moves_and_joins(live, town_policy):
    episode = live(town_policy).start(start=0)
    trip(episode, 0, "a", "b", id="first")
    episode.end_job("first", 30)
    assert trip(episode, 40, "b", "a", id="second") == ("cab", 5, 0, 100)
    episode.end_job("second", 500)
    assert trip(episode, 200, "a", "b") == LOST
    episode.move("cab", "b")
    assert trip(episode, 500, "a", "b") == ("cab", 4, 100, 200)
    episode.add("van", place="a")
    episode.end_shift("cab", 600)
    assert trip(episode, 900, "b", "a") == ("van", 4, 100, 200)
    episode.begin_shift("cab", 2000)
    episode.pause("van")
    assert [trip(episode, time, "a", "b")[0] for time in (1999, 2000)] == [None, "cab"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda episode: trip(episode, 9, "a", "bb"), "knows no place 'bb'"),
        (lambda episode: trip(episode, 9, "a", "c"), "no route from 'a' to 'c'"),
        (lambda episode: trip(episode, 9, "a", "b", duration=-5), "duration: -5 will not do"),
        (lambda episode: episode.decide({"cab": 1}, time=9), "'edges' is not a field of a trip"),
        (lambda episode: episode.move("cab", "z"), "knows no place 'z'"),
        (lambda episode: episode.add("van"), "place of 'van': it is missing"),
        (lambda episode: episode.top_up("cab", 1), "one job at a time"),
    ],
)
def test_a_refused_call_on_a_fleet_changes_nothing(live, town_policy, call, message):
    episode = live(town_policy).start(start=0)
    before = episode.save()
    with pytest.raises(InputError, match=message):
        call(episode)
    assert episode.save() == before


def test_reports_and_shifts_outlive_a_crash(site, town_policy):
    request = {"origin": "a", "destination": "b", "value": 5}
    site(town_policy).post("/episodes", {"id": "day", "start": 0, "places": {"cab": "a", "van": "c"}})
    steps = [
        ("decide", request | {"time": 0, "id": "first"}),
        ("end-job", {"id": "first", "time": 900}),
        ("move", {"vehicle": "van", "place": "b"}),
        ("decide", request | {"time": 300}),
        ("resources", {"resource": "van", "shift_end": 400}),
        ("move", {"vehicle": "van", "place": "a"}),
        ("decide", request | {"time": 850}),
        ("decide", request | {"time": 880}),
    ]
    replies = [site().post(f"/episodes/day/{route}", body) for route, body in steps]
    assert all(reply.is_success for reply in replies)
    decisions = [replies[index].json() for index in (0, 3, 6, 7)]
    assert [(one["resource"], one["wait"]) for one in decisions] == [
        ("cab", 0), ("van", 100), (None, None), ("cab", 120),
    ]  # fmt: skip


def test_a_late_job_outlives_a_crash(site):
    served, arrival = site(fit_rule("greedy", RETURNING, None)), {"edges": {"ann": 1}, "duration": 100}
    served.post("/episodes", {"id": "day", "start": 0, "capacities": {"ann": 1}})
    served.post("/episodes/day/decide", arrival | {"time": 0})
    served.post("/episodes/day/decide", {"time": 150, "edges": {}})
    served.post("/episodes/day/end-job", {"step": 0, "time": 300})
    replies = [site().post("/episodes/day/decide", arrival | {"time": time}).json() for time in (299, 300)]
    assert [reply["resource"] for reply in replies] == [None, "ann"]
