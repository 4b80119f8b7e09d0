"""The pipeline, from your data to a registered model. Each stage is `main` in stages/NAME.py."""

from prefect import flow

from flows.steps import publish, stage
from flows.tuning import tune
from matchwright.workflow import open_run


@flow(name="matchwright")
def pipeline(root: str = ".") -> None:
    """Bring the project in `root` up to date. A stage skips itself if DVC finds it fresh."""
    with open_run(root) as run:
        data = stage(run, "prepare")  # fill prepared/, which trials read as trial.data
        model = stage(run, "tune", tune, wait_for=[data])  # population based training: flows/tuning.py
        report = stage(run, "evaluate", wait_for=[model])  # test the winner, and report on the tuning
        yours = [stage(run, name) for name in run.pending()]  # whatever else dvc.yaml holds
        publish(run, wait_for=[report, *yours])  # register it, and set it against the champion
