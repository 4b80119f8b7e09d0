"""A user's own generator: `function(rng, resources, arrivals, **options)` returns one episode."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.data.arrays import Episodes, Floats, offsets
from matchwright.data.generators.parts import Request
from matchwright.errors import InputError, suggest
from matchwright.plugins import import_object
from matchwright.problems import Trait

_KEYS = ("value", "use", "capacity", "type", "topics", "interests")


def load_function(name: str, base: Path) -> Callable[..., Any]:
    folder = str(base.resolve())
    if folder not in sys.path:
        sys.path.append(folder)
    function = import_object(name, "generator.name")
    if not callable(function):
        raise InputError(f"generator.name: {name!r} is not a function. Name one that returns an episode.")
    return function


def own_files(name: str, base: Path) -> list[Path]:
    """The function's source file, so that an edit to it makes the episodes stale."""
    load_function(name, base)
    file = getattr(sys.modules[name.partition(":")[0]], "__file__", None)
    if file is None:
        return []
    source, folder = Path(file).resolve(), base.resolve()
    return [base / source.relative_to(folder) if source.is_relative_to(folder) else source]


def own(request: Request, name: str, options: dict[str, Any]) -> tuple[Episodes, bool]:
    """The episodes, and whether the function gave their capacities."""
    function = load_function(name, request.base)
    try:
        inspect.signature(function).bind(request.rng, request.resources, request.arrivals, **options)
    except TypeError as error:
        raise InputError(
            f"generator.name: {name} cannot be called as function(rng, resources, arrivals, **options) with "
            f"the options {options} ({error}). Change its parameters or generator.options."
        ) from error
    parts = [
        _read_episode(function(request.rng, request.resources, request.arrivals, **options), request, name)
        for _ in range(request.count)
    ]
    if any(part.keys() != parts[0].keys() for part in parts):
        raise InputError(
            f"generator {name}: its episodes have different keys. Return the same ones each time."
        )
    whole = {key: np.concatenate([part[key] for part in parts]) for key in parts[0] if key != "interests"}
    episodes = request.episodes((offsets(whole["degree"]), whole["position"], whole["value"]))
    episodes = replace(
        episodes, use=whole.get("use", episodes.use), capacity=whole.get("capacity", episodes.capacity)
    )
    if request.problem.has(Trait.TOPICS):
        interests = parts[0]["interests"]
        if any(not np.array_equal(part["interests"], interests) for part in parts):
            raise InputError(f"generator {name}: interests differ between episodes. Return the same table.")
        episodes = replace(
            episodes,
            value=np.zeros(len(episodes.value)),
            topic_ids=tuple(map(str, range(interests.shape[1]))),
            topics=whole["topics"] > 0,
            type_ids=tuple(map(str, range(len(interests)))),
            arrival_type=whole["type"].astype(np.int32),
            interests=interests,
        )
    return episodes, "capacity" in whole


def _read_episode(result: Any, request: Request, name: str) -> dict[str, np.ndarray]:
    given = dict(result) if isinstance(result, Mapping) else {"value": result}
    is_coverage = request.problem.has(Trait.TOPICS)
    allowed = _KEYS if is_coverage else _KEYS[:3]
    for key in given.keys() - set(allowed):
        raise InputError(f"generator {name}: {request.problem} has no {key!r}. {suggest(str(key), allowed)}")
    for key in ("value", *allowed[3:]):
        if given.get(key) is None:
            raise InputError(
                f"generator {name}: it returned no {key}, which {request.problem} needs. Add it."
            )

    def numbers(key: str, shape: tuple[int, ...] | None = None) -> Floats:
        try:
            array = np.array(given[key], dtype=np.float64)
            return array if shape is None else np.broadcast_to(array, shape)
        except (TypeError, ValueError) as error:
            wanted = "numbers" if shape is None else f"numbers of shape {shape}"
            raise InputError(f"generator {name}: {key} cannot be read ({error}). Return {wanted}.") from error

    shape = (request.arrivals, request.resources)
    table = given["value"] if hasattr(given["value"], "tocsr") else numbers("value")
    if table.shape != shape:
        raise InputError(
            f"generator {name}: value has shape {table.shape}. Return [arrivals, resources], here {shape}."
        )
    if isinstance(table, np.ndarray):
        arrival, position = np.nonzero(~np.isnan(table))
        value = table[arrival, position]
    else:
        rows = table.tocsr(copy=True)
        rows.sum_duplicates()
        arrival, position = np.repeat(np.arange(shape[0]), np.diff(rows.indptr)), rows.indices
        value = rows.data.astype(np.float64)

    part: dict[str, np.ndarray] = {"value": value}
    if "use" in given:
        part["use"] = numbers("use", shape)[arrival, position]
    if "capacity" in given:
        part["capacity"] = numbers("capacity", shape[1:])
    if is_coverage:
        part["interests"] = interests = np.atleast_2d(numbers("interests"))
        part["topics"] = numbers("topics", (shape[1], interests.shape[1]))
        part["type"] = numbers("type", shape[:1])
        unknown = np.setdiff1d(part["type"], np.arange(len(interests)))
        if len(unknown):
            raise InputError(f"generator {name}: type holds {unknown[0]:g}. Use 0 to {len(interests) - 1}.")
    for key, column in part.items():
        bad = column[~np.isfinite(column) | ((column < 0) & (key != "value"))]
        if len(bad):
            rule = "finite numbers" if key == "value" else "finite numbers of at least 0"
            raise InputError(f"generator {name}: {key} holds {bad[0]}. Return {rule}.")
    return part | {"degree": np.bincount(arrival, minlength=shape[0]), "position": position.astype(np.int32)}
