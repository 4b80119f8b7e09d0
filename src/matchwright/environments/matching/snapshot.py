"""Copy, restore and enlarge the `states` of a single episode, such as a live one, and its `stream`."""

from typing import NamedTuple

import numpy as np

from matchwright.data.arrays import EARLIEST, NONE, owners
from matchwright.environments.matching.state import BUSY, COVERAGE, FREE_DISPOSAL, POOLED, States, Stream

Arrays = dict[str, np.ndarray]

_NOT_SAVED = ("episode", "first_row", "size", "seed", "group", "volume")  # `reset` or each arrival sets them
_FEW_RESOURCES = 256  # copying them all is then quicker than picking


class Backup(NamedTuple):
    """What one arrival can change. Records are held as bytes, which copy many times faster."""

    totals: bytes
    rows: list[int] | None
    resources: bytes
    covered: tuple[slice, np.ndarray] | None
    kept: tuple[list[int], np.ndarray] | None
    busy: bytes


def back_up(states: States, stream: Stream, positions: list[int] | None) -> Backup:
    """Copy what the arrival in the `stream` can change: these `positions`, or with None all resources."""
    rows, covered, kept = None, None, None
    # Any resource's job may end as an arrival comes.
    if positions is not None and states.resources.size > _FEW_RESOURCES and not stream.returning:
        leaders = stream.group[positions].tolist() if stream.variant == POOLED else []
        rows = positions + [leader for leader in leaders if leader != NONE]
    if stream.variant == COVERAGE:
        kind = stream.arrival_type[0]
        interests = slice(stream.interest_start[kind], stream.interest_start[kind + 1])
        covered = interests, states.covered[0, interests].copy()
    elif stream.variant == FREE_DISPOSAL:
        edges = stream.edge_resource[: stream.edge_start[1]].tolist()
        kept = edges, states.kept[0, edges]
    resources = states.resources if rows is None else states.resources[0].take(rows)
    busy = jobs_under_way(states).tobytes() if stream.returning else b""
    return Backup(states.totals.tobytes(), rows, resources.tobytes(), covered, kept, busy)


def put_back(states: States, part: Backup) -> None:
    """Undo an arrival, by the `part` that `back_up` gave."""
    states.totals[:] = np.frombuffer(part.totals, states.totals.dtype)
    rows = slice(None) if part.rows is None else part.rows
    states.resources[0, rows] = np.frombuffer(part.resources, states.resources.dtype)
    jobs_under_way(states)[:] = np.frombuffer(part.busy, BUSY)
    if part.covered is not None:
        states.covered[0, part.covered[0]] = part.covered[1]
    if part.kept is not None:
        positions, values = part.kept
        states.kept[0, positions, : values.shape[1]] = values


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
        return (
            states
            if needed <= states.busy.size
            else states._replace(busy=np.resize(states.busy, (1, 2 * needed)))
        )
    resources = states.resources[0]
    needed = int(np.minimum(resources["kept_count"] + arrivals, resources["capacity"]).max(initial=0))
    if needed <= states.kept.shape[2]:
        return states
    room = int(min(2 * needed, resources["capacity"].max()))
    return states._replace(kept=overlaid(np.empty((1, len(resources), room)), states.kept))


def set_job_end(states: States, step: int, time: int) -> bool:
    """Move the end of the job of this `step` to `time`. False if it is not under way."""
    jobs = jobs_under_way(states)
    is_it = jobs["step"] == step
    if not is_it.any():
        return False
    jobs["until"][is_it] = time
    jobs[:] = jobs[np.argsort(jobs["until"], kind="stable")]  # a sorted array is a heap too
    return True


def take_again(states: States, step: int, position: int, use: float, due: float, until: int) -> None:
    """Put back a job whose use had returned. If that was given out again, less than nothing is left.

    Args:
        states: Of a single episode.
        step: Of its arrival.
        position: Of its resource.
        use: The capacity that it holds.
        due: Its estimated end, in seconds after the episode's start.
        until: Its real end.
    """
    totals, resource = states.totals[0], states.resources[0, position]
    job = states.busy[0, totals["busy_count"]]
    job["step"], job["resource"], job["use"], job["due"] = step, position, use, due
    totals["busy_count"] += 1
    totals["used"] += use
    resource["busy_count"] += 1
    resource["left"] -= use
    resource["due_sum"] += due
    set_job_end(states, step, until)


def left_and_free(states: States) -> tuple[list[float], list[int]]:
    """For each resource: what is left at the last arrival's time, and when its last job ends."""
    resources, jobs = states.resources[0], jobs_under_way(states)
    is_over = jobs["until"] <= states.totals["now"][0]  # the kernel takes these back at the next arrival
    left, free = resources["left"].copy(), np.full(len(resources), EARLIEST)
    np.add.at(left, jobs["resource"][is_over], jobs["use"][is_over])
    np.maximum.at(free, jobs["resource"][~is_over], jobs["until"][~is_over])
    return left.tolist(), free.tolist()
