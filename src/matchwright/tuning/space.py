"""A nested search space: checked once, then drawn from and mutated in bulk.

Its leaves work on arrays of codes, so that thousands of candidates cost a few NumPy calls. A code is the
number itself in a range and an index elsewhere. NaN marks a value that the leaf does not hold.
"""

import ast
import json
import math
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from matchwright.errors import suggest
from matchwright.plugins import is_import_path
from matchwright.tuning.configs import (
    Config,
    find_function,
    flatten,
    is_number,
    plain,
    text_key,
    tuple_paths,
    with_values,
    without,
)
from matchwright.tuning.errors import TuningError
from matchwright.tuning.settings import Function, TuneSettings

Array = np.ndarray
Validator = Callable[[Config], object]
_SPREAD = 0.15  # of a mutation, as a share of the leaf's range
_REDRAW = 0.1  # the chance that a mutation draws a value afresh
_LARGEST = float(np.finfo(np.float32).max)  # that XGBoost takes
# What a condition may hold, besides keys.
_FUNCTIONS = {"min": min, "max": max, "abs": abs}
_OPERATIONS = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant, ast.List, ast.Tuple)
_PARTS = (ast.Expression, ast.boolop, ast.operator, ast.unaryop, ast.cmpop, ast.Load)


@dataclass(frozen=True)
class Range:
    """Numbers between two bounds. With a `step`, only those that are whole steps above `low`."""

    low: float
    high: float
    log: bool
    integer: bool
    step: float = 0

    @property
    def count(self) -> float:
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf

    def _ends(self) -> Array:
        ends = np.array([self.low - self.step / 2, self.high + self.step / 2])
        return np.log(ends) if self.log else ends

    def _at(self, positions: Array) -> Array:
        low, high = self._ends()
        values = low + positions * (high - low)
        values = np.exp(values) if self.log else values
        if self.step:
            values = (self.low + np.rint((values - self.low) / self.step) * self.step).round(12)
        return values.clip(self.low, self.high)

    def positions(self, codes: Array) -> Array:
        low, high = self._ends()
        return ((np.log(codes) if self.log else codes) - low) / (high - low)

    def draw(self, count: int, rng: Generator) -> Array:
        return self._at(rng.random(count))

    def perturb(self, codes: Array, rng: Generator) -> Array:
        return self._at(self.positions(codes) + rng.normal(0, _SPREAD, len(codes)))

    def encode(self, value: Any, nearest: bool) -> float:
        if not is_number(value):
            return math.nan
        held = min(max(value, self.low), self.high)
        if self.step:
            held = round(self.low + round((held - self.low) / self.step) * self.step, 12)
        return held if nearest or held == value else math.nan

    def decode(self, code: float) -> Any:
        return round(code) if self.integer else code


@dataclass(frozen=True)
class Ordered:
    """A list, in which neighbours are alike."""

    values: list[Any]

    @property
    def count(self) -> float:
        return len(self.values)

    def positions(self, codes: Array) -> Array:
        return (codes + 0.5) / len(self.values)

    def draw(self, count: int, rng: Generator) -> Array:
        return rng.integers(len(self.values), size=count).astype(float)

    def perturb(self, codes: Array, rng: Generator) -> Array:
        moves = np.rint(rng.normal(0, _SPREAD * len(self.values), len(codes)))
        return (codes + moves).clip(0, len(self.values) - 1)

    def encode(self, value: Any, nearest: bool) -> float:
        for index, listed in enumerate(self.values):
            if listed == value and isinstance(listed, bool) == isinstance(value, bool):
                return index
        if nearest and all(map(is_number, [value, *self.values])):
            return min(range(len(self.values)), key=lambda index: abs(self.values[index] - value))
        return math.nan

    def decode(self, code: float) -> Any:
        return self.values[int(code)]


class Choice(Ordered):
    """Values with no order, and so no neighbours: one changes only when it is redrawn."""

    def positions(self, codes: Array) -> Array:
        """A column for each value."""
        return np.where(np.isnan(codes)[:, None], np.nan, codes[:, None] == np.arange(len(self.values)))

    def perturb(self, codes: Array, rng: Generator) -> Array:
        return codes


class Sampled:
    """Values from a user's function. Codes index the values met so far."""

    count = math.inf

    def __init__(self, function: Callable[[Generator], Any], place: str) -> None:
        self._function, self._place = function, place
        self._values: list[Any] = []
        self._codes: dict[str, int] = {}

    def positions(self, codes: Array) -> Array:
        # The bounds are unknown, but trees need only an order, and can cut out one hash from the rest.
        numbers = self._numbers(codes)
        for row in np.flatnonzero(np.isnan(numbers) & ~np.isnan(codes)):
            numbers[row] = zlib.crc32(json.dumps(self.decode(codes[row])).encode()) / 2**32
        return numbers.clip(-_LARGEST, _LARGEST)

    def draw(self, count: int, rng: Generator) -> Array:
        return np.array([self.encode(plain(self._function(rng), self._place)) for _ in range(count)], float)

    def perturb(self, codes: Array, rng: Generator) -> Array:
        moved, factors = codes.copy(), np.exp(rng.normal(0, 0.2, len(codes))).tolist()
        for row in np.flatnonzero(~np.isnan(self._numbers(codes))):
            value = self.decode(codes[row])
            moved[row] = self.encode(round(value * factors[row], None if isinstance(value, int) else 15))
        return moved

    def encode(self, value: Any, nearest: bool = False) -> float:
        code = self._codes.setdefault(json.dumps(value), len(self._values))
        if code == len(self._values):
            self._values.append(value)
        return code

    def decode(self, code: float) -> Any:
        return self._values[int(code)]

    def _numbers(self, codes: Array) -> Array:
        values = [None if math.isnan(code) else self.decode(code) for code in codes]
        return np.array([value if is_number(value) else math.nan for value in values], float)


Leaf = Range | Ordered | Sampled


def is_rising(leaf: Leaf) -> bool:
    """Whether a higher position in `leaf` is a larger number, as it is in any other run's."""
    if type(leaf) is Ordered:
        return all(map(is_number, leaf.values)) and leaf.values == sorted(leaf.values)
    return isinstance(leaf, Range)


def _range(spec: Mapping[str, Any], place: str) -> Range:
    for key in spec.keys() - (known := ("low", "high", "log", "step", "type", "when")):
        raise TuningError(f"{place}: a range has no {key!r}. {suggest(str(key), known)}")
    for key in ("low", "high", *({"step"} & spec.keys())):
        if not is_number(spec.get(key)) or not math.isfinite(spec[key]):
            raise TuningError(f"{place}: {key} is {spec.get(key)!r}. Give a finite number.")
    low, high, log, step = spec["low"], spec["high"], spec.get("log", False), spec.get("step", 0)
    if low >= high:
        raise TuningError(f"{place}: low is {low} and high is {high}. Make low the smaller.")
    if not isinstance(log, bool):
        raise TuningError(f"{place}: log is {log!r}. Write true or false.")
    if log and low <= 0:
        raise TuningError(f"{place}: low is {low} on a log scale. Start above 0, or drop log.")
    if "step" in spec and (log or not 0 < step <= high - low):
        raise TuningError(f"{place}: step is {step}. Give one above 0 and within the range, and drop log.")
    is_whole = all(isinstance(number, int) for number in (low, high, step))
    if is_whole and (low, high) == (0, 1) and not spec.keys() & {"type", "step"}:
        raise TuningError(
            f"{place}: whole bounds would give only 0 and 1. For any number between them write "
            "{low: 0.0, high: 1.0}, and for just those two write [0, 1]."
        )
    kind = spec.get("type", "int" if is_whole else "float")
    if kind not in ("int", "float") or (kind == "int" and (low % 1 or high % 1 or step % 1)):
        raise TuningError(f"{place}: type is {kind!r}. Write float, or int with whole bounds.")
    if step := step or int(kind == "int"):
        high = round(low + math.floor((high - low) / step + 1e-9) * step, 12)
    return Range(low, high, log, kind == "int", step)


class _KeyLookups(ast.NodeTransformer):
    """Turns dotted names into look-ups, and refuses all but arithmetic, comparisons and logic."""

    def __init__(self, keys: Collection[str], place: str) -> None:
        self._keys, self._place = keys, place

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Name | ast.Attribute):
            if (key := ast.unparse(node)) not in self._keys:
                raise TuningError(f"{self._place}: there is no key {key!r}. {suggest(key, self._keys)}")
            return ast.Subscript(ast.Name("values", ast.Load()), ast.Constant(key), ast.Load())
        if isinstance(node, ast.Call) and ast.unparse(node.func) in _FUNCTIONS and not node.keywords:
            node.args = [self.visit(argument) for argument in node.args]  # type: ignore[misc]
            return node
        if not isinstance(node, _OPERATIONS + _PARTS):
            raise TuningError(
                f"{self._place}: {ast.unparse(node)!r} is not allowed. Use keys, constants, arithmetic, "
                "comparisons, and, or, not, min, max and abs, or name a function as module:name."
            )
        return self.generic_visit(node)


def _expression(text: str, keys: Collection[str], place: str, if_absent: bool) -> Validator:
    try:
        tree = _KeyLookups(keys, place).visit(ast.parse(text.strip(), mode="eval"))
    except SyntaxError:
        raise TuningError(f"{place}: cannot read {text!r}. Write a condition like 'a.b * c <= 4'.") from None
    code = compile(ast.fix_missing_locations(tree), place, "eval")  # type: ignore[call-overload]

    def holds(config: Config) -> object:
        try:
            return eval(code, {"__builtins__": _FUNCTIONS, "values": flatten(config)})
        except KeyError:
            return if_absent
        except ArithmeticError:
            return False

    return holds


def condition(given: Function, keys: Collection[str], place: str, if_absent: bool) -> Validator:
    """A function, or an expression on the dotted `keys`, which is `if_absent` where a config lacks one."""
    if isinstance(given, str) and not is_import_path(given):
        function = _expression(given, keys, place, if_absent)
    else:
        function = find_function(given, place)

    def holds(config: Config) -> bool:
        try:
            return bool(function(config))
        except Exception as error:
            raise TuningError(f"{place}: it raised {error!r} on {config}. Make it true or false.") from error

    return holds


class Space:
    """The settings' `space` around a `base` config, which has all of the tuned keys or none.

    A matrix of codes has a row for each candidate and a column for each leaf, in sorted order.
    """

    def __init__(self, settings: TuneSettings, base: Config) -> None:
        self._frozen = settings.frozen
        self.leaves: dict[str, Leaf] = {}
        self.tuples: set[str] = set()  # the paths of values that were written as tuples
        self._when: dict[str, str] = {}
        for key, spec in settings.space.items():
            self._parse(spec, key)
        self.leaves = dict(sorted(self.leaves.items(), key=lambda pair: pair[0]))
        self.frozen_columns = np.array([self.is_frozen(path) for path in self.leaves], bool)
        self.count = math.prod(leaf.count for leaf in self.leaves.values())
        flat = flatten(base)
        self.known_keys = list(flat | self.leaves)
        self._conditions: list[tuple[list[str], Validator]] = [
            (
                [path for path in self.leaves if _is_under(path, section)],
                condition(text, self.known_keys, f"space.{section}.when", if_absent=False),
            )
            for section, text in self._when.items()
        ]
        for key in settings.frozen:
            if not any(_is_under(path, key) for path in self.known_keys):
                raise TuningError(f"frozen: there is no key {key!r}. {suggest(key, self.known_keys)}")
        # A base config that leaves all the tuned keys open only supplies the rest.
        self.base_is_member = not self.leaves or any(path in flat for path in self.leaves)
        if self.base_is_member:
            self._check_base(flat, self._idle_keys(base))

    def _parse(self, spec: Any, path: str) -> None:
        place = f"space.{path}"
        if isinstance(spec, Mapping) and isinstance(spec.get("when"), str):
            self._when[path], spec = spec["when"], {key: one for key, one in spec.items() if key != "when"}
        if isinstance(spec, tuple) and list(map(is_number, spec)) in ([True, True], [True, True, False]):
            raise TuningError(
                f"{place}: {spec!r} could be a range or a list. For a range write "
                f"{{'low': {spec[0]}, 'high': {spec[1]}}}, and for just those values write {list(spec)}."
            )
        if callable(spec):
            self.leaves[path] = self._sampled(spec, path)
        elif isinstance(spec, list | tuple):
            self.leaves[path] = Ordered(self._values(spec, path))
        elif not isinstance(spec, Mapping):
            raise TuningError(
                f"{place}: {spec!r} is not a leaf. Write a list, {{low: 0.1, high: 1.0}}, {{choice: [...]}} "
                "or {sample: module:name}. A fixed value belongs in the config."
            )
        elif any(not isinstance(spec.get(key, []), Mapping | list | tuple) for key in ("low", "high")):
            self.leaves[path] = _range(spec, place)
        elif spec.keys() == {"choice"} and not isinstance(spec["choice"], Mapping):
            self.leaves[path] = Choice(self._values(spec["choice"], path))
        elif spec.keys() == {"sample"} and not isinstance(spec["sample"], Mapping | list | tuple):
            self.leaves[path] = self._sampled(spec["sample"], path)
        else:
            for key, inner in spec.items():
                self._parse(inner, f"{path}.{text_key(key, place)}")

    def _values(self, values: Any, path: str) -> list[Any]:
        place = f"space.{path}"
        if not isinstance(values, list | tuple) or not values:
            raise TuningError(f"{place}: {values!r} offers no values. Give a list of one or more.")
        if any(isinstance(value, Mapping) for value in values):
            raise TuningError(f"{place}: {values!r} holds a section. Give each of its keys a leaf instead.")
        for value in values:
            self.tuples.update(tuple_paths(value, f".{path}"))
        return list(plain(values, place))

    def _sampled(self, given: Any, path: str) -> Sampled:
        place = f"space.{path}"
        function = find_function(given, place)
        try:
            example = function(np.random.default_rng(0))
        except Exception as error:
            raise TuningError(
                f"{place}: the sampling function raised {error!r}. It must take a NumPy Generator."
            ) from error
        self._values([example], path)
        return Sampled(function, place)

    def _check_base(self, flat: Config, idle: set[str]) -> None:
        for path, leaf in self.leaves.items():
            if path not in flat and path not in idle:
                raise TuningError(f"space.{path}: the config has no such key. {suggest(path, flat)}")
            value = flat.get(path)
            if isinstance(leaf, Range) and leaf.integer and isinstance(value, float) and value % 1:
                raise TuningError(
                    f"space.{path}: whole bounds give whole values, but the config has {value}. "
                    f"Write low: {float(leaf.low)}."
                )

    def is_frozen(self, path: str) -> bool:
        return any(_is_under(path, key) for key in self._frozen)

    def draw(self, count: int, rng: Generator) -> Array:
        codes = np.empty((count, len(self.leaves)))
        for column, leaf in enumerate(self.leaves.values()):
            codes[:, column] = leaf.draw(count, rng)
        return codes

    def mutate(self, codes: Array, rng: Generator) -> Array:
        """Perturb or redraw each value of each row."""
        mutated, redrawn = np.empty_like(codes), (rng.random(codes.shape) < _REDRAW) | np.isnan(codes)
        for column, leaf in enumerate(self.leaves.values()):
            mutated[:, column] = leaf.perturb(codes[:, column], rng)
            mutated[redrawn[:, column], column] = leaf.draw(int(redrawn[:, column].sum()), rng)
        return mutated

    def encode(self, configs: Sequence[Config], nearest: bool = False) -> Array:
        """Codes for configs. With `nearest`, a value outside a leaf takes the closest place in it."""
        codes = np.full((len(configs), len(self.leaves)), np.nan)
        for row, flat in enumerate(map(flatten, configs)):
            for column, (path, leaf) in enumerate(self.leaves.items()):
                if path in flat:
                    codes[row, column] = leaf.encode(flat[path], nearest)
        return codes

    def positions(self, codes: Array) -> list[Array]:
        """For each leaf, where the rows of `codes` lie in it. A choice has a column for each value."""
        return [leaf.positions(column) for leaf, column in zip(self.leaves.values(), codes.T, strict=True)]

    def config(self, inherited: Config, row: Array) -> Config:
        """`inherited` with the values of one row of codes."""
        pairs = zip(self.leaves.items(), row.tolist(), strict=True)
        values = {path: leaf.decode(code) for (path, leaf), code in pairs if not math.isnan(code)}
        return self.in_effect(with_values(inherited, values))

    def in_effect(self, config: Config) -> Config:
        """Without the keys whose `when` does not hold."""
        return without(config, self._idle_keys(config)) if self._conditions else config

    def holds(self, config: Config) -> bool:
        """Whether a mutation of another config could have given this one."""
        idle, missing = self._idle_keys(config), np.isnan(self.encode([config])[0]) & ~self.frozen_columns
        return {path for path, is_missing in zip(self.leaves, missing, strict=True) if is_missing} <= idle

    def _idle_keys(self, config: Config) -> set[str]:
        idle: set[str] = set()
        while True:  # A condition may rest on a key that is itself conditional.
            rest = without(config, idle)
            more = {path for paths, holds in self._conditions if not holds(rest) for path in paths} - idle
            if not more:
                return idle
            idle |= more


def _is_under(path: str, section: str) -> bool:
    return f"{path}.".startswith(f"{section}.")
