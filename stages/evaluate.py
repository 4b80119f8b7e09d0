"""Backtest every policy on the test split, and pass a verdict on the selected one.

Reads data/train, data/test and models/. Writes reports/.
"""

from matchwright.project import (
    Run,
    run_backtest,
    run_stage,
    store_reports,
    stored_candidates,
    stored_selection,
)


def main(run: Run) -> None:
    candidates = stored_candidates(run)
    selection = stored_selection(run)

    # Paired tests, the audit, the stress tests and the price of safety.
    study = run_backtest(run, candidates, selection)

    store_reports(run, study)


if __name__ == "__main__":
    run_stage("evaluate", main)
