"""Nested configs as plain data, and the functions that settings name."""

import copy
import functools
import json
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from matchwright.plugins import import_object
from matchwright.tuning.errors import TuningError, as_tuning_error

Config = dict[str, Any]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def flatten(config: Mapping[str, Any], prefix: str = "") -> Config:
    """The same values under dotted keys."""
    flat: Config = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(flat: Mapping[str, Any]) -> Config:
    nested: Config = {}
    for path, value in flat.items():
        *sections, key = path.split(".")
        section = nested
        for name in sections:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[key] = copy.deepcopy(value) if isinstance(value, list | dict) else value
    return nested


def with_values(config: Config, dotted: Mapping[str, Any]) -> Config:
    """A copy with these values set. A key that holds a dot of its own, like a layer's name, stays whole."""
    unplaced = dict(dotted)

    def copied(section: Config, prefix: str) -> Config:
        return {
            key: copied(value, f"{prefix}{key}.")
            if isinstance(value, dict) and value
            else copy.deepcopy(unplaced.pop(f"{prefix}{key}", value))
            for key, value in section.items()
        }

    result = copied(config, "")
    return merged(result, nest(unplaced)) if unplaced else result


def without(config: Config, dotted: Collection[str], prefix: str = "") -> Config:
    """`config` less these keys, and less the sections that held nothing else."""
    rest = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            if inner := without(value, dotted, f"{prefix}{key}."):
                rest[key] = inner
        elif f"{prefix}{key}" not in dotted:
            rest[key] = value
    return rest


def merged(defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> Config:
    """A deep copy of `defaults` with `changes` laid over it."""
    result = copy.deepcopy(dict(defaults))
    as_written = {str(key): key for key in result}  # a config's '1' is for the defaults' 1
    for name, value in changes.items():
        key = name if name in result else as_written.get(name, name)
        if isinstance(value, Mapping) and isinstance(result.get(key), Mapping):
            result[key] = merged(result[key], value)
        else:
            result[key] = copy.deepcopy(value)
    return result


def plain(value: Any, place: str) -> Any:
    """`value` as a journal would give it back, so that a resumed run sees what an unbroken one does."""
    if isinstance(value, Mapping):
        return {text_key(key, place): plain(inner, f"{place}.{key}") for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, place) for item in value]
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda number: number.tolist()))
    except (AttributeError, TypeError, ValueError):
        raise TuningError(
            f"{place}: {value!r} cannot go in a journal. Use finite numbers, text, booleans, null or lists."
        ) from None


def text_key(key: object, place: str) -> str:
    if not isinstance(key, str):
        raise TuningError(
            f"{place}: the key {key!r} is not text, so a journal would change it. Write it as {str(key)!r}, "
            "and convert it in the trainer."
        )
    return key


def tuple_paths(value: Any, path: str = "") -> set[str]:
    """Where `value` holds tuples, which `plain` turns into lists. A `*` stands for any item."""
    if isinstance(value, Mapping):
        return {found for key, inner in value.items() for found in tuple_paths(inner, f"{path}.{key}")}
    if isinstance(value, list | tuple):
        inside = {found for item in value for found in tuple_paths(item, f"{path}.*")}
        return inside | {path} if isinstance(value, tuple) else inside
    return set()


def with_tuples(value: Any, paths: Collection[str], path: str = "") -> Any:
    """A copy of a plain `value`, with tuples where they were written."""
    if isinstance(value, dict):
        return {key: with_tuples(inner, paths, f"{path}.{key}") for key, inner in value.items()}
    if isinstance(value, list):
        items = [with_tuples(item, paths, f"{path}.*") for item in value]
        return tuple(items) if path in paths else items
    return value


def find_function(given: object, place: str) -> Callable[..., Any]:
    """The function itself, or the one at `module:name`, installed or in the working folder."""
    with as_tuning_error():
        found = import_object(given, place) if isinstance(given, str) else given
    if not callable(found):
        raise TuningError(f"{place}: {given!r} is not a function. Name one as package.module:name.")
    return found


def function_name(function: Any) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def code_identity(function: Any) -> str:
    """A function's name, and a hash of its code and of the numbers and text that it was made with."""
    given = []
    while isinstance(function, functools.partial):
        given += [*function.args, *function.keywords.values()]
        function = function.func
    body = function if hasattr(function, "__code__") else type(function).__call__
    if hasattr(body, "__code__"):
        given += [body.__code__.co_code, *body.__code__.co_consts, *body.__code__.co_names]
        for cell in getattr(body, "__closure__", None) or ():
            with suppress(ValueError):  # a variable that is not yet set
                given.append(cell.cell_contents)
    simple = [value for value in given if isinstance(value, str | bytes | int | float)]
    return f"{function_name(function)} ({zlib.crc32(repr(simple).encode()):08x})"
