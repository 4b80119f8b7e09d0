"""The pipeline, from raw input to a published policy. Each stage is `main` in stages/NAME.py."""

from prefect import flow

from flows.steps import publish, stage
from flows.tuning import tune
from matchwright.workflow import open_run


@flow(name="matchwright")
def pipeline(root: str = ".") -> None:
    """Bring the project in `root` up to date. A stage skips itself if DVC finds it fresh."""
    with open_run(root) as run:
        episodes = stage(run, "generate")  # draw or read episodes, split them, solve their optima
        rules = stage(run, "rivals", wait_for=[episodes])  # fit the classical rules
        network = stage(run, "tune", tune, wait_for=[episodes])  # population based training: flows/tuning.py
        policy = stage(run, "select", wait_for=[rules, network])  # choose one, guard it, export it
        report = stage(run, "evaluate", wait_for=[policy])  # backtest it on the test split
        yours = [stage(run, name) for name in run.pending()]  # whatever else dvc.yaml holds
        publish(run, wait_for=[report, *yours])  # register it, and set it against the champion
