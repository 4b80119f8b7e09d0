"""Runs the shell blocks of docs/tutorial.md, in one shell."""

import json
import re

import pytest

from tests.support.pages import run_page

# The one change: the run is small and skips Prefect's server, both of which other tests cover.
SMALL_RUN = (
    "--no-prefect -S tune.population=2 -S tune.generations=1 -S tune.steps=512 -S workers.count=1 "
    "-S 'rivals.rules=[greedy, threshold]' -S evaluate.stress_episodes=0 -S 'evaluate.safety_rhos=[]'"
)


@pytest.mark.operational
def test_the_tutorial(tmp_path):
    printed = run_page("tutorial.md", tmp_path, {"run -C repairs": f"run -C repairs {SMALL_RUN}"})
    assert re.search(r"episodes +90, ", printed)
    assert re.search(r'"status":"ok".*"version":1', printed)
    decisions = [json.loads(reply) for reply in re.findall(r'^\{"resource":.*', printed, re.MULTILINE)]
    assert [(one["resource"], one["step"]) for one in decisions] == [("Ana", 0), ("Ana", 0), ("Bo", 1)]
    arrivals = [row.split(",") for row in (tmp_path / "repairs/april/arrivals.csv").read_text().split()]
    assert [(row[1], row[-1]) for row in arrivals[1:]] == [("9001", "Ana"), ("9002", "Bo")]
