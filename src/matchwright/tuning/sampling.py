"""Finds the config for a vacancy: a valid pool, the best measured configs, evolution, and the pick.

The steps are those of TVM's auto-scheduler.
"""

import json
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from matchwright.tuning.configs import Config, find_function, flatten, plain, with_values
from matchwright.tuning.constraints import Constraints
from matchwright.tuning.errors import TuningError
from matchwright.tuning.leaves import Array
from matchwright.tuning.settings import TuneSettings
from matchwright.tuning.space import Space

log = logging.getLogger("matchwright.tuning")
REPEAT, NO_FEATURES, PREDICTED_INFEASIBLE = "a repeat", "no features", "predicted infeasible"
_MOST_REASONS = 12


@dataclass(frozen=True)
class Vacancy:
    inherited: Config
    mutate: bool  # otherwise draw afresh
    has_weights: bool  # so its frozen keys are settled


@dataclass(frozen=True)
class Guide:
    """What the cost model offers one vacancy."""

    merits: Callable[[Array], Array]
    infeasible: Callable[[Array], Array]
    measured: Array  # codes of tried configs, best first


def draw_batch(space: Space, vacancy: Vacancy, count: int, rng: Generator) -> Array:
    """Unchecked candidates: mutations of the inherited config, or fresh draws."""
    origin = space.encode([vacancy.inherited])
    if vacancy.mutate:
        return space.mutate(origin.repeat(count, axis=0), rng)
    drawn = space.draw(count, rng)
    return np.where(space.frozen_columns, origin, drawn) if vacancy.has_weights else drawn


class Sampler:
    """Fills the vacancies of one generation, and counts what it rejects."""

    def __init__(self, settings: TuneSettings, space: Space, constraints: Constraints) -> None:
        self._settings, self._space, self._constraints = settings.sampling, space, constraints
        custom = settings.explore.function
        self._custom = find_function(custom, "explore.function") if custom else None
        self._taken: set[str] = set()
        self.rejected: Counter[str] = Counter()
        self.candidates = 0

    def take(self, config: Config) -> Config:
        self._taken.add(json.dumps(config, sort_keys=True))
        return config

    def reject(self, reason: str) -> None:
        # A validator's messages may quote values, which would make every reason different.
        crowded = len(self.rejected) >= _MOST_REASONS and reason.startswith("invalid")
        self.rejected["invalid" if crowded and reason not in self.rejected else reason] += 1

    def plain_pick(self, vacancy: Vacancy, rng: Generator, batch: Array | None = None) -> Config:
        """The first valid draw or mutation. Where every one is taken, a repeat is better than none."""
        repeats: list[Config] = []
        if pool := self._pool(vacancy, rng, None, repeats, batch):
            return self.take(pool[0][1])
        if repeats or vacancy.mutate:
            return repeats[0] if repeats else vacancy.inherited
        counts = "; ".join(f"{count} x {reason}" for reason, count in self.rejected.most_common())
        raise TuningError(f"space: no valid config was found. Rejected: {counts}. Loosen the constraints.")

    def guided_pick(
        self, vacancy: Vacancy, rng: Generator, guide: Guide, batch: Array | None = None
    ) -> Config | None:
        """The model's best valid candidate, or None if it rules out all."""
        if not (pool := self._pool(vacancy, rng, guide, [], batch)):
            return None
        codes = np.array([row for row, _ in pool])
        measured = guide.measured[: int(self._settings.measured_share * len(pool))]
        measured = np.where(np.isnan(measured), codes[: len(measured)], measured)
        if vacancy.has_weights:
            measured = np.where(self._space.frozen_columns, codes[0], measured)
        codes, merits = self._evolve(np.vstack([codes, measured]), vacancy, rng, guide)
        # Checking costs far more than scoring, so evolved candidates are checked only from the top down.
        for index in np.argsort(-merits, kind="stable"):
            config = pool[index][1] if index < len(pool) else self._realise(codes[index], vacancy, rng, [])
            if config is not None:
                return self.take(config)
        return None

    def _pool(
        self,
        vacancy: Vacancy,
        rng: Generator,
        guide: Guide | None,
        repeats: list[Config],
        batch: Array | None,
    ) -> list[tuple[Array, Config]]:
        """The valid candidates of `batch`, and of as many more batches as it takes."""
        settings = self._settings
        pool: list[tuple[Array, Config]] = []
        seen: set[bytes] = set()
        target, barren = settings.pool, 0
        while len(pool) < target:
            before = len(pool)
            if batch is None:
                batch = draw_batch(self._space, vacancy, settings.batch, rng)
            faults = self._model_faults(batch, guide)
            for row, fault in zip(batch, faults, strict=True):
                # A custom explore function may make something new of the same row.
                if fault or (row.tobytes() in seen and not (self._custom and vacancy.mutate)):
                    self.reject(fault or REPEAT)
                    continue
                seen.add(row.tobytes())
                if (config := self._realise(row, vacancy, rng, repeats)) is not None:
                    pool.append((row, config))
                    if guide is None or len(pool) >= target:
                        return pool
            batch = None
            barren = barren + 1 if len(pool) == before else 0
            if barren >= settings.barren_batches:
                target, barren = target // 2, 0
                log.info("Sampling is barren: %d valid, new target %d, %s", len(pool), target, self.rejected)
        return pool

    def _model_faults(self, codes: Array, guide: Guide | None) -> list[str]:
        if guide is None:
            return [""] * len(codes)
        infeasible = np.where(guide.infeasible(codes), PREDICTED_INFEASIBLE, "")
        return list(np.where(np.isnan(codes).all(axis=1), NO_FEATURES, infeasible).tolist())

    def _realise(self, row: Array, vacancy: Vacancy, rng: Generator, repeats: list[Config]) -> Config | None:
        """The whole config of a row, if it is valid and new."""
        config = with_values(vacancy.inherited, self._space.decode(row))
        if self._custom and vacancy.mutate:
            config = self._customised(self._custom, config, rng)
        fault = self._constraints.fault(config)
        if not fault and json.dumps(config, sort_keys=True) in self._taken:
            fault = REPEAT
            repeats.append(config)
        if fault:
            self.reject(fault)
            return None
        self.candidates += 1
        return config

    def _customised(self, function: Callable[..., Config], config: Config, rng: Generator) -> Config:
        before = flatten(plain(config, "config"))
        changed = function(config, rng)
        if not isinstance(changed, dict):
            raise TuningError(f"explore.function: it returned {changed!r}. Return the whole config.")
        after = flatten(changed := plain(changed, "explore.function"))
        for key, value in before.items():
            if key not in after:
                raise TuningError(f"explore.function: it dropped {key!r}. Return the whole config.")
            if after[key] != value and self._space.is_frozen(key):
                raise TuningError(f"explore.function: it changed {key!r}, which is frozen. Leave it alone.")
        return changed

    def _evolve(self, codes: Array, vacancy: Vacancy, rng: Generator, guide: Guide) -> tuple[Array, Array]:
        """Every candidate met, starting with `codes`, and their merits."""
        settings = self._settings

        def score(rows: Array) -> Array:
            faults = self._model_faults(rows, guide)
            self.rejected.update(filter(None, faults))
            return np.where([bool(fault) for fault in faults], -np.inf, guide.merits(rows))

        merits, seen = score(codes), {row.tobytes() for row in codes}
        for _ in range(settings.rounds):
            living = np.argsort(-merits, kind="stable")[: settings.population]
            chances = 1 / np.arange(1, len(living) + 1)
            for _ in range(1 + settings.round_retries):
                count = rng.binomial(settings.population, settings.mutated_share)
                parents = codes[rng.choice(living, count, p=chances / chances.sum())]
                children = self._space.mutate(parents, rng, with_frozen=not vacancy.has_weights)
                if fresh := {key: row for row in children if (key := row.tobytes()) not in seen}:
                    break
            else:
                break
            seen.update(fresh)
            rows = np.array(list(fresh.values()))
            codes, merits = np.vstack([codes, rows]), np.concatenate([merits, score(rows)])
        return codes, merits
