"""Splits of one log, put together again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.data.arrays import Episodes, Extras, offsets


def join_episodes(parts: Sequence[Episodes]) -> Episodes:
    """One part after another. They must share their ids, columns and shared tables, as splits do.

    Args:
        parts: In the order that the result has. `aligned` makes two logs fit.
    """
    first = parts[0]
    if any(part.resource_ids != first.resource_ids for part in parts):
        raise ValueError("These episodes are not splits of one log: their resource ids differ.")
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in first.columns("episode", "resource", "arrival", "edge")
    }
    for name in ("resource_start", "arrival_start", "edge_start"):
        columns[name] = offsets(np.concatenate([np.diff(getattr(part, name)) for part in parts]))
    for name in ("resource_extras", "arrival_extras", "edge_extras"):
        values = np.concatenate([getattr(part, name).values for part in parts])
        columns[name] = Extras(getattr(first, name).names, values)
    return replace(first, episode_ids=tuple(name for part in parts for name in part.episode_ids), **columns)
