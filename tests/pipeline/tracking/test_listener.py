import socket
import threading
from collections import Counter

import pytest

from matchwright.project.tracking import MlflowListener
from matchwright.tuning import Listener, TuneSettings, tune

SETTINGS = TuneSettings(
    population=4,
    scouting=False,
    generations=3,
    steps=2,
    objective="merit",
    report_interval=1,
    space={"x": {"low": 0.0, "high": 1.0}},
)


def trainer(trial):
    if trial.config["x"] > 0.9:
        trial.infeasible("x is too large")
        return
    for step in range(trial.start + 1, trial.stop + 1):
        trial.report_progress(step, {"loss [%]": 1 / step})
    trial.report_evaluation(trial.stop, {"merit": trial.config["x"]}, b"weights")


class Interrupt(Listener):
    def on_trial(self, trial):
        if (trial.generation, trial.slot) == (1, 1):
            raise KeyboardInterrupt


def test_a_resumed_tuning_has_one_run_for_each_trial(tmp_path, empty_store):
    from mlflow import MlflowClient

    def run(*others):
        listener = MlflowListener("toy", tracking_uri=empty_store)
        return listener, tune(
            trainer, SETTINGS, {"x": 0.95}, folder=tmp_path / "live", listeners=[listener, *others]
        )

    with pytest.raises(KeyboardInterrupt):
        run(Interrupt())
    listener, result = run()

    client = MlflowClient(empty_store)
    parent = client.get_run(listener.run_id)
    runs = client.search_runs([parent.info.experiment_id])
    children = {run.data.tags["trial"]: run for run in runs if "trial" in run.data.tags}
    assert len(runs) == 13
    assert parent.info.status == "FINISHED"
    assert Counter(trial.ending for trial in result.journal.trials)["infeasible"] >= 1
    for trial in result.journal.trials:
        data = children[trial.name].data
        assert float(data.params["x"]) == trial.config["x"]
        assert (data.tags["ending"], data.tags["reason"]) == (trial.ending, trial.reason)
        assert (data.tags["parent_trial"], data.tags["picked"]) == (trial.parent or "", trial.picked)
        assert data.metrics["rank"] == result.journal.ranks()[trial.name]
        assert data.metrics.get("score") == trial.score
        if trial.parent:
            assert f"runs/{children[trial.parent].info.run_id}?" in data.tags["mlflow.note.content"]
        assert data.metrics.get("predicted_rank") == trial.predicted_rank
    picks = Counter(trial.picked for trial in result.journal.trials)
    assert parent.data.metrics["tuning/picked_by_model"] == picks["model"]
    assert parent.data.metrics["tuning/new_configs"] == 12 - picks["base"] - picks["kept"]
    assert parent.data.metrics["tuning/members"] == 4
    losses = client.get_metric_history(listener.run_id, "winner/train/loss :5b::pct::5d:")
    assert sorted((point.step, point.value) for point in losses) == [(step, 1 / step) for step in range(1, 7)]
    rejected = client.get_metric_history(listener.run_id, "tuning/rejected")
    assert sorted(point.step for point in rejected) == [0, 1, 2]
    assert len(client.list_artifacts(listener.run_id, "tuning")) == 3


def test_a_finished_tuning_that_is_called_again_leaves_its_run_finished(tmp_path, empty_store):
    from mlflow import MlflowClient

    listeners = [MlflowListener(tracking_uri=empty_store) for _ in range(2)]
    threads = set(threading.enumerate())  # Those of earlier tests may end, or start others, at any time.
    for listener in listeners:
        settings = SETTINGS.model_copy(update={"generations": 1})
        tune(trainer, settings, {"x": 0.5}, folder=tmp_path / "live", listeners=[listener])
    assert listeners[0].run_id == listeners[1].run_id
    assert "MLflow sender" not in {thread.name for thread in set(threading.enumerate()) - threads}
    assert MlflowClient(empty_store).get_run(listeners[1].run_id).info.status == "FINISHED"


def test_a_server_that_is_down_does_not_stop_tuning(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        listener = MlflowListener(tracking_uri=f"http://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.warns(UserWarning, match="MLflow logging failed") as warnings:
            result = tune(trainer, SETTINGS, {"x": 0.5}, listeners=[listener])
    assert (len(result.journal.trials), len(warnings), listener.run_id) == (12, 1, None)
