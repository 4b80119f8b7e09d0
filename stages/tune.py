"""Train a population, a generation at a time, and write the best to models/tuned.

This is what `dvc repro` runs. The flow takes the same steps as tasks, in flows/tuning.py.
"""

from typing import Any

from matchwright.workflow import Run, Tuning, run_stage


def main(run: Run[Any]) -> None:
    with Tuning(run) as tuning:
        tuning.run()


if __name__ == "__main__":
    run_stage("tune", main)
