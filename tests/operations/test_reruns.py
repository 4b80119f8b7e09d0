import json
from dataclasses import replace

import httpx
import pytest

from matchwright import InputError
from matchwright.backtest.statistics import Estimate
from matchwright.backtest.summary import Summary
from matchwright.cli import main
from matchwright.files import write_bytes
from matchwright.project.sweep_rows import summarise
from matchwright.workflow.operations.dvc_cache import copy_out
from matchwright.workflow.operations.prune import _ask, prune
from matchwright.workflow.operations.registry import champion_folder, open_registry
from matchwright.workflow.operations.reproduce import reproduce
from matchwright.workflow.operations.sweep import parse_axes, sweep
from matchwright.workflow.params_file import set_params
from matchwright.workflow.runner import run_project
from matchwright.workflow.tracking.provenance import locked_hashes, own_modules, project_files
from tests.support.scratch import hashes

WORKING_FILES = ("params.yaml", "dvc.lock", "snapshot", "log", "data", "models", "reports", "history")


def test_a_run_is_reproduced_after_its_log_was_overwritten(project, tmp_path):
    first = project.runs()[0][0]
    before = hashes(project.root, *WORKING_FILES, ".dvc/cache")
    (project.root / "stages" / "select.py").write_text("raise SystemExit('edited since')")
    result = reproduce(project.root, first.info.run_id, tmp_path / "again")
    assert result.identical, str(result)
    assert result.changes == []
    assert result.outputs["models/tuned"][1] == first.data.tags["dvc.output.models/tuned"]
    assert json.loads((tmp_path / "again/reports/metrics.json").read_text())["selected"] == "greedy"
    assert hashes(project.root, *WORKING_FILES, ".dvc/cache") == before
    assert "NOT identical" in str(replace(result, outputs=result.outputs | {"reports": ("a", "b")}))


@pytest.mark.parametrize("run_id", ["0" * 32, "latest' or 1"])
def test_an_unknown_run_is_refused(original, run_id):
    with pytest.raises(InputError, match="has no run"):
        reproduce(original.root, run_id)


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


def test_seeds_are_pooled_with_students_interval(original):
    summary = Summary.read(original.root / "reports/metrics.json")

    def with_ratio(ratio):
        return replace(summary, scores=[replace(one, ratio=Estimate(ratio, 0, 1)) for one in summary.scores])

    row = summarise({}, [with_ratio(ratio) for ratio in (0.7, 0.8, 0.9)])
    assert (row.seeds, row.network.mean) == (3, pytest.approx(0.8))
    assert row.network.high == pytest.approx(0.8 + 4.302653 * 0.1 / 3**0.5)


def test_a_sweep_is_checked_whole_before_it_starts(project):
    assert parse_axes(["a.b=[1,2],[3]", "c=1e-3,no"]) == {"a.b": [[1, 2], [3]], "c": [0.001, "no"]}
    for bad in (["seed"], ["seed=1,1"], ["seed=1", "seed=2"], ["seed=[1"]):
        with pytest.raises(InputError, match="sweep"):
            parse_axes(bad)
    with pytest.raises(InputError, match=r"guard\.rho"):
        sweep(project.root, {"guard.rho": [0, 7]})
    assert not (project.root / ".work" / "sweep").exists()


def test_pruning_spares_the_version_that_a_rollback_needs_and_then_frees_it(project, tmp_path):
    first, second = project.runs()[0]

    def is_cached(run):
        return copy_out(project.root, run.data.tags["dvc.input.snapshot"], tmp_path / "out")

    prune(project.root, 1)
    assert len(project.runs()[0]) == 2
    with open_registry(project.root) as registry:
        registry.client.delete_model_version_tag("shop", "2", "replaced")
    assert prune(project.root, 1, dry_run=True)[0].startswith("MLflow: 1 runs")
    assert len(project.runs()[0]) == 2
    assert is_cached(first)

    prune(project.root, 1)
    parents, trials = project.runs()
    assert [run.info.run_id for run in parents] == [second.info.run_id]
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {second.info.run_id}
    assert not list((project.root / "mlflow").rglob(first.info.run_id))
    with open_registry(project.root) as registry:
        assert list(registry.versions()) == [2]
    tmp_path /= "after"
    assert not is_cached(first)
    assert is_cached(second)
    assert run_project(project.root, prefect=False) == []


def test_pruning_spares_the_data_of_runs_that_it_cannot_see(project, tmp_path, monkeypatch, empty_store):
    first_log = project.runs()[0][0].data.tags["dvc.input.snapshot"]
    with monkeypatch.context() as other_shell:
        other_shell.setenv("MLFLOW_TRACKING_URI", empty_store)
        assert "receipts-local.json" in prune(project.root, 1)[1]
    set_params(project.root, ["tracking.name=renamed"])
    prune(project.root, 1)
    assert copy_out(project.root, first_log, tmp_path / "out")


def test_pruning_waits_for_a_busy_prefect():
    statuses = iter([503, 503, 204, 500])
    server = httpx.MockTransport(lambda _: httpx.Response(next(statuses)))
    with httpx.Client(transport=server, base_url="http://127.0.0.1") as api:
        assert _ask(api, "DELETE", "/flow_runs/1").status_code == 204
        with pytest.raises(ConnectionError, match="500"):
            _ask(api, "DELETE", "/flow_runs/2")


def test_a_copy_gets_the_modules_of_a_plug_in_and_the_scripts_of_a_stage(tmp_path):
    files = {
        "params.yaml": "rivals: {rules: ['mine:choose']}",
        "dvc.yaml": "stages: {export: {cmd: sh, deps: [scripts/export.sh, secrets.env, ../outside.py]}}",
        "mine.py": "from helpers.sums import total",
        "helpers/sums.py": "",
        "scripts/export.sh": "",
    }
    root = tmp_path / "project"
    for name, text in (files | {"secrets.env": "", "other/unused.py": "", "../outside.py": ""}).items():
        write_bytes(root / name, text.encode())
    assert project_files(root) == sorted(root / name for name in files)
    assert own_modules(root) == [root / "helpers", root / "mine.py"]


def test_only_hashes_of_present_stages_and_of_files_are_recorded(tmp_path):
    (tmp_path / "dvc.yaml").write_text("stages: {fetch: {}}")
    (tmp_path / "dvc.lock").write_text(
        "stages:\n  gone: {deps: [{path: old, md5: a}]}\n"
        "  fetch@1: {deps: [{path: new, md5: b}, {path: 'https://example.com/log', checksum: c}]}\n"
    )
    assert locked_hashes(tmp_path, "deps") == {"new": "b"}
