"""What happens in MLflow while a trial runs."""

import time

import mlflow
import pytest
from mlflow import MlflowClient

from matchwright.pipeline.fingerprints import read_files
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking import listener, trials
from matchwright.pipeline.tracking.store import Store
from matchwright.project.tracking import MlflowListener
from matchwright.tuning import TuneSettings, tune
from tests.support.published import command

SETTINGS = TuneSettings(
    population=2, generations=1, steps=4, objective="merit", space={"x": {"low": 0.0, "high": 1.0}}
)


@pytest.fixture(autouse=True)
def prompt_and_apart(monkeypatch, tmp_path):
    monkeypatch.setattr(trials, "SECONDS_BEFORE_LIVE", 0)
    monkeypatch.setattr(listener, "SECONDS_BETWEEN_SENDS", 0.02)
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    for name in ("MLFLOW_EXPERIMENT_ID", "MLFLOW_TRACKING_URI"):
        monkeypatch.setenv(name, "")  # so that what MLflow sets is taken back
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


def runs_in(uri):
    client = MlflowClient(uri)
    return client.search_runs([one.experiment_id for one in client.search_experiments()])


def by_trial(uri):
    return {run.data.tags["trial"]: run for run in runs_in(uri) if "trial" in run.data.tags}


def wait_for_loss(uri, name, loss):
    deadline = time.monotonic() + 60
    while not (run := by_trial(uri).get(name)) or run.data.metrics.get("train/loss") != loss:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return run


def tuned(trainer, uri, **more):
    def whole(trial):
        trainer(trial)
        trial.report_evaluation(trial.stop, {"merit": trial.config["x"]}, b"weights")

    result = tune(whole, SETTINGS, {"x": 0.5}, listeners=[MlflowListener(tracking_uri=uri)], **more)
    assert [trial.traceback for trial in result.journal.trials] == [None, None]
    return by_trial(uri)


def test_curves_grow_while_a_trial_runs_and_an_interrupted_one_keeps_its_run(empty_store, tmp_path):
    interruptions = [KeyboardInterrupt]

    def trainer(trial):
        for step in range(1, 5):
            trial.report_progress(step, {"loss": 1 / step})
            if step < 3 and interruptions:
                assert wait_for_loss(empty_store, trial.name, 1 / step).info.status == "RUNNING"
            if step == 2 and trial.name == "g00-m01" and interruptions:
                raise interruptions.pop()

    with pytest.raises(KeyboardInterrupt):
        tuned(trainer, empty_store, folder=tmp_path / "live")
    assert sorted(run.info.status for run in runs_in(empty_store)) == ["FINISHED", "KILLED", "KILLED"]
    for run in tuned(trainer, empty_store, folder=tmp_path / "live").values():
        points = MlflowClient(empty_store).get_metric_history(run.info.run_id, "train/loss")
        assert sorted((one.step, one.value) for one in points) == [(step, 1 / step) for step in range(1, 5)]
        assert run.data.tags["ending"] == "completed"
    assert [run.info.status for run in runs_in(empty_store)] == ["FINISHED"] * 3


def plainly(seed):
    mlflow.log_metric("own", seed)


def in_runs_of_its_own(seed):
    mlflow.set_experiment("mine")
    with mlflow.start_run(run_name="first"):
        mlflow.log_text("notes", "notes.txt")
    with mlflow.start_run():
        mlflow.log_metric("own", seed)


@pytest.mark.parametrize("calls", [plainly, in_runs_of_its_own])
def test_a_trainers_own_calls_land_in_its_trials_run(empty_store, calls):
    for name, run in tuned(lambda trial: calls(trial.seed), empty_store).items():
        assert (run.info.run_name, run.data.metrics["own"]) == (name, int(run.data.params["trial.seed"]))
    assert (len(runs_in(empty_store)), mlflow.active_run()) == (3, None)


def test_a_run_that_the_caller_has_open_stays_open_and_gets_nothing(empty_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", empty_store)
    with mlflow.start_run() as around:
        runs = tuned(lambda trial: plainly(1), empty_store)
        assert mlflow.active_run().info.run_id == around.info.run_id
    assert [run.data.metrics["own"] for run in runs.values()] == [1, 1]
    assert mlflow.get_run(around.info.run_id).data.metrics == {}


def test_defaults_are_params_and_a_trainers_own_params_do_not_clash(empty_store):
    def trainer(trial):
        config = trial.override({"x": 9, "epochs": 3, "net": {"bias": True, "width": 8}})
        trial.report_progress(1, {"loss": 1})
        wait_for_loss(empty_store, trial.name, 1)
        mlflow.log_params({"x": config["x"], "net.bias": True, "epochs": 1})

    params = tuned(trainer, empty_store)["g00-m00"].data.params
    assert {key: value for key, value in params.items() if not key.startswith("trial.")} == {
        "x": "0.5",
        "net.bias": "True",
        "net.width": "8",
        "epochs": "1",
        "config.epochs": "3",
    }


TRAINER = """
import time
import mlflow

mlflow.set_experiment("project")

def train(trial):
    from sklearn.linear_model import Ridge

    mlflow.sklearn.autolog(log_models=False, log_datasets=False)
    Ridge(alpha=trial.config["x"]).fit([[0], [1]], [0, 1])
    with mlflow.start_run() as run:
        trial.report_progress(trial.start + 1, {"loss": 1})
        for _ in range(600):
            if "train/loss" in mlflow.get_run(run.info.run_id).data.metrics:
                mlflow.set_tag("saw_its_curve", "yes")
                break
            time.sleep(0.1)
    trial.report_evaluation(trial.stop, {"merit": trial.config["x"]}, b"weights")
"""


@pytest.mark.operational
def test_a_projects_worker_autologs_to_its_trial_and_sees_its_curve(tmp_path):
    root, report = tmp_path / "project", TRAINER.splitlines()[-1].replace('trial.config["x"]', "1")
    (tmp_path / "fit.py").write_text(f"def train(trial):\n{report}\n")
    settings = [
        "objective=merit",
        "population=2",
        "generations=1",
        "steps=4",
        "space.x={low: 0.1, high: 0.9}",
    ]
    flags = [word for one in settings for word in ("-S", f"tune.{one}")]
    assert command("init", root, "--trainer", "fit.py:train", *flags) == 0
    (root / "fit.py").write_text(TRAINER)
    run_project(root, assignments=["workers.count=1", "tracking.publish=false"])
    runs = runs_in(Store(root).uri)
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    assert all(run.info.artifact_uri.startswith(Store(root).artifacts.as_uri()) for run in runs)
    assert not (root / "mlflow.db").exists() and not read_files(root)
    for run in by_trial(Store(root).uri).values():
        assert (run.data.params["alpha"], run.data.tags["saw_its_curve"]) == (run.data.params["x"], "yes")
