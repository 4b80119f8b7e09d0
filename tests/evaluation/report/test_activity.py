"""Reports where resources come back, on logs small enough to solve by hand."""

from html import escape

import polars as pl
import pytest

from matchwright.evaluation.comparison import compare
from matchwright.evaluation.report.study import Fates, measure_activity, measure_refusals

# The 9 comes while the only courier is out, from 06:00 to 12:00.
RETURNING = {
    "edges": """arrival,time,resource,value,duration
a,2025-11-03 06:00,<script>,2,21600
b,2025-11-03 09:00,<script>,9,3600
c,2025-11-03 12:00,<script>,3,3600
d,2025-11-03 12:30,=1+1,1,1800
"""
}
# The car fetches the first request in 200 s, is away for the second, and stands ready for the third.
DISPATCH = {
    "arrivals": """time,origin,destination,value,duration
2025-11-03 06:00,=1+1,<script>,5,3400
2025-11-03 06:30,=1+1,<script>,9,600
2025-11-03 08:00,<script>,=1+1,3,3600
""",
    "resources": "resource,place\n<script>,<script>\n",
    "travel": "origin,destination,duration,cost\n<script>,=1+1,200,1\n=1+1,<script>,200,1\n",
}
CASES = {
    "returning": (RETURNING, {"returning": True}),
    "dispatch": (DISPATCH, {"problem": "dispatch", "max_wait": 300}),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    found = {}
    for name, (tables, flags) in CASES.items():
        folder = tmp_path_factory.mktemp(name)
        for table, text in tables.items():
            (folder / f"{table}.csv").write_text(text)
        found[name] = compare(folder, ["greedy"], cut="day", **flags)
    return found


def busy_hours(activity):
    return 24 * activity.workloads["greedy"].busy.mean()


def test_a_courier_is_busy_until_the_job_ends(results):
    [figures] = results["returning"].to_dict()["policies"]
    assert (figures["value"], figures["served"], "wait" in figures) == (6, 0.75, False)
    activity = measure_activity(results["returning"].findings.tested, ["greedy"])
    assert activity.hours.tolist() == [6, 9, 12, 12.5]
    assert activity.workloads["greedy"].is_served.tolist() == [True, False, True, True]
    assert busy_hours(activity) == pytest.approx((6 + 1 + 0.5) / 2)


def test_a_vehicle_is_busy_from_when_it_sets_out(results):
    [figures] = results["dispatch"].to_dict()["policies"]
    assert (figures["value"], figures["served"], figures["wait"]) == (7, 2 / 3, 100)
    activity = measure_activity(results["dispatch"].findings.tested, ["greedy"])
    assert activity.workloads["greedy"].waits.tolist() == [200, 0]
    assert busy_hours(activity) == pytest.approx(2)


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("returning", ["serves 75.0% of arrivals", "Jobs overrun"]),
        (
            "dispatch",
            [
                "after a mean wait of 100 s",
                "Plot: Served and lost by place",
                "Plot: Waits",
                "Plot: Demand and losses",
                "2.8% of the driving time is <b>empty",
                "0.0% of the fleet is stranded",
            ],
        ),
    ],
)
def test_the_report_shows_the_service_and_keeps_names_as_text(results, name, phrases, tmp_path):
    results[name].write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    always = [
        "Plot: Resources busy",
        "Plot: Served and lost by the time",
        "what greedy earns",
        "No policy was told",
    ]
    assert [phrase for phrase in [*phrases, *always, escape("<script>")] if phrase not in page] == []
    assert "<script" not in page


def test_refused_and_unreachable_are_told_apart_and_a_duty_to_accept_is_priced(tmp_path):
    def no_airport(request):
        return None if request.destination == "airport" else request.offers[0].resource

    trips = pl.DataFrame(
        [
            (0, "town", "airport", 5),
            (10, "town", "town", 8),
            (20, "town", "airport", 9),
            (30, "farm", "town", 1),
        ],
        ["time", "origin", "destination", "value"],
        orient="row",
    ).with_columns(duration=600, type=pl.Series(["app", "app", "phone", "phone"]))
    result = compare(
        trips,
        no_airport,
        problem="dispatch",
        max_wait=60,
        resources=pl.DataFrame([{"resource": "cab", "place": "town"}]),
        travel=pl.DataFrame({"origin": "town", "destination": ["airport", "farm"], "duration": 900}),
    )
    found = measure_refusals(result.findings.tested, "no_airport")
    assert found.total == Fates(served=1, refused=1, unreachable=2)
    assert found.groups == {
        "origin": {"town": Fates(1, 1, 1), "farm": Fates(0, 0, 1)},
        "destination": {"airport": Fates(0, 1, 1), "town": Fates(1, 0, 1)},
        "type": {"app": Fates(1, 1, 0), "phone": Fates(0, 0, 2)},
    }
    assert found.must_accept.difference == 5 - 8
    result.write_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "its value changes by -3" in page and "Most often lost, by destination" in page
