"""Travel times estimated from the published green-cab file, against the trips of the week that follows."""

import numpy as np

from benchmarks.support import OUTSIDE
from tests.data.test_travel import estimates_for_unseen_pairs


def main() -> None:
    ratio = estimates_for_unseen_pairs(OUTSIDE)
    print(
        f"On {len(ratio)} later trips between unseen pairs of zones, the median estimate is "
        f"{np.median(ratio):.2f} times the real travel time, "
        f"and {np.mean(ratio < 1 / 3):.1%} are under a third."
    )


if __name__ == "__main__":
    main()
