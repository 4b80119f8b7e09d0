"""What promotion may know of the exported policy, read from a project's stored outputs."""

from pathlib import Path

import numpy as np

from matchwright.data.arrays import Episodes, Floats
from matchwright.data.store import load_episodes
from matchwright.evaluation.selection import read_record, values_of
from matchwright.layout import SPLITS, Layout
from matchwright.policies.store import read_policy


def held_out(root: Path, seed: int) -> tuple[Episodes, Floats]:
    """The test episodes, and what was earned in each by a policy that had not seen it.

    After a walk forward that is the policy chosen for its block, since the export has seen them all.
    """
    layout = Layout(root)
    test = load_episodes(layout.split("test") / "episodes")
    blocks = read_record(layout.policy).get("blocks")
    if not blocks:
        return test, values_of(read_policy(layout.policy), test, seed)
    values = {name: value for block in blocks for name, value in block["values"].items()}
    return test, np.array([values[name] for name in test.episode_ids])


def learned_from(root: Path) -> list[Episodes]:
    """The splits that the exported policy was fitted or selected on."""
    layout = Layout(root)
    names = SPLITS if read_record(layout.policy).get("blocks") else ("train", "validation")
    return [load_episodes(layout.split(name) / "episodes") for name in names]
