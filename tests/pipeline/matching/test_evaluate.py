"""Logs of returning resources and of trips, through every stage."""

import json

import numpy as np
import polars as pl
import pytest

from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.policies.store import read_policy
from tests.support.projects import STAGES, run_stages, tiny_run

DAYS, A_DAY = 14, 30
NAMES = ["<script>", "=1+1", "c"]
QUICK = ("data.tables.path=log.csv", "data.tables.cut=day", "data.split.blocks=2", "tune.generations=1")
CASES = {
    "returning": (["resource"], ("problem.returning=true", "rivals.rules=[greedy, threshold]")),
    "dispatch": (
        ["origin", "destination"],
        ("problem.kind=dispatch", "problem.max_wait=7200", "data.tables.fleet=2", "rivals.rules=[greedy]"),
    ),
}


def write_log(file, name_columns):
    random, rows = np.random.default_rng(0), DAYS * A_DAY
    seconds = np.repeat(86_400 * np.arange(DAYS), A_DAY) + random.integers(6 * 3600, 12 * 3600, rows)
    columns = {
        "arrival": np.arange(rows),
        "time": np.datetime_as_string(np.datetime64("2025-11-03T00:00:00") + np.sort(seconds)),
        "value": random.integers(1, 20, rows),
        "duration": random.integers(1800, 7200, rows),
    }
    pl.DataFrame(columns | {column: random.choice(NAMES, rows) for column in name_columns}).write_csv(file)


@pytest.mark.operational
@pytest.mark.parametrize("case", CASES)
def test_two_weeks_are_walked_through_to_a_verdict_and_a_report(tmp_path, case):
    name_columns, settings = CASES[case]
    write_log(tmp_path / "log.csv", name_columns)
    run = run_stages(tiny_run(tmp_path, *QUICK, *settings, "evaluate.stress_episodes=2"), *STAGES)

    summary = Summary.read(tmp_path / "reports/metrics.json")
    assert (summary.episodes, summary.walk.refitted_on) == (9, DAYS)
    verdict = str(reach_verdict(summary))
    assert "Too few" not in verdict and "No policy was told" in verdict
    network = summary.score("network")
    assert 0 < network.served < 1 and 0 < network.ratio.mean <= 1
    assert (network.wait is not None) == ("were estimated" in summary.told) == (case == "dispatch")
    assert read_policy(tmp_path / "models/policy").problem == run.problem
    assert json.loads((tmp_path / "models/policy/selection.json").read_text())["forecast"] == "learned"
    page = (tmp_path / "reports/report.html").read_text()
    assert "Plot: Resources busy" in page and "2025-11-16" in page and "<script" not in page
