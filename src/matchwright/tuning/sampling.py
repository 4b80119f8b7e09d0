"""New configs: a pool of candidates for each vacancy, and the best valid one from it."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from pydantic import ValidationError

from matchwright.tuning.configs import Config, find_function, flatten, function_name, is_number, plain
from matchwright.tuning.errors import TuningError
from matchwright.tuning.settings import Function, TuneSettings
from matchwright.tuning.space import Array, Choice, Ordered, Space, Validator, condition

REPEAT, RESHAPED = "a repeat", "changes a frozen key"
_MOST_REASONS = 12
_BATCH, _MOST_BATCHES = 256, 32  # of further candidates, while a pool holds no valid one
_MOST_REPEATS = 64  # before a repeat is better than none


class Constraints:
    """The settings' `given` constraints on the dotted `keys`, and the caller's own check, `valid`."""

    def __init__(self, given: Sequence[Function], keys: Collection[str], valid: Validator | None) -> None:
        self._given, self._valid = given, valid
        self._conditions = [
            condition(one, keys, f"constraints[{index}]", if_absent=True) for index, one in enumerate(given)
        ]

    def fault(self, config: Config) -> str | None:
        """Why `config` is not valid, if it is not."""
        for given, holds in zip(self._given, self._conditions, strict=True):
            if not holds(config):
                return f"breaks {given if isinstance(given, str) else function_name(given)}"
        try:
            verdict = self._valid(config) if self._valid else None
        except ValidationError as error:
            first = error.errors()[0]
            return f"invalid: {'.'.join(map(str, first['loc']))} {first['msg']}"
        except ValueError as error:
            return f"invalid: {error}"
        return "invalid" if verdict is not None and not verdict else None


@dataclass(frozen=True)
class Vacancy:
    """A slot that needs a new config."""

    inherited: Config
    mutate: bool  # otherwise draw afresh
    has_weights: bool  # so its frozen keys are settled


class Sampler:
    """Checks the space and its constraints, and draws candidates that obey them and `valid`."""

    def __init__(self, settings: TuneSettings, base: Config, valid: Validator | None) -> None:
        self.space = Space(settings, base)
        self.constraints = Constraints(settings.constraints, self.space.known_keys, valid)
        custom = settings.explore.function
        self._custom = find_function(custom, "explore.function") if custom else None
        self._taken: set[str] = set()
        self.rejected: Counter[str] = Counter()
        if settings.constraints and settings.enabled:
            self._refuse_shut_out(Constraints(settings.constraints, self.space.known_keys, None), base)

    def begin(self, taken: list[Config]) -> None:
        """Start on a generation, which should not repeat the configs that are `taken`."""
        self._taken, self.rejected = set(map(_identity, taken)), Counter()

    def pool(self, vacancy: Vacancy, count: int, rng: Generator) -> Array:
        """The codes of unchecked candidates: mutants of the inherited config, or fresh draws."""
        origin = self.space.encode([vacancy.inherited])
        if vacancy.mutate:
            codes = self.space.mutate(origin.repeat(count, axis=0), rng)
        else:
            codes = self.space.draw(count, rng)
        if vacancy.has_weights:
            known = flatten(vacancy.inherited)
            is_set = [path in known or not vacancy.mutate for path in self.space.leaves]
            # NaN leaves the inherited value.
            codes[:, self.space.frozen_columns & np.array(is_set, bool)] = np.nan
        return codes

    def first_valid(self, vacancy: Vacancy, pool: Array, rng: Generator) -> Config:
        """The first candidate that is valid and new, from `pool` or else from further draws."""
        repeats: list[Config] = []
        shape = self._shape(vacancy.inherited) if vacancy.mutate and vacancy.has_weights else None
        for row in self._rows(vacancy, pool, rng):
            config = self.space.config(vacancy.inherited, row)
            if self._custom and vacancy.mutate:
                config = self._customised(self._custom, config, rng)
            fault = self.constraints.fault(config)
            if shape is not None and self._shape(config) != shape:
                fault = RESHAPED  # through a `when`
            if not fault and _identity(config) not in self._taken:
                self._taken.add(_identity(config))
                return config
            self.reject(fault or REPEAT)
            if not fault and len(repeats := [*repeats, config]) == _MOST_REPEATS:
                break
        if repeats:
            return repeats[0]
        if vacancy.mutate and not self.constraints.fault(vacancy.inherited):
            return vacancy.inherited
        counts = "; ".join(f"{count} x {reason}" for reason, count in self.rejected.most_common())
        raise TuningError(f"space: no valid config was found. Rejected: {counts}. Loosen the constraints.")

    def reject(self, reason: str) -> None:
        # A validator's messages may quote values, which would make every reason different.
        crowded = len(self.rejected) >= _MOST_REASONS and reason.startswith("invalid")
        self.rejected["invalid" if crowded and reason not in self.rejected else reason] += 1

    def _rows(self, vacancy: Vacancy, pool: Array, rng: Generator) -> Iterator[Array]:
        yield from pool
        for _ in range(_MOST_BATCHES):
            yield from self.pool(vacancy, _BATCH, rng)

    def _shape(self, config: Config) -> Config:
        return {key: value for key, value in flatten(config).items() if self.space.is_frozen(key)}

    def _customised(self, function: Callable[..., Config], config: Config, rng: Generator) -> Config:
        before = flatten(plain(config, "config"))
        changed = function(config, rng)
        if not isinstance(changed, dict):
            raise TuningError(f"explore.function: it returned {changed!r}. Return the whole config.")
        after = flatten(changed := plain(changed, "explore.function"))
        for key, value in before.items():
            if key not in after:
                raise TuningError(f"explore.function: it dropped {key!r}. Return the whole config.")
            if after[key] != value and self.space.is_frozen(key):
                raise TuningError(f"explore.function: it changed {key!r}, which is frozen. Leave it alone.")
        return changed

    def _refuse_shut_out(self, constraints: Constraints, base: Config) -> None:
        """Raise for a named option that is never valid, though the others often are."""
        options = {
            column: leaf
            for column, leaf in enumerate(self.space.leaves.values())
            if isinstance(leaf, Choice)
            or (isinstance(leaf, Ordered) and not any(map(is_number, leaf.values)))
        }
        unseen = {(column, index) for column, leaf in options.items() for index in range(len(leaf.values))}
        faults: list[str | None] = []
        codes = self.space.draw(_BATCH * _MOST_BATCHES * bool(unseen), np.random.default_rng(0))
        for row in codes:
            faults.append(constraints.fault(self.space.config(base, row)))
            if not faults[-1] and not (unseen := unseen - {(column, row[column]) for column in options}):
                return
        for column, index in sorted(unseen):
            # With so many valid draws, chance would have given it twenty.
            if faults.count(None) >= 20 * len(options[column].values):
                reasons = Counter(
                    fault for fault, row in zip(faults, codes, strict=True) if row[column] == index
                )
                path, value = list(self.space.leaves)[column], options[column].values[index]
                raise TuningError(
                    f"space.{path}: {value!r} would never be tried, since it {reasons.most_common(1)[0][0]}. "
                    "Drop it, or give a key that only some options use a condition, such as "
                    f'{{low: 0.1, high: 0.9, when: "{path} != {value!r}"}}.'
                )


def _identity(config: Config) -> str:
    return json.dumps(config, sort_keys=True)
