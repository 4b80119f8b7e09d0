"""`start=` and `time=`"""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from matchwright import InputError
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.serving.cases import BERLIN, draw, on_a_clock

NINE = datetime(2025, 4, 1, 9, tzinfo=BERLIN)


@pytest.fixture
def policy(live):
    """It knows days of 20 arrivals in Berlin."""
    return live(fit_rule("greedy", Problem(), on_a_clock(draw("matching", 12, 0))))


@pytest.mark.parametrize(
    "time",
    [
        NINE,
        NINE.astimezone(UTC),
        NINE.timestamp(),
        datetime(2025, 4, 1, 9),
        "2025-04-01 09:00",
        "2025-04-01T07:00:00Z",
        np.datetime64("2025-04-01T09:00"),
        pd.Timestamp("2025-04-01T03:00:00.000000001", tz="America/New_York"),
    ],
    ids=repr,
)
def test_a_time_is_read_in_any_usual_form(policy, time):
    episode = policy.start({"ann": 1}, start=date(2025, 4, 1))
    episode.decide({}, time=time)
    assert episode.status().time == NINE


@pytest.mark.parametrize(("day", "hours"), [("2025-03-30", 23), ("2025-04-01", 24), ("2025-10-26", 25)])
def test_a_day_ends_at_midnight_though_the_clocks_change(policy, day, hours):
    status = policy.start({"ann": 1}, start=day).status()
    assert status.end.timestamp() - status.start.timestamp() == hours * 3600


def test_the_hour_that_comes_twice_is_read_in_order(policy):
    episode, read = policy.start({"ann": 1}, start="2025-10-26"), []
    for time in ("02:40", "02:10", "02:50", "03:00"):
        episode.decide({}, time=f"2025-10-26T{time}")
        read.append(f"{episode.status().time.astimezone(UTC):%H:%M}")
    assert read == ["00:40", "01:10", "01:50", "02:00"]


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("2025-03-30T00:59", "before the last arrival's"),
        ("2025-03-29T23:59", "lies outside this episode"),
        ("2025-03-31T00:00", "lies outside this episode"),
        (None, r"\(now\) lies outside"),
        ("2025-03-30T02:30", "clocks went forward"),
        *((time, "cannot be read") for time in ("30.3.2025", "", float("nan"), 1e30, True, [1], pd.NaT)),
        (1743300000000, "cannot be read"),  # milliseconds
    ],
)
def test_a_refused_time_changes_nothing(policy, time, message):
    episode = policy.start({"ann": 1}, start="2025-03-30")
    episode.decide({}, time="2025-03-30T01:00")
    episode = policy.restore(episode.save())
    before = episode.save()
    with pytest.raises(InputError, match=message):
        episode.decide({"ann": 1}, time=time)
    assert episode.save() == before
    assert episode.decide({"ann": 1}, time="2025-03-30T01:00").resource == "ann"


def test_a_refused_arrival_does_not_move_the_clock(policy):
    episode = policy.start({"ann": 1}, start="2025-04-01")
    with pytest.raises(InputError, match="not a resource"):
        episode.decide({"bo": 1}, time="2025-04-01T20:00")
    assert episode.decide({"ann": 1}, time=NINE).step == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start": NINE, "arrivals": -1}, "arrivals: -1 will not do"),
        ({"start": NINE, "end": NINE}, "is not after the start"),
        ({"end": NINE}, "an end needs a clock"),
        ({"start": "soon"}, "start: 'soon' cannot be read"),
        ({"start": "1712010900123"}, "cannot be read"),
    ],
)
def test_a_bad_clock_or_forecast_is_refused(policy, arguments, message):
    with pytest.raises(InputError, match=message):
        policy.start({"ann": 1}, **arguments)


def test_time_is_now_unless_it_is_given(policy):
    before = datetime.now(UTC)
    episode = policy.start({"ann": 1}, start=before - timedelta(hours=1))
    episode.decide({})
    assert before.timestamp() <= episode.status().time.timestamp() <= datetime.now(UTC).timestamp()


def test_the_forecast_is_the_policys_unless_the_caller_has_one(policy):
    def expected(**arguments):
        episode = policy.start({"ann": 1}, **arguments)
        episode.decide({}, time="2025-04-01")
        return episode.status().expected

    # On a clock, the arrival at hand comes on top of those that the rest of the day brings.
    assert expected(start="2025-04-01") == pytest.approx(21, abs=2)
    assert expected(start="2025-04-01", arrivals=70) == 71
    assert expected(arrivals=70) == 70


def test_the_service_keeps_the_clock_across_a_crash(site):
    served = site()
    served.post("/episodes", {"id": "day", "capacities": {}, "start": "2025-04-01T00:00+02:00"})
    served.post("/episodes/day/decide", {"edges": {}, "time": "2025-04-01T09:00Z"})
    served = site()
    refused = served.post("/episodes/day/decide", {"edges": {}, "time": "2025-04-01T08:59Z"})
    status = served.get("/episodes/day").json()
    assert (refused.status_code, status["decided"]) == (422, 1)
    assert (status["start"], status["time"]) == ("2025-03-31T22:00:00Z", "2025-04-01T09:00:00Z")
