"""Turn the copy of your data into what trials read, by `data.prepare` if it is set. Writes prepared/."""

from typing import Any

from matchwright.own_trainer import prepare_data
from matchwright.workflow import Run, run_stage


def main(run: Run[Any]) -> None:
    prepare_data(run)


if __name__ == "__main__":
    run_stage("prepare", main)
