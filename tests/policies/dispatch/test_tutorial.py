"""Runs the shell blocks of docs/dispatch.md."""

import json
import re

import pytest

from tests.support.pages import run_page

# The one change: the run is small, exports the network and skips Prefect's server.
SMALL_RUN = (
    "--no-prefect -S tune.population=2 -S tune.generations=1 -S tune.steps=300 -S workers.count=1 "
    "-S 'rivals.rules=[nearest, planned]' -S select.policy=network -S evaluate.stress_episodes=0 "
    "-S data.split.walk=false"
)


@pytest.mark.operational
def test_a_trip_file_becomes_served_dispatch(tmp_path):
    printed = run_page("dispatch.md", tmp_path, {"run -C taxis": f"run -C taxis {SMALL_RUN}"})
    without_fare = (tmp_path / "trips.csv").read_text().count(",0\n")
    assert re.search(rf"\b{without_fare} rows", printed) and "Travel times are estimated" in printed
    assert re.search(r'"status":"ok","policy":"price"', printed)
    decisions = [json.loads(reply) for reply in re.findall(r'^\{"resource":.*\}$', printed, re.MULTILINE)]
    assert [(one["resource"], one["value"], one["wait"]) for one in decisions] == [("cab 2", 13.5, 0)]
    assert re.search(
        r'"moves":\[.*"resource":"cab 2","destination":"(Centre|Station|Harbour|Campus)"', printed
    )
    served = (tmp_path / "taxis/march/arrivals.csv").read_text().splitlines()
    assert [row.split(",")[1] for row in served[1:]] == ["r1"]
