"""Random numbers as a hash of their place, so that no draw depends on the batch or on an earlier draw."""

import hashlib

import numpy as np

from matchwright.compiled import inlined

# What a draw is for. A position or a step is the second coordinate.
PER_EPISODE, PER_RESOURCE, PER_STEP, PER_TIE, PER_SWITCH, PER_THINNING = range(6)


def episode_seed(seed: int, episode_id: str) -> int:
    digest = hashlib.blake2b(f"{seed}:{episode_id}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@inlined
def uniform(seed: int, purpose: int, index: int) -> float:
    """A number strictly between 0 and 1, by the SplitMix64 mixing function (Steele, Lea and Flood, 2014)."""
    bits = np.uint64(seed) + np.uint64(index * 8 + purpose + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52
