"""The optima of some episodes, in memory and on disk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import Episodes, Flags, Floats, Indices, spans
from matchwright.data.store import read_arrays, write_arrays

VERSION = 1
_CLOSE = 1e-9


@dataclass(frozen=True, eq=False)
class Optima:
    """The hindsight results of E episodes with A arrivals in all."""

    value: Floats  # [E] the optimum where exact, else an upper bound on it
    exact: Flags  # [E]
    choice: Indices  # [A] always legal; earns `value` where exact

    def take(self, episodes: Episodes, which: ArrayLike) -> Optima:
        """The optima of `episodes.take(which)`, where these are the optima of `episodes`."""
        indices = np.asarray(which, dtype=np.int64)
        arrivals, _ = spans(episodes.arrival_start, indices)
        return Optima(self.value[indices], self.exact[indices], self.choice[arrivals])

    @staticmethod
    def of_bound(bound: float, earned: float, choice: Indices) -> Optima:
        """One episode's `bound`, which is its optimum if a legal `choice` has `earned` as much."""
        is_exact = earned >= bound * (1 - _CLOSE)
        return Optima(np.array([earned if is_exact else bound]), np.array([is_exact]), choice)

    @staticmethod
    def join(parts: Sequence[Optima]) -> Optima:
        """The optima of the parts' episodes, one part after another."""
        return Optima(
            np.concatenate([np.zeros(0), *(part.value for part in parts)]),
            np.concatenate([np.zeros(0, bool), *(part.exact for part in parts)]),
            np.concatenate([np.zeros(0, np.int32), *(part.choice for part in parts)]),
        )


def gap_scale(optimum: Floats, has_penalties: bool = False) -> float:
    """0 where ratios mean something. Where penalties leave an optimum at or below 0, the optima's size."""
    lowest = optimum.min(initial=1.0)
    return (float(np.abs(optimum).mean()) or 1.0) if lowest < 0 or (has_penalties and lowest == 0) else 0.0


def ratios(value: Floats, optimum: Floats, has_penalties: bool = False) -> Floats:
    """Value over optimum, for each episode. Where nothing could be earned, nothing was missed: 1.

    If the optima have a `gap_scale`, it is 1 less the gap to the optimum over that, which ranks as values do.
    """
    if scale := gap_scale(optimum, has_penalties):
        return 1 - (optimum - value) / scale
    return np.divide(value, optimum, out=np.ones(len(value)), where=optimum > 0)


def save_optima(optima: Optima, folder: Path) -> None:
    """Write `optima` atomically, to a `folder` that is new or holds optima."""
    write_arrays(folder, "optima", VERSION, vars(optima))


def load_optima(folder: Path) -> Optima:
    """What `save_optima` wrote to a `folder`."""
    return Optima(**read_arrays(folder, "optima", VERSION))
