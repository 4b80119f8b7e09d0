"""Test the tuned model by `evaluate.function` if it is set, and report on the tuning. Writes reports/."""

from typing import Any

from matchwright.own_trainer import evaluate_model, load_model, write_report
from matchwright.workflow import Run, run_stage


def main(run: Run[Any]) -> None:
    model = load_model(run.layout.tuned)
    evaluation = evaluate_model(run, model)
    write_report(run, model, evaluation)


if __name__ == "__main__":
    run_stage("evaluate", main)
