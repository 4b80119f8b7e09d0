"""Cancellations and operating terms, from a log through training and the backtest to a live episode."""

from datetime import timedelta

import polars as pl
import pytest

import matchwright
from tests.support import frames

TERMS = {"must_accept": True, "max_overtime": 1800, "carry_over": True}


def log(problem):
    """A third of the requests are cancelled, some of them after their job has ended."""
    data, flags = frames.log(problem, days=6)
    delay = pl.duration(minutes=40 * (pl.col("arrival") % 5))
    data = data.with_columns(cancelled_at=pl.when(pl.col("arrival") % 3 == 0).then(pl.col("time") + delay))
    same_day = pl.col("cancelled_at").dt.date() == pl.col("time").dt.date()
    data = data.with_columns(cancelled_at=pl.when(same_day).then("cancelled_at"))
    if problem == "matching":
        return data, flags | {"must_accept": True}
    flags.pop("fleet", None)
    roster = frames.roster(1, 1, 1).with_columns(shift_end=pl.lit("23:30"))
    if problem == "dispatch":
        roster = roster.drop("capacity").with_columns(place="resource")
    return data, flags | TERMS | {"resources": roster}


def play_live(policy, data, problem):
    """Each day's value."""
    episode, values = None, []
    for (date,), day in data.group_by(pl.col("time").dt.date(), maintain_order=True):
        start = {"start": f"{date}T00:00Z", "end": f"{date + timedelta(days=1)}T00:00Z"}
        if problem != "matching":
            start |= {"after": episode, "shifts": {name: [None, f"{date}T23:30Z"] for name in frames.NAMES}}
        if problem == "dispatch":
            busy = {} if episode is None else episode.status().resources
            is_out = [name for name in busy if busy[name].free and busy[name].free.date() >= date]
            start["places"] = {name: busy[name].place if name in is_out else name for name in frames.NAMES}
        capacities = (4, 3, 2) if problem == "matching" else (1, 1, 1)
        episode = policy.start(dict(zip(frames.NAMES, capacities, strict=True)), **start)
        events = []
        for (arrival,), rows in day.group_by("arrival", maintain_order=True):
            row = rows.row(0, named=True)
            call = {key: row[key] for key in ("origin", "destination", "duration") if key in row}
            call |= (
                {"value": row["value"]}
                if problem == "dispatch"
                else {"edges": dict(rows["resource", "value"].rows())}
            )
            events.append((row["time"], arrival, 0, call))
            if row["cancelled_at"]:
                events.append((row["cancelled_at"], arrival, 1, None))
        for time, arrival, _, call in sorted(events):
            if call:
                episode.decide(id=arrival, time=f"{time.isoformat()}Z", **call)
            else:
                episode.cancel(arrival, f"{time.isoformat()}Z")
        values.append(episode.status().value)
    return values


@pytest.mark.parametrize("problem", ["matching", "returning", "dispatch"])
def test_a_network_is_trained_and_earns_live_what_it_earns_in_the_backtest(problem):
    data, flags = log(problem)
    policy = matchwright.fit(data, "price", seconds=0.2, progress=False, **flags)
    backtest = matchwright.compare(data, policy, **flags).results()
    assert backtest["value"].min() > 0 and backtest["ratio"].max() <= 1
    assert play_live(policy, data, problem) == pytest.approx(backtest["value"].to_list())
