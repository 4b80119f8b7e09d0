"""A real day of taxi rides with a third cancelled, against a plain count."""

import json
import random
import shlex
from datetime import datetime, timedelta

import polars as pl
import pytest

from matchwright.cli import main
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes


@pytest.mark.operational
def test_the_server_the_export_and_the_monitor_agree_with_a_plain_count(site, outside_data, tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        assert ending.value.code in (0, 3)
        return capsys.readouterr().out

    log, problem = outside_data / "logs" / "green-city", Problem("dispatch", max_wait=600)
    past = read_episodes(Source(path=str(log / "past")), problem)
    served, dice, midnight = site(fit_rule("supply", problem, past)), random.Random(0), datetime(2025, 11, 24)
    trips = pl.read_parquet(log / "test" / "arrivals.parquet").filter(
        pl.col("time").dt.date() == midnight.date()
    )
    served.post("/episodes", {"id": "day", "start": str(midnight)})
    booked, cancelled, due = {}, set(), []

    def cancel_until(time):
        for moment, id in sorted(one for one in due if one[0] <= time):
            assert served.post("/episodes/day/cancel", {"id": id, "time": str(moment)}).is_success
            due.remove((moment, id))
            cancelled.add(id)

    for id, trip in enumerate(trips.select("time", "origin", "destination", "value", "duration").to_dicts()):
        cancel_until(trip["time"])
        decision = served.post("/episodes/day/decide", trip | {"id": id, "time": str(trip["time"])}).json()
        if decision["resource"] is not None:
            booked[id] = decision["value"]
            if len(booked) % 3 == 0:
                due.append((trip["time"] + timedelta(seconds=dice.randint(10, 300)), id))
    cancel_until(datetime.max)
    earned = pytest.approx(sum(value for id, value in booked.items() if id not in cancelled))
    assert len(cancelled) == len(booked) // 3 > 200

    assert served.post("/episodes/day/close").json()["value"] == earned
    flags = shlex.split(run("served", "tables", "-C", tmp_path).splitlines()[-1])[3:]
    run("compare", tmp_path / "tables", *flags, "--policy", "chosen", "--results", tmp_path / "results.csv")
    assert pl.read_csv(tmp_path / "results.csv")["value"].item() == earned
    baseline = ("--baseline", log / "test", "--since", "2025-11-28")
    (day,) = json.loads(run("monitor", "-C", tmp_path, *baseline, "--json"))["days"]
    assert (day["value"], day["ratio"] < 1) == (earned, True)
    print(
        f"{len(cancelled)} of {len(booked)} rides cancelled: {day['value']:.2f} of {sum(booked.values()):.2f}"
    )
