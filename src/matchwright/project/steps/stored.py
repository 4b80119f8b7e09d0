"""Reads what the generate stage stored."""

from matchwright.episodes.arrays import Episodes
from matchwright.episodes.store import load_episodes
from matchwright.simulator.optimum import Optima, load_optima
from matchwright.workflow.run import Run


def stored_episodes(run: Run, split: str) -> Episodes:
    return load_episodes(run._layout.split(split) / "episodes")


def stored_optima(run: Run, split: str) -> Optima:
    return load_optima(run._layout.split(split) / "optima")
