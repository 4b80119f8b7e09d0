"""A nested search space: checked once, then drawn from and mutated in bulk."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from matchwright.tuning.configs import Config, find_function, flatten, plain, text_key, tuple_paths
from matchwright.tuning.errors import TuningError, suggest
from matchwright.tuning.leaves import Array, Choice, Leaf, Ordered, Range, Sampled, is_number
from matchwright.tuning.settings import TuneSettings

_ABSENT = object()


def _range(spec: Mapping[str, Any], place: str) -> Range:
    for key in spec.keys() - (known := ("low", "high", "log", "type")):
        raise TuningError(f"{place}: a range has no {key!r}. {suggest(str(key), known)}")
    low, high, log = spec.get("low"), spec.get("high"), spec.get("log", False)
    for key, bound in (("low", low), ("high", high)):
        if not is_number(bound) or not math.isfinite(spec[key]):
            raise TuningError(f"{place}: {key} is {bound!r}. Give a finite number.")
    low, high = spec["low"], spec["high"]
    if low >= high:
        raise TuningError(f"{place}: low is {low} and high is {high}. Make low the smaller.")
    if not isinstance(log, bool):
        raise TuningError(f"{place}: log is {log!r}. Write true or false.")
    if log and low <= 0:
        raise TuningError(f"{place}: low is {low} on a log scale. Start above 0, or drop log.")
    kind = spec.get("type", "int" if isinstance(low, int) and isinstance(high, int) else "float")
    if kind not in ("int", "float") or (kind == "int" and (low % 1 or high % 1)):
        raise TuningError(f"{place}: type is {kind!r}. Write float, or int with whole bounds.")
    return Range(low, high, log, kind == "int")


def _values(values: Any, path: str, tuples: set[str]) -> list[Any]:
    place = f"space.{path}"
    if not isinstance(values, list | tuple) or not values:
        raise TuningError(f"{place}: {values!r} offers no values. Give a list of one or more.")
    if any(isinstance(value, Mapping) for value in values):
        raise TuningError(f"{place}: {values!r} holds a section. Give each of its keys a leaf instead.")
    for value in values:
        tuples.update(tuple_paths(value, f".{path}"))
    return list(plain(values, place))


def _sampled(given: Any, path: str, tuples: set[str]) -> Sampled:
    place = f"space.{path}"
    function = find_function(given, place)
    try:
        example = function(np.random.default_rng(0))
    except Exception as error:
        raise TuningError(
            f"{place}: the sampling function raised {error!r}. It must take a NumPy Generator."
        ) from error
    _values([example], path, tuples)
    return Sampled(function, place)


def _parse(spec: Any, path: str, tuples: set[str]) -> dict[str, Leaf]:
    """The leaves at or under `path`. The paths of their values' tuples are added to `tuples`."""
    place = f"space.{path}"
    if callable(spec):
        return {path: _sampled(spec, path, tuples)}
    if isinstance(spec, list | tuple):
        return {path: Ordered(_values(spec, path, tuples))}
    if not isinstance(spec, Mapping):
        raise TuningError(
            f"{place}: {spec!r} is not a leaf. Write a list, {{low: 0.1, high: 1.0}}, {{choice: [...]}} or "
            "{sample: module:name}. A fixed value belongs in the config."
        )
    if any(not isinstance(spec.get(key, []), Mapping | list | tuple) for key in ("low", "high")):
        return {path: _range(spec, place)}
    if spec.keys() == {"choice"} and not isinstance(spec["choice"], Mapping):
        return {path: Choice(_values(spec["choice"], path, tuples))}
    if spec.keys() == {"sample"} and not isinstance(spec["sample"], Mapping | list | tuple):
        return {path: _sampled(spec["sample"], path, tuples)}
    leaves: dict[str, Leaf] = {}
    for key, inner in spec.items():
        leaves |= _parse(inner, f"{path}.{text_key(key, place)}", tuples)
    return leaves


class Space:
    """A matrix of codes has a row for each candidate and a column for each leaf, in sorted order."""

    def __init__(self, settings: TuneSettings, base: Config) -> None:
        self._explore, self._frozen = settings.explore, settings.frozen
        self.tuples: set[str] = set()
        parsed = [_parse(spec, key, self.tuples) for key, spec in settings.space.items()]
        self.leaves = dict(sorted((pair for part in parsed for pair in part.items()), key=lambda p: p[0]))
        self.frozen_columns = np.array([self.is_frozen(path) for path in self.leaves], bool)
        flat = flatten(base)
        self.known_keys = list(flat | self.leaves)
        # A base config that leaves all the tuned keys open only supplies the rest.
        self.base_is_member = not self.leaves or any(path in flat for path in self.leaves)
        for path, leaf in self.leaves.items() if self.base_is_member else ():
            if path not in flat:
                raise TuningError(f"space.{path}: the config has no such key. {suggest(path, flat)}")
            if isinstance(leaf, Range) and leaf.integer and isinstance(flat[path], float) and flat[path] % 1:
                raise TuningError(
                    f"space.{path}: whole bounds give whole values, but the config has {flat[path]}. "
                    f"Write low: {float(leaf.low)}."
                )
        for key in settings.frozen:
            if not any(f"{path}.".startswith(f"{key}.") for path in self.known_keys):
                raise TuningError(f"frozen: there is no key {key!r}. {suggest(key, self.known_keys)}")

    def is_frozen(self, path: str) -> bool:
        return any(f"{path}.".startswith(f"{key}.") for key in self._frozen)

    def draw(self, count: int, rng: Generator) -> Array:
        codes = np.empty((count, len(self.leaves)))
        for column, leaf in enumerate(self.leaves.values()):
            codes[:, column] = leaf.draw(count, rng)
        return codes

    def mutate(self, codes: Array, rng: Generator, with_frozen: bool = False) -> Array:
        """Perturb or redraw each value of each row."""
        mutated = codes.copy()
        factors = rng.choice(self._explore.factors, codes.shape)
        redrawn = (rng.random(codes.shape) < self._explore.redraw) | np.isnan(codes)
        for column, leaf in enumerate(self.leaves.values()):
            if with_frozen or not self.frozen_columns[column]:
                mutated[:, column] = leaf.perturb(codes[:, column], factors[:, column], rng)
                mutated[redrawn[:, column], column] = leaf.draw(int(redrawn[:, column].sum()), rng)
        return mutated

    def encode(self, configs: Sequence[Config], nearest: bool = False) -> Array:
        """Codes for nested configs. With `nearest`, a value outside a leaf takes the closest place in it."""
        codes = np.full((len(configs), len(self.leaves)), np.nan)
        for row, flat in enumerate(map(flatten, configs)):
            for column, (path, leaf) in enumerate(self.leaves.items()):
                if (value := flat.get(path, _ABSENT)) is not _ABSENT:
                    codes[row, column] = leaf.place(value) if nearest else leaf.encode(value)
        return codes

    def decode(self, row: Array) -> Config:
        """The dotted values of one row."""
        pairs = zip(self.leaves.items(), row.tolist(), strict=True)
        return {path: leaf.decode(code) for (path, leaf), code in pairs if not math.isnan(code)}

    def features(self, codes: Array) -> Array:
        columns = [leaf.features(codes[:, column]) for column, leaf in enumerate(self.leaves.values())]
        return np.hstack([np.empty((len(codes), 0)), *columns])
