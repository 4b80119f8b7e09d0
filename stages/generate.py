"""Generate or import episodes, split them and solve their optima.

Reads snapshot/. Writes data/train, data/validation and data/test.
"""

from matchwright.project import Run, make_splits, run_stage, solve_hindsight, store_splits


def main(run: Run) -> None:
    # Your log in order of time, or else a generator's episodes.
    splits = make_splits(run)

    # The most that could have been earned, which every ratio is measured against.
    optima = {
        "validation": solve_hindsight(run, splits.validation),
        "test": solve_hindsight(run, splits.test),
    }

    store_splits(run, splits, optima)


if __name__ == "__main__":
    run_stage("generate", main)
