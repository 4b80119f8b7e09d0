"""Fresh episodes of real arrivals: those of a user's tables, or gMission's workers and tasks."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from matchwright.data.arrays import NONE, Episodes, Floats, Offsets
from matchwright.data.generators.parts import Options, Request, Roster
from matchwright.data.generators.settings import LogReader
from matchwright.errors import InputError


class TypesOptions(Options):
    frequencies: Literal["observed", "uniform"] = Field(
        default="observed", description="Of types: observed or uniform"
    )


def types(request: Request, options: TypesOptions) -> Episodes:
    seen = needed(request.logs).episodes(request.path, request.problem)
    if not seen.has_fixed_roster:
        raise InputError(
            f"generator.path: the episodes in {request.path} list different resources, so their arrivals "
            "cannot be mixed. Give one resources table without an episode column, or train on the tables as "
            "they are."
        )
    candidates = np.arange(seen.arrival_start[-1])
    if options.frequencies == "uniform":
        if seen.arrival_type is None or np.any(seen.arrival_type == NONE):
            raise InputError(
                f"generator.options.frequencies: uniform needs a type for every arrival in {request.path}. "
                "Add a type column, or use observed."
            )
        candidates = np.unique(seen.arrival_type, return_index=True)[1]
    timeless = replace(seen, time=None, start=None, end=None, stated_forecast=None)
    drawn = replace(timeless, arrival_ids=None, chosen=None).rearrange(
        request.rng.integers(len(seen), size=request.count),
        request.rng.choice(candidates, request.count * request.arrivals),
        np.arange(request.count + 1) * request.arrivals,
        [str(index) for index in range(request.count)],
    )
    # Capacities follow the length of the episode, so that they are as scarce as they were.
    capacity = drawn.capacity * (request.arrivals / seen.arrival_counts.mean())
    if np.all(seen.use == 1):
        capacity = np.where(drawn.capacity >= 1, np.maximum(capacity.round(), 1), 0.0)
    return replace(drawn, capacity=capacity)


def needed(logs: LogReader | None) -> LogReader:
    """Only `types` reads tables, so other generators' callers may give no reader."""
    if logs is None:
        raise TypeError("The types generator reads tables. Pass logs=matchwright.readers.LOGS.")
    return logs


# gMission


CORL_WORKERS = (521, 80, 351, 54, 527, 281, 229, 317, 508, 94)
_EPISODES_AT_A_TIME = 1024


class GmissionOptions(Options):
    roster: Roster = "fixed"
    workers: tuple[int, ...] | None = Field(default=None, description="Ids; for ten resources, CORL's")


def gmission_files(path: Path) -> list[Path]:
    file = path if path.is_file() else path / "edges.txt"
    if not file.is_file():
        raise InputError(
            f"generator.path: {path} holds no edges.txt. Name the folder data/gMission of a copy of "
            "https://github.com/lyeskhalil/CORL."
        )
    return [file]


def gmission(request: Request, options: GmissionOptions) -> Episodes:
    (file,) = gmission_files(request.path)
    workers, table = _read(file)
    rosters = request.rosters(options.roster, _fixed_roster(request, options, workers), len(workers))
    reaches = np.ascontiguousarray(~np.isnan(table.T))
    if options.roster == "fresh":
        parts = [
            rosters[first : first + _EPISODES_AT_A_TIME]
            for first in range(0, request.count, _EPISODES_AT_A_TIME)
        ]
        tasks = np.concatenate(
            [_draw_tasks(request, np.logical_or.reduce(reaches[part], axis=1)) for part in parts]
        )
    else:
        reachable = np.flatnonzero(reaches[rosters[0]].any(axis=0))
        tasks = request.rng.choice(reachable, request.count * request.arrivals)
    return request.episodes(request.typed_edges(table, rosters, tasks))


def _draw_tasks(request: Request, reachable: np.ndarray) -> Offsets:
    """Each episode's arrivals, drawn uniformly from the tasks where `reachable[episode, task]`."""
    sizes = reachable.sum(axis=1, keepdims=True)
    picks = request.rng.integers(sizes, size=(len(sizes), request.arrivals)) + sizes.cumsum(axis=0) - sizes
    return np.flatnonzero(reachable)[picks.ravel()] % reachable.shape[1]


def _fixed_roster(request: Request, options: GmissionOptions, workers: Offsets) -> Offsets:
    if request.resources > len(workers):
        raise InputError(
            f"generator.resources: {request.resources} is more than the {len(workers)} workers in "
            f"{request.path}. Use at most {len(workers)}."
        )
    wanted = options.workers
    if wanted is None:
        if request.resources != len(CORL_WORKERS) or not np.isin(CORL_WORKERS, workers).all():
            return request.shared("workers").choice(len(workers), request.resources, replace=False)
        wanted = CORL_WORKERS
    elif options.roster == "fresh":
        raise InputError(
            "generator.options.workers: a fresh roster is drawn from all workers. Remove the list."
        )
    if len(wanted) != request.resources or len(set(wanted)) != len(wanted):
        raise InputError(
            f"generator.options.workers: {list(wanted)} is not {request.resources} different workers. "
            "List one for each resource, or change generator.resources."
        )
    unknown = sorted(set(wanted) - set(workers.tolist()))
    if unknown:
        raise InputError(
            f"generator.options.workers: {request.path} has no worker {unknown[0]}. "
            f"Its workers run from {workers[0]} to {workers[-1]}."
        )
    return np.searchsorted(workers, wanted)


def _read(file: Path) -> tuple[Offsets, Floats]:
    """The workers' ids, and `values[task, worker]` over the largest, where NaN is no edge."""
    rows = []
    for number, line in enumerate(file.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            worker, task, value = map(float, line.replace(";", ",").split(","))
        except ValueError:
            worker = task = value = math.nan
        if not math.isfinite(worker + task + value):
            raise InputError(
                f"{file}, line {number}: {line[:60]!r} is not worker;task,value. Correct the line."
            )
        rows.append((worker, task, value))
    edges = np.array(rows).reshape(-1, 3)
    if not np.any(edges[:, 2] > 0):
        raise InputError(f"{file}: no edge has a positive value. Download the file again.")
    workers, worker_index = np.unique(edges[:, 0].astype(np.int64), return_inverse=True)
    tasks, task_index = np.unique(edges[:, 1], return_inverse=True)
    table = np.full((len(tasks), len(workers)), np.nan)
    table[task_index, worker_index] = edges[:, 2] / edges[:, 2].max()
    return workers, table
