import json
from dataclasses import replace

import pytest

from matchwright import InputError
from matchwright.cli import main
from matchwright.evaluation.statistics import Estimate
from matchwright.evaluation.summary import Summary
from matchwright.pipeline.matching.task import TASK
from matchwright.pipeline.operations.reruns import parse_axes, sweep
from matchwright.pipeline.registry import champion_folder
from tests.support.published import WORKING_FILES
from tests.support.scratch import hashes


def test_a_sweep_runs_in_a_copy_and_leaves_the_project_alone(project, capsys):
    before = hashes(project.root, *WORKING_FILES)
    with pytest.raises(SystemExit):
        main(["sweep", "-C", str(project.root), "select.policy=greedy", "--json"])
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert (row["params"], row["selected"]) == ({"select.policy": "greedy"}, ["greedy"])
    # Greedy takes two values of about 1.06, where the optimum takes two of about 10.06.
    assert row["ratio"]["mean"] == pytest.approx(0.105, abs=0.005)
    assert hashes(project.root, *WORKING_FILES) == before
    assert (len(project.runs()[0]), champion_folder(project.root)[0]) == (2, 2)
    (run,) = project.runs("shop sweeps")[0]
    assert run.info.run_name == "select.policy=greedy"
    assert "seconds/tune" not in run.data.metrics


def test_a_sweep_is_checked_whole_before_it_starts(project):
    assert parse_axes(["a.b=[1,2],[3]", "c=1e-3,no"]) == {"a.b": [[1, 2], [3]], "c": [0.001, "no"]}
    for bad in (["seed"], ["seed=1,1"], ["seed=1", "seed=2"], ["seed=[1"]):
        with pytest.raises(InputError, match="sweep"):
            parse_axes(bad)
    with pytest.raises(InputError, match=r"guard\.rho"):
        sweep(project.root, {"guard.rho": [0, 7]})
    assert not (project.root / ".work" / "sweep").exists()


def test_seeds_are_pooled_with_students_interval(original):
    summary = Summary.read(original.root / "reports/metrics.json")

    def with_ratio(ratio):
        return replace(summary, scores=[replace(one, ratio=Estimate(ratio, 0, 1)) for one in summary.scores])

    row = TASK.sweep_row({}, [with_ratio(ratio) for ratio in (0.7, 0.8, 0.9)]).figures
    assert (row["seeds"], row["network"]["mean"]) == (3, pytest.approx(0.8))
    assert row["network"]["high"] == pytest.approx(0.8 + 4.302653 * 0.1 / 3**0.5)
