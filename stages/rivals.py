"""Fit the classical rules that the network has to beat.

Reads data/train. Writes models/rivals.
"""

from matchwright.project import Run, fit_rules, run_stage, store_rivals, stored_episodes


def main(run: Run) -> None:
    train = stored_episodes(run, "train")
    rules = fit_rules(run, train)
    store_rivals(run, rules)


if __name__ == "__main__":
    run_stage("rivals", main)
