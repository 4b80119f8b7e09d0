"""Choose among the rules and the network, guard the choice and export it.

Reads data/, models/rivals and models/tuned. Writes models/policy.
"""

from matchwright.project import (
    Run,
    choose_on_validation,
    run_stage,
    store_selection,
    stored_candidates,
    walk_forward,
    walks_forward,
)


def main(run: Run) -> None:
    candidates = stored_candidates(run)

    # On a log of few days, refit and choose before each block of the test, and then refit on everything.
    # On any other data, choose once, and leave the test unread.
    select = walk_forward if walks_forward(run) else choose_on_validation
    selection = select(run, candidates)

    store_selection(run, selection)


if __name__ == "__main__":
    run_stage("select", main)
