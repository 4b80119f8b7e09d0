"""Travel times estimated from the published green-cab file, against the trips of the week that follows."""

import numpy as np

from benchmarks.support import OUTSIDE, table
from tests.data.test_travel import estimates_for_unseen_pairs


def main() -> None:
    ratio = estimates_for_unseen_pairs(OUTSIDE)
    header = ["Trips between unseen pairs", "Estimated at under a third", "Median estimate over real time"]
    print(table(header, [[len(ratio), f"{np.mean(ratio < 1 / 3):.1%}", f"{np.median(ratio):.2f}"]]))


if __name__ == "__main__":
    main()
