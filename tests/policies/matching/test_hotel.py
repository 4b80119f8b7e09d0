"""Runs the shell blocks of docs/hotel.md."""

import json

import pytest

from tests.support.pages import run_page

# The one change: the run is small, and skips Prefect's server.
SMALL_RUN = (
    "--no-prefect -S tune.population=2 -S tune.generations=1 -S tune.steps=500 -S workers.count=1 "
    "-S 'rivals.rules=[greedy, programmes]' -S evaluate.stress_episodes=2"
)


@pytest.mark.operational
def test_a_log_of_bookings_becomes_a_served_policy(tmp_path):
    printed = run_page("hotel.md", tmp_path, {"run -C hotel": f"run -C hotel {SMALL_RUN}"})
    assert "matching with bundles" in printed and "run past a Sunday night" in printed
    [details] = json.loads((tmp_path / "hotel/reports/metrics.json").read_text())["details"]
    earned = {score["name"]: score["value"]["mean"] for score in details["scores"]}
    assert earned[details["selected"]] > 1.05 * earned["greedy"]
