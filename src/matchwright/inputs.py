"""From the input flags, as a command or a function gets them, to a problem and a source."""

from collections.abc import Mapping
from dataclasses import fields, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError, suggest
from matchwright.problems import Problem

if TYPE_CHECKING:
    from matchwright.readers.settings import Source

_PROBLEM_KEYS = tuple(field.name for field in fields(Problem))
_KEY_OF_FLAG = {"problem": "kind", "column": "columns", "feature": "features"}
_FLAG_OF_KEY = {key: flag for flag, key in _KEY_OF_FLAG.items()}
_REPEATED = ("columns", "features", "ignore", "no_header", "no_edge", "empty")
_NUMBERS = {
    "max_wait": "wait. Give a number of seconds",
    "move_every": "interval. Give a number of seconds",
    "max_overtime": "overtime. Give a number of seconds",
    "empty_cost": "cost. Give a number",
}
_VARIANTS = {"kind", "free_disposal", "part_pay", "pooled", "returning"}
_SWITCHES = {field.name for field in fields(Problem) if field.default is False}
_OF_ONE_LOG = ("edges", "arrivals", "episodes", "served", "since", "until")


class Inputs:
    """The flags that say which problem a log holds, and how to read it. None and False are not given."""

    def __init__(self, keys: Mapping[str, Any]) -> None:
        self._keys = keys

    @staticmethod
    def from_keywords(**flags: Any) -> "Inputs":
        """Keywords are the flags with _ for -. A table is a path or a frame, and `column` may be a dict."""
        from matchwright.readers.settings import Source

        known = [key for key in (*_PROBLEM_KEYS, *Source.model_fields) if key != "path"]
        keys = {_KEY_OF_FLAG.get(flag, flag): value for flag, value in flags.items()}
        for key in keys:
            if key not in known:
                hint = suggest(key, [_FLAG_OF_KEY.get(other, other) for other in known])
                raise InputError(f"{key}: there is no such keyword. {hint}")
        if isinstance(keys.get("kind"), Problem):
            whole = keys.pop("kind")
            keys = {key: getattr(whole, key) for key in _PROBLEM_KEYS} | keys
        for key in _REPEATED:
            if isinstance(keys.get(key), str | int | float):
                keys[key] = [keys[key]]
        for key in ("since", "until"):
            moment = keys.get(key)
            if isinstance(moment, datetime) and moment.isoformat().endswith("T00:00:00"):
                keys[key] = moment.date()  # pandas has no type for a day
        return Inputs(keys)

    def _all_keys(self) -> Mapping[str, Any]:
        return self._keys

    def keywords(self) -> dict[str, Any]:
        """What was given, as `from_keywords` takes it."""
        return {_FLAG_OF_KEY.get(key, key): value for key, value in self._given_keys().items()}

    def _given_keys(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in self._all_keys().items()
            if value is not None and value is not False and not (key in _REPEATED and len(value) == 0)
        }

    @property
    def problem_given(self) -> bool:
        """Whether --problem or a variant was given."""
        return any(key in _PROBLEM_KEYS for key in self._given_keys())

    def problem(self, saved: Problem | None = None) -> Problem:
        """What the flags give. If they name no kind or variant, they only change a policy's `saved` one.

        Its bundles and minimums stay in any case, since a log's columns gave those, and no flag.
        """
        keys = {key: value for key, value in self._given_keys().items() if key in _PROBLEM_KEYS}
        for key in _NUMBERS.keys() & keys:
            keys[key] = _number(key, keys[key])
        for key in _SWITCHES & keys.keys():
            if keys[key] not in (0, 1):
                raise InputError(f"{key}: {keys[key]!r:.60} is neither True nor False. Give one of those.")
        if saved is not None and _VARIANTS.isdisjoint(keys):
            return replace(saved, **keys)
        keys.setdefault("kind", "adwords" if "part_pay" in keys else "matching")
        problem = Problem(**keys)
        if saved is None or not problem.takes_contracts:
            return problem
        return replace(
            problem, bundles=problem.bundles or saved.bundles, minimums=problem.minimums or saved.minimums
        )

    def problem_in(self, data: object) -> Problem:
        """For a new policy: the flags' problem, with the bundles and minimums that `data` has columns for."""
        if data is None and "edges" not in self._given_keys():
            return self.problem()
        from matchwright.readers.reading import stated_problem

        return stated_problem(self.source(data), self.problem())

    def given(self) -> dict[str, Any]:
        """The keys of `Source` that were given, with their values."""
        keys = {key: value for key, value in self._given_keys().items() if key not in _PROBLEM_KEYS}
        if "columns" in keys and not isinstance(keys["columns"], Mapping):
            keys["columns"] = dict(_name_and_column(pair) for pair in keys["columns"])
        return keys

    def source(self, data: object) -> "Source":
        """`data`, a path or a frame, read as the flags say."""
        return _validated(self.given() | {"path": data})

    def fit_source(self, fit: object, data: object = None) -> "Source":
        """A second log, read like `data`. It shares only resources, interests and travel that it lacks."""
        from matchwright.readers.locate import own_tables

        source = _validated({"path": fit})
        if data is not None and source == _validated({"path": data}):
            return self.source(fit)
        own = {*_OF_ONE_LOG, *(() if source.frames else own_tables(str(source.path)))}
        return _validated(
            {key: value for key, value in self.given().items() if key not in own} | {"path": fit}
        )


def _number(key: str, given: Any) -> float:
    try:
        return float(given.total_seconds() if hasattr(given, "total_seconds") else given)
    except (TypeError, ValueError):
        raise InputError(f"--{key.replace('_', '-')}: {given!r} is no {_NUMBERS[key]}.") from None


def _name_and_column(pair: str) -> tuple[str, str]:
    name, _, column = pair.partition("=")
    if not column:
        raise InputError(f"--column: {pair!r} names no column. Write NAME=YOURS, as in --column value=Bid.")
    return name.strip().lower(), column


def _validated(keys: dict[str, Any]) -> "Source":
    from pydantic import ValidationError

    from matchwright.readers.settings import FILE_KEYS, Source

    try:
        return Source(**keys)
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        flag = "DATA" if key == "path" else "--" + _FLAG_OF_KEY.get(key, key).replace("_", "-")
        if first["type"] == "value_error":
            raise InputError(f"{flag}: {first['ctx']['error']}") from None
        is_table = key in FILE_KEYS and key != "served"
        fix = "Give a path, or a pandas, Polars or Arrow frame" if is_table else first["msg"]
        raise InputError(f"{flag}: {first['input']!r:.80} will not do. {fix}.") from None
