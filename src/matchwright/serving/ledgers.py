"""Copy, restore and enlarge a ledger of one lane."""

from typing import NamedTuple

import numpy as np

from matchwright.data.arrays import EARLIEST, NONE, owners
from matchwright.environments.ledger import BUSY, Ledger
from matchwright.environments.stream import COVERAGE, FREE_DISPOSAL, POOLED, Stream

Arrays = dict[str, np.ndarray]

_FROM_THE_SPEC = ("episode", "first_row", "size", "seed", "group")
_FEW_RESOURCES = 256  # copying them all is then quicker than picking


class Backup(NamedTuple):
    """What one arrival can change. Records are held as bytes, which copy many times faster."""

    totals: bytes
    rows: list[int] | None
    resources: bytes
    covered: tuple[slice, np.ndarray] | None
    kept: tuple[list[int], np.ndarray] | None
    busy: bytes


def back_up(ledger: Ledger, stream: Stream, positions: list[int] | None) -> Backup:
    rows, covered, kept = None, None, None
    # Any resource's job may end as an arrival comes.
    if positions is not None and ledger.resources.size > _FEW_RESOURCES and not stream.returning:
        leaders = stream.group[positions].tolist() if stream.variant == POOLED else []
        rows = positions + [leader for leader in leaders if leader != NONE]
    if stream.variant == COVERAGE:
        kind = stream.arrival_type[0]
        interests = slice(stream.interest_start[kind], stream.interest_start[kind + 1])
        covered = interests, ledger.covered[0, interests].copy()
    elif stream.variant == FREE_DISPOSAL:
        edges = stream.edge_resource[: stream.edge_start[1]].tolist()
        kept = edges, ledger.kept[0, edges]
    resources = ledger.resources if rows is None else ledger.resources[0].take(rows)
    busy = _jobs_under_way(ledger).tobytes() if stream.returning else b""
    return Backup(ledger.totals.tobytes(), rows, resources.tobytes(), covered, kept, busy)


def put_back(ledger: Ledger, part: Backup) -> None:
    ledger.totals[:] = np.frombuffer(part.totals, ledger.totals.dtype)
    rows = slice(None) if part.rows is None else part.rows
    ledger.resources[0, rows] = np.frombuffer(part.resources, ledger.resources.dtype)
    _jobs_under_way(ledger)[:] = np.frombuffer(part.busy, BUSY)
    if part.covered is not None:
        ledger.covered[0, part.covered[0]] = part.covered[1]
    if part.kept is not None:
        positions, values = part.kept
        ledger.kept[0, positions, : values.shape[1]] = values


def within(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def _jobs_under_way(ledger: Ledger) -> np.ndarray:
    return ledger.busy[0, : ledger.totals["busy_count"][0]]


def _tables(ledger: Ledger) -> Arrays:
    return {"totals": ledger.totals, "resources": ledger.resources[0], "busy": _jobs_under_way(ledger)}


def by_field(ledger: Ledger) -> Arrays:
    """Named, so that a saved episode does not depend on how the records are laid out."""
    most_kept = int(ledger.resources["kept_count"].max(initial=0))
    found = {"covered": ledger.covered[0], "kept": ledger.kept[0, :, :most_kept]}
    for table, records in _tables(ledger).items():
        fields = [field for field in records.dtype.names or () if field not in _FROM_THE_SPEC]
        found |= {f"{table}/{field}": records[field] for field in fields}
    return found


def filled(fresh: Ledger, stream: Stream, saved: Arrays) -> Ledger:
    """A newly opened ledger with the saved fields. Resources beyond the saved ones stay as they opened."""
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


def with_room(ledger: Ledger, arrivals: int, returning: bool) -> Ledger:
    """A ledger in which any resource can keep this many more values, and this many more jobs can begin."""
    if returning:
        needed = len(_jobs_under_way(ledger)) + arrivals
        return (
            ledger
            if needed <= ledger.busy.size
            else ledger._replace(busy=np.resize(ledger.busy, (1, 2 * needed)))
        )
    resources = ledger.resources[0]
    needed = int(np.minimum(resources["kept_count"] + arrivals, resources["capacity"]).max(initial=0))
    if needed <= ledger.kept.shape[2]:
        return ledger
    room = int(min(2 * needed, resources["capacity"].max()))
    return ledger._replace(kept=overlaid(np.empty((1, len(resources), room)), ledger.kept))


def raise_capacities(ledger: Ledger, stream: Stream, positions: np.ndarray) -> None:
    """Bring these resources up to the capacities of the stream."""
    for position in positions:
        resource, capacity = ledger.resources[0, position], stream.capacity[position]
        added = capacity - resource["capacity"]
        resource["capacity"] = capacity
        resource["left"] += added
        ledger.totals["capacity"] += added
        if stream.variant == FREE_DISPOSAL:
            # The new slots count as kept zeros in the exponential average.
            growth, kept = 1.0 + 1.0 / capacity, ledger.kept[0, position, : resource["kept_count"]]
            weighted = kept @ growth ** np.arange(len(kept))
            resource["kept_average"] = weighted / (capacity * np.expm1(capacity * np.log1p(1.0 / capacity)))


def set_job_end(ledger: Ledger, step: int, time: int) -> bool:
    """False if the job of this step is not under way."""
    jobs = _jobs_under_way(ledger)
    is_it = jobs["step"] == step
    if not is_it.any():
        return False
    jobs["until"][is_it] = time
    jobs[:] = jobs[np.argsort(jobs["until"], kind="stable")]  # a sorted array is a heap too
    return True


def take_again(ledger: Ledger, step: int, position: int, use: float, due: float, until: int) -> None:
    """Put back a job whose use had returned. If that was given out again, less than nothing is left."""
    totals, resource = ledger.totals[0], ledger.resources[0, position]
    job = ledger.busy[0, totals["busy_count"]]
    job["step"], job["resource"], job["use"], job["due"] = step, position, use, due
    totals["busy_count"] += 1
    totals["used"] += use
    resource["busy_count"] += 1
    resource["left"] -= use
    resource["due_sum"] += due
    set_job_end(ledger, step, until)


def left_and_free(ledger: Ledger) -> tuple[list[float], list[int]]:
    """For each resource: what is left at the last arrival's time, and when its last job ends."""
    resources, jobs = ledger.resources[0], _jobs_under_way(ledger)
    is_over = jobs["until"] <= ledger.totals["now"][0]  # the engine takes these back at the next arrival
    left, free = resources["left"].copy(), np.full(len(resources), EARLIEST)
    np.add.at(left, jobs["resource"][is_over], jobs["use"][is_over])
    np.maximum.at(free, jobs["resource"][~is_over], jobs["until"][~is_over])
    return left.tolist(), free.tolist()
