import shutil

import httpx
import pytest

from matchwright.pipeline.dvc_adapter import copy_out
from matchwright.pipeline.operations.prune import _ask, prune
from matchwright.pipeline.params import set_params
from matchwright.pipeline.registry import open_registry
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.store import Store, database_uri


def test_pruning_spares_the_version_that_a_rollback_needs_and_then_frees_it(project, tmp_path):
    first, second = project.runs()[0]

    def is_cached(run):
        return copy_out(project.root, run.data.tags["dvc.output.models/policy"], tmp_path / "out")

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
    for run in (first, second):  # the first commit names the first log
        assert copy_out(project.root, run.data.tags["dvc.input.snapshot"], tmp_path / run.info.run_id)
    assert run_project(project.root) == []


def test_pruning_spares_the_data_of_runs_that_it_cannot_see(project, tmp_path, monkeypatch, empty_store):
    first_policy = project.runs()[0][0].data.tags["dvc.output.models/policy"]
    with monkeypatch.context() as other_shell:
        other_shell.setenv("MLFLOW_TRACKING_URI", empty_store)
        assert "receipts-local.json" in prune(project.root, 1)[1]
    set_params(project.root, ["tracking.name=renamed"])
    prune(project.root, 1)
    assert copy_out(project.root, first_policy, tmp_path / "out")


def test_pruning_waits_for_a_busy_prefect():
    statuses = iter([503, 503, 204, 500])
    server = httpx.MockTransport(lambda _: httpx.Response(next(statuses)))
    with httpx.Client(transport=server, base_url="http://127.0.0.1") as api:
        assert _ask(api, "DELETE", "/flow_runs/1").status_code == 204
        with pytest.raises(ConnectionError, match="500"):
            _ask(api, "DELETE", "/flow_runs/2")


def test_a_shared_registry_is_never_pruned(project, tmp_path, monkeypatch):
    with open_registry(project.root) as registry:
        registry.client.delete_model_version_tag("shop", "2", "replaced")
    shared = shutil.copyfile(Store(project.root).database, tmp_path / "team.db")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", database_uri(shared))
    assert prune(project.root, 1)[0] == f"MLflow: nothing, since others may share {database_uri(shared)}"
    with open_registry(project.root) as registry:
        assert list(registry.versions()) == [1, 2]
    assert len(project.runs()[0]) == 2


def test_the_users_own_runs_and_bin_survive_in_the_projects_store(project):
    with open_registry(project.root) as registry:
        client = registry.client
        client.delete_model_version_tag("shop", "2", "replaced")
        experiment = client.get_experiment_by_name("shop").experiment_id
        by_hand, binned = (client.create_run(experiment, start_time=1).info.run_id for _ in range(2))
        client.delete_run(binned)
        neighbours = client.create_run(
            experiment, 1, {"matchwright.record": "of another project"}
        ).info.run_id
        client.log_param(neighbours, "tracking.name", "depot")
        client.delete_experiment(notes := client.create_experiment("notes"))
        assert prune(project.root, 1)[0] == "MLflow: 1 runs with their trials, and 1 model versions"
        stages = [client.get_run(one).info.lifecycle_stage for one in (by_hand, neighbours, binned)]
        assert (stages, client.get_experiment(notes).name) == (["active", "active", "deleted"], "notes")
