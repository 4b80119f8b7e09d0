"""Copy, restore and enlarge the `states` of a single episode, such as a live one, and its `stream`."""

from typing import Any

import numpy as np

from matchwright.data.arrays import EARLIEST, NONE, owners
from matchwright.environments.matching.state import BUSY, COVERAGE, FREE_DISPOSAL, POOLED, States, Stream

Arrays = dict[str, np.ndarray]

_NOT_SAVED = ("episode", "first_row", "size", "seed", "group", "volume")  # `reset` or each arrival sets them
_FEW_RESOURCES = 256  # copying them all is then quicker than picking


Backup = list[tuple[str, Any, bytes]]
"""Parts of `States`, each by its array's name and an index. Records copy many times faster as bytes."""


def back_up(states: States, stream: Stream, positions: list[int] | None) -> Backup:
    """Copy what the arrival in the `stream` can change: these `positions`, or with None all resources."""
    parts: Backup = [("totals", 0, states.totals.tobytes())]
    if stream.returning:  # any resource's job may end as an arrival comes
        jobs, positions = jobs_under_way(states), None
        parts.append(("busy", np.s_[0, : len(jobs)], jobs.tobytes()))
    if positions is None or states.resources.size <= _FEW_RESOURCES:
        parts.append(("resources", 0, states.resources.tobytes()))
    else:
        if stream.variant == POOLED:
            positions = positions + [leader for leader in stream.group[positions].tolist() if leader != NONE]
        parts.append(("resources", (0, positions), states.resources.take(positions).tobytes()))
    if stream.variant == COVERAGE:
        first, stop = stream.interest_start[stream.arrival_type[0] :][:2]
        parts.append(("covered", np.s_[0, first:stop], states.covered[0, first:stop].tobytes()))
    elif stream.variant == FREE_DISPOSAL:
        kept = np.s_[0, stream.edge_resource[: stream.edge_start[1]].tolist(), : states.kept.shape[2]]
        parts.append(("kept", kept, states.kept[kept].tobytes()))
    return parts


def put_back(states: States, backup: Backup) -> None:
    """Undo an arrival."""
    for name, index, saved in backup:
        array = getattr(states, name)
        array[index] = np.frombuffer(saved, array.dtype).reshape(array[index].shape)


def within(prefix: str, arrays: Arrays) -> Arrays:
    """The `arrays` whose names begin with `prefix` and a slash, without that."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def jobs_under_way(states: States) -> np.ndarray:
    """A view of the BUSY records in the `states` of a single episode."""
    return states.busy[0, : states.totals["busy_count"][0]]


def _tables(states: States) -> Arrays:
    return {"totals": states.totals, "resources": states.resources[0], "busy": jobs_under_way(states)}


def by_field(states: States) -> Arrays:
    """Views by name, so that a saved episode does not depend on how the records are laid out."""
    most_kept = int(states.resources["kept_count"].max(initial=0))
    found = {"covered": states.covered[0], "kept": states.kept[0, :, :most_kept]}
    for table, records in _tables(states).items():
        fields = [field for field in records.dtype.names or () if field not in _NOT_SAVED]
        found |= {f"{table}/{field}": records[field] for field in fields}
    return found


def filled(fresh: States, stream: Stream, saved: Arrays) -> States:
    """`fresh` states with the fields that any release `saved`. Later resources stay as they opened."""
    fresh = fresh._replace(busy=np.zeros((1, len(saved.get("busy/step", ()))), BUSY))
    for table, records in (_tables(fresh) | {"busy": fresh.busy[0]}).items():
        for field in records.dtype.names or ():
            values = saved.get(f"{table}/{field}")
            if values is not None:
                records[field][: len(values)] = values
    fresh.totals["capacity"] += fresh.resources["capacity"][0, len(saved["resources/capacity"]) :].sum()
    covered = saved["covered"]
    if stream.variant == COVERAGE:
        # Earlier releases saved a flag for every type and topic.
        is_table = covered.ndim == 2
        fresh.covered[0] = (
            covered[owners(stream.interest_start), stream.interest_topic] if is_table else covered
        )
    return fresh._replace(kept=overlaid(fresh.kept[0], saved["kept"])[None])


def overlaid(fresh: np.ndarray, saved: np.ndarray) -> np.ndarray:
    """`saved`, padded with zeros to be no smaller than `fresh`."""
    padded = np.zeros(np.maximum(fresh.shape, saved.shape).astype(int), fresh.dtype)
    padded[tuple(slice(size) for size in saved.shape)] = saved
    return padded


def with_room(states: States, arrivals: int, returning: bool) -> States:
    """States with room for this many more `arrivals`: for their jobs if `returning`, else for kept values."""
    if returning:
        needed = len(jobs_under_way(states)) + arrivals
        if needed <= states.busy.size:
            return states
        return states._replace(busy=np.resize(states.busy, (1, 2 * needed)))
    resources = states.resources[0]
    needed = int(np.minimum(resources["kept_count"] + arrivals, resources["capacity"]).max(initial=0))
    if needed <= states.kept.shape[2]:
        return states
    room = int(min(2 * needed, resources["capacity"].max()))
    return states._replace(kept=overlaid(np.empty((1, len(resources), room)), states.kept))


def left_and_free(states: States) -> tuple[list[float], list[int]]:
    """For each resource: what is left at the last arrival's time, and when its last job ends."""
    resources, jobs = states.resources[0], jobs_under_way(states)
    is_over = jobs["until"] <= states.totals["now"][0]  # the kernel takes these back at the next arrival
    left, free = resources["left"].copy(), np.full(len(resources), EARLIEST)
    np.add.at(left, jobs["resource"][is_over], jobs["use"][is_over])
    np.maximum.at(free, jobs["resource"][~is_over], jobs["until"][~is_over])
    return left.tolist(), free.tolist()
