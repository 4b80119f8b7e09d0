"""The fields of `Episodes` that every problem has: ids, offsets and the user's extra columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from matchwright.data.arrays import NONE, Extras
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.rosters import Rosters
from matchwright.readers.settings import Source
from matchwright.readers.table import Table, distinct, first_true, inverted
from matchwright.readers.timeline import Timeline


def shared_fields(arrivals: Arrivals, timeline: Timeline, rosters: Rosters, source: Source) -> dict[str, Any]:
    number, firsts = distinct(rosters.resource)
    return {
        "episode_ids": tuple(timeline.names),
        "forecast": np.diff(timeline.arrival_start),
        "resource_start": rosters.start,
        "arrival_start": timeline.arrival_start,
        "resource_ids": tuple(rosters.names.gather(rosters.resource[firsts])),
        "resource": number,
        "arrival_ids": _arrival_ids(arrivals, timeline),
        "resource_extras": _extras(source, "resources", lambda name: _resource_feature(rosters, name)),
        "arrival_extras": _extras(
            source, "arrivals", lambda name: _arrival_feature(arrivals, timeline, name)
        ),
    }


def edge_extras(edges: Table, rows: np.ndarray, source: Source) -> Extras:
    return _extras(source, "edges", lambda name: _edge_feature(edges, rows, name))


def _arrival_ids(arrivals: Arrivals, timeline: Timeline) -> np.ndarray | None:
    """None where they are 0, 1, ... in every episode, which needs no memory."""
    ids = arrivals.ids("arrival")
    if ids is None:
        return None
    arrivals.require(ids.codes == NONE, "arrival")
    codes = ids.codes[timeline.order]
    steps = np.arange(len(codes)) - np.repeat(timeline.arrival_start[:-1], np.diff(timeline.arrival_start))
    counted = ids.names.str.extract(r"^(0|[1-9][0-9]{0,9})$").str.to_integer().fill_null(NONE).to_numpy()
    if np.array_equal(counted[codes], steps):
        return None
    return np.array(ids.names.to_list(), np.dtypes.StringDType())[codes]


def _extras(source: Source, owner: str, read: Callable[[str], np.ndarray]) -> Extras:
    features = [feature for feature in source.features if feature.startswith(f"{owner}.")]
    if not features:
        return Extras()
    names = tuple(feature.partition(".")[2] for feature in features)
    return Extras(names, np.column_stack([read(feature).astype(np.float32) for feature in features]))


def _resource_feature(rosters: Rosters, feature: str) -> np.ndarray:
    values = rosters.attribute(feature)
    assert values is not None  # load_tables found the column
    rosters.refuse(np.isnan(values), feature, "lacks this feature. Fill it in for every resource.")
    return values


def _arrival_feature(arrivals: Arrivals, timeline: Timeline, feature: str) -> np.ndarray:
    holder = arrivals.holder(feature)
    if holder is None:
        raise InputError(
            f"{arrivals.tables[0].path}: the feature {feature} is not in this table, which lists the "
            "arrivals. Add it here, or name it as a feature of the edges."
        )
    table, owner = holder
    values = table.gather(feature, owner, len(arrivals), "arrival")
    arrivals.require(np.isnan(values) & (inverted(timeline.order, len(arrivals)) != NONE), feature)
    return values[timeline.order]


def _edge_feature(edges: Table, rows: np.ndarray, feature: str) -> np.ndarray:
    values = edges.numbers[feature][rows]
    edge = first_true(np.isnan(values))
    if edge is not None:
        raise InputError(
            f"{edges.place(int(rows[edge]), feature)}: the feature is empty. Fill it in for every edge."
        )
    return values
