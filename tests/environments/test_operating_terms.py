"""Cancellations, several shifts, overtime, jobs that carry over, and the duty to accept."""

import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import matchwright
from matchwright import InputError
from matchwright.bounds import solve_optima
from matchwright.data.arrays import LATEST, SECOND, SKIP
from matchwright.environments.audit import AuditError, audit
from matchwright.policies.rollout import replay, rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.policies import own
from tests.support import cities, frames
from tests.support.small import CASES, small_episodes
from tests.support.timed import RETURNING, jobs, random_jobs, random_rides, rides

INF = np.inf
DISPATCH = Problem("dispatch", max_wait=5.0)


def cancelled(episodes, after):
    return replace(episodes, cancelled_after=np.array(after, float))


def at_random(episodes, random, longest):
    count = episodes.arrival_start[-1]
    return cancelled(
        episodes, np.where(random.random(count) < 0.4, random.integers(longest, size=count), INF)
    )


def played(episodes, problem, rule="greedy"):
    outcome = rollout(fit_rule(rule, problem, None), episodes)
    assert audit(episodes, problem, outcome.choice) == pytest.approx(outcome.value)
    return outcome.choice.tolist(), outcome.value.sum()


def test_a_cancelled_job_holds_its_resource_until_the_news_comes():
    day = cancelled(jobs([0, 5, 10], [[9], [5], [2]], 100), [10, INF, INF])
    assert played(day, RETURNING) == ([0, SKIP, 0], 2)
    assert solve_optima(day, RETURNING).value.tolist() == [5]


def test_a_cancelled_ride_leaves_its_vehicle_where_it_was():
    day = rides([(0, 0, 1, 9, 100), (5, 0, 1, 5, 100), (10, 0, 1, 2, 100)], [0], [[0, 50], [50, 0]])
    assert played(cancelled(day, [10, INF, INF]), DISPATCH) == ([0, SKIP, 0], 2)


@pytest.mark.parametrize("case", CASES)
def test_cancellations_in_matching_agree_with_the_audit_and_the_optimum(case):
    episodes, problem = small_episodes(case, 30)
    episodes = at_random(episodes, np.random.default_rng(0), 4)
    optima = solve_optima(episodes, problem)
    assert audit(episodes, problem, optima.choice)[optima.exact] == pytest.approx(optima.value[optima.exact])
    for rule, must_accept in (
        ("greedy", False),
        ("tests.policies.own:thrifty", False),
        ("tests.policies.own:idle", True),
    ):
        terms = replace(problem, must_accept=must_accept)
        outcome = rollout(fit_rule(rule, terms, None), episodes)
        assert audit(episodes, terms, outcome.choice) == pytest.approx(outcome.value, abs=1e-12)
        assert replay(episodes, terms, outcome.choice).value == pytest.approx(outcome.value, abs=1e-12)
        assert np.all(outcome.value <= optima.value + 1e-9)


def awkward(seed):
    random = np.random.default_rng(seed)
    episode, problem = random_rides(seed // 2) if seed % 2 else (random_jobs(seed // 2), RETURNING)
    breaks = np.sort(random.integers(14, size=(2, 4))).reshape(2, 2, 2) * SECOND
    breaks[random.random(2) < 0.5] = LATEST
    terms = {"max_overtime": random.choice([None, 0.0, 2.0]), "must_accept": bool(random.random() < 0.3)}
    return replace(at_random(episode, random, 8), breaks=breaks), replace(problem, **terms)


def test_all_terms_at_once_agree_with_the_audit_and_no_choices_beat_the_bound():
    for seed in range(40):
        episode, problem = awkward(seed)
        played(episode, problem), played(episode, problem, "tests.policies.own:thrifty")
        bound = solve_optima(episode, problem)
        audit(episode, problem, bound.choice, is_log=True)
        for choice in itertools.islice(itertools.product([0, 1, SKIP], repeat=5), seed % 5, None, 5):
            outcome = replay(episode, problem, np.array(choice))
            assert audit(episode, problem, outcome.choice, is_log=True) == pytest.approx(outcome.value)
            assert outcome.value[0] <= bound.value[0] + 1e-9
            if outcome.refused.any():
                with pytest.raises(AuditError):
                    audit(episode, problem, choice, is_log=True)


@pytest.mark.parametrize("name", ["supply", "price", "planned"])
def test_a_fleet_sees_no_cancellation_before_it_happens(name):
    policy, day = cities.fitted(name), cities.mornings(4, "test").take([0])
    some = at_random(day, np.random.default_rng(0), 900)
    outcome, middle = rollout(policy, some), len(day.time) // 2
    assert audit(some, policy.problem, outcome.choice, outcome.moves) == pytest.approx(outcome.value)
    is_known = day.time + some.cancelled_after * SECOND <= day.time[middle]
    known = rollout(policy, cancelled(day, np.where(is_known, some.cancelled_after, INF)))
    assert np.array_equal(known.choice[: middle + 1], outcome.choice[: middle + 1])
    assert not np.array_equal(known.choice, outcome.choice)


@pytest.mark.parametrize("problem", ["matching", "free_disposal", "pooled", "adwords", "coverage"])
def test_the_guard_keeps_its_promise_less_what_was_cancelled(problem):
    data, flags = frames.log(problem)
    data = data.with_columns(cancelled_after=pl.when(pl.col("arrival") % 3 == 0).then(pl.col("arrival") % 7))
    [found] = matchwright.compare(data, own.wasteful, rho=0.9, **flags).to_dict()["policies"]
    assert found["guard"]["breaches"] == 0 < found["guard"]["overridden"]


def test_a_lunch_break_and_a_limit_on_overtime():
    times, lunch = [0, 12, 20, 29], np.array([[[10, 20]]]) * SECOND
    values, durations = [1, 2, 4, 8], [1, 1, 1, 90]
    trips = np.column_stack((times, np.zeros((4, 2)), values, durations))
    for day, problem in (
        (jobs(times, np.c_[values], np.c_[durations], shifts=[(0, 30)]), RETURNING),
        (rides(trips, [0], [[0]], shifts=[(0, 30)]), DISPATCH),
    ):  # fmt: skip
        assert played(day, problem)[1] == 15
        assert played(replace(day, breaks=lunch), problem)[1] == 13
        assert [played(day, replace(problem, max_overtime=limit))[1] for limit in (88.0, 89.0)] == [7, 15]


@pytest.mark.parametrize("name", ["supply", "price"])
def test_under_a_duty_to_accept_a_fleet_refuses_nobody_in_reach(name):
    days, policy = cities.mornings(4, "test"), cities.fitted(name)
    duty = replace(policy.problem, must_accept=True)
    with pytest.raises(AuditError, match=r"was skipped, and '.*' could have taken it"):
        audit(days, duty, rollout(policy, days).choice)
    outcome = rollout(policy.for_problem(duty), days)
    assert audit(days, duty, outcome.choice) == pytest.approx(outcome.value)
    assert outcome.overridden.any() and np.all(outcome.choice[outcome.overridden] != SKIP)


def test_the_flag_is_added_to_a_saved_policys_problem_and_excludes_a_guard():
    data, flags = frames.log("adwords", days=3)
    policy = matchwright.fit(data, own.idle, progress=False, **flags)
    del flags["problem"]
    found = matchwright.compare(data, [policy, "greedy"], must_accept=True, **flags)
    assert found.summary.problem == "adwords (must accept)"
    assert found.summary.score("greedy").value == found.summary.score(found.summary.selected).value
    assert len({one["value"] for one in found.to_dict()["policies"]}) == 1
    with pytest.raises(InputError, match="by turning requests down"):
        matchwright.compare(data, policy, must_accept=True, rho=0.5, **flags)


NIGHTS = pl.DataFrame(
    {
        "time": [f"2025-03-0{time}" for time in ("3 23:00", "4 00:30", "4 02:00", "5 03:00", "6 09:00")],
        "value": [1, 2, 4, 8, 16],
        "duration": [7200, 600, 50 * 3600, 600, 600],
    }
)  # fmt: skip


def test_jobs_under_way_carry_into_the_next_episodes():
    edges = NIGHTS.with_columns(arrival=pl.col("value"), resource=pl.lit("van"))
    found = matchwright.compare(edges, "greedy", returning=True, cut="day", carry_over=True)
    assert found.results()["value"].to_list() == [1, 4, 0, 16]
    with pytest.raises(InputError, match="Or give --carry-over"):
        matchwright.compare(edges, "greedy", returning=True, cut="day")


def test_a_vehicle_starts_where_the_job_that_it_carries_ends(tmp_path):
    trips = NIGHTS.with_columns(origin=pl.Series(list("abbaa")), destination=pl.Series(list("bbaaa")))
    tables = {
        "resources": pl.DataFrame([{"resource": "cab", "place": "a"}]),
        "travel": pl.DataFrame({"origin": ["a", "b"], "destination": ["b", "a"], "duration": 900}),
    }
    found = matchwright.compare(
        trips, "greedy", problem="dispatch", max_wait=60, cut="day", carry_over=True, **tables
    )
    assert found.results()["value"].to_list() == [1, 4, 0, 16] and found.results()["ratio"].max() <= 1
    found.write_report(tmp_path / "report.html")
    assert "Another 2 were <b>unreachable</b>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("cancelled_at", "value"), [("2025-03-03 23:55", 2), ("2025-03-04 00:10", 0)])
def test_a_carried_ride_does_not_show_that_it_will_be_cancelled(cancelled_at, value):
    trips = pl.DataFrame(
        {"time": ["2025-03-03 23:50", "2025-03-04 00:05"], "value": [1, 2], "duration": 3600}
        | {"origin": "a", "destination": "a", "cancelled_at": [cancelled_at, None]}
    )
    flags = {"problem": "dispatch", "max_wait": 600, "fleet": 1, "cut": "day", "carry_over": True}
    assert matchwright.compare(trips, "greedy", **flags).results()["value"].to_list() == [0, value]
