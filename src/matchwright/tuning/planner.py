"""Plans the next generation in three steps: exploit, sample candidates, and filter them by the cost model."""

from collections.abc import Sequence

import numpy as np

from matchwright.tuning.configs import Config, merged
from matchwright.tuning.cost_model import CostModel, importance
from matchwright.tuning.errors import TuningError
from matchwright.tuning.exploit import Lineup, Origin, Shape
from matchwright.tuning.journal import GenerationEntry, Journal, Picked, TrialPlan
from matchwright.tuning.memory import PastTuning
from matchwright.tuning.sampling import Constraints, Sampler, Vacancy
from matchwright.tuning.settings import TuneSettings
from matchwright.tuning.space import Array, Validator

_TRAINING, _EVALUATION, _EXPLOIT, _SAMPLE, _FILTER = range(5)
_POOL, _FIRST_POOL, _COPY_POOL = 64, 32, 8  # the less the model knows, the less it is left to choose
_CONTROL = 7  # one scout in so many is not the model's pick, which shows what its picks are worth


def _stream(seed: int, generation: int, slot: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(generation, slot, purpose)))


def trial_seeds(seed: int, generation: int, slot: int, stop: int) -> dict[str, int]:
    """A trial's two seeds. All trials that `stop` at one step are scored alike."""
    return {
        "seed": int(_stream(seed, generation, slot, _TRAINING).integers(2**31)),
        "evaluation_seed": int(_stream(seed, stop, 0, _EVALUATION).integers(2**31)),
    }


class Candidates:
    """One generation's candidates. It is no dataclass, since Prefect would search one for futures."""

    def __init__(self, generation: int, lineup: Lineup | None) -> None:
        self.generation, self.lineup = generation, lineup
        self.settled: dict[int, tuple[Config, Picked]] = {}  # the slots that need no new config
        self.pools: dict[int, tuple[Vacancy, Array]] = {}  # the others, with their candidates' codes

    @property
    def count(self) -> int:
        return sum(len(codes) for _, codes in self.pools.values())

    def __repr__(self) -> str:
        return f"{self.count} candidates for {len(self.pools)} vacancies"


class Planner:
    """Makes each generation's plans from the journal so far. The arguments are `Tuner`'s."""

    def __init__(
        self,
        settings: TuneSettings,
        base: Config,
        past: Sequence[PastTuning] = (),
        valid: Validator | None = None,
        warm: bool = False,
        schedule: Sequence[Config] = (),
    ) -> None:
        self._settings, self._warm, self._schedule = settings, warm, schedule
        self._sampler = Sampler(settings, base, valid)
        self.space = self._sampler.space
        self._base = self.space.in_effect(base) if self.space.base_is_member else base
        if settings.keep_base and not self.space.base_is_member:
            raise TuningError("keep_base: the config has none of the space's keys. Give their base values.")
        settings.early_stopping.stopping_rule()
        if not settings.enabled and (fault := Constraints((), (), valid).fault(self._base)):
            raise TuningError(f"config: {fault}. Correct it.")
        self.shape = Shape(settings, self.space.count, self.space.holds(self._base))
        self.is_modelled = settings.enabled and settings.cost_model.enabled and bool(self.space.leaves)
        self._has_kin = any(one.is_kin for one in past)
        # Only scouts can overrule what other tasks say of a start. Without them it picks worse than chance.
        is_usable = self.shape.sends_scouts or self._has_kin
        self._model = CostModel(self.space, [one for one in past if is_usable or one.is_finish])

    def exploit(self, journal: Journal, affordable: float) -> Lineup:
        """Who goes on, and who gives way to a copy. There is time for `affordable` steps."""
        rng = _stream(journal.header.seed, len(journal.generations), 0, _EXPLOIT)
        return self.shape.lineup(journal, affordable, rng)

    def sample(self, journal: Journal, lineup: Lineup) -> Candidates:
        """A pool of candidates for each slot of `lineup` that needs a new config."""
        candidates = Candidates(len(journal.generations), lineup)
        rng = _stream(journal.header.seed, candidates.generation, 0, _SAMPLE)
        scouts = journal.best_first(one for one in journal.scouts() if one.usable)
        for slot, origin in enumerate(lineup.origins):
            if settled := self._settled(journal, origin, slot):
                candidates.settled[slot] = settled
                continue
            if origin.parent:
                inherited = self.space.in_effect(merged(self._base, origin.parent.config))
                vacancy = Vacancy(inherited, mutate=True, has_weights=True)
                count = _POOL if lineup.is_finish else _COPY_POOL
            elif scouts and slot % 2:
                model = scouts[int(rng.integers(max(1, len(scouts) // 8)))]
                vacancy, count = Vacancy(model.config, mutate=True, has_weights=self._warm), _POOL
            else:
                vacancy = Vacancy(self._base, mutate=False, has_weights=self._warm)
                count = _POOL if scouts else _FIRST_POOL
            candidates.pools[slot] = (vacancy, self._sampler.pool(vacancy, count, rng))
        return candidates

    def filter(
        self, journal: Journal, candidates: Candidates, lineup: Lineup
    ) -> tuple[GenerationEntry, list[TrialPlan]]:
        """One config for each slot: the valid candidate that the cost model likes best."""
        header, generation, sampler = journal.header, candidates.generation, self._sampler
        is_fresh = lineup.origins[0].parent is None
        merits = self._merits(journal, candidates, lineup) if self.is_modelled and candidates.pools else {}
        steering = bool(merits)

        picks, rng = dict(candidates.settled), _stream(header.seed, generation, 0, _FILTER)
        sampler.begin(
            [config for config, _ in picks.values()] + [one.config for one in journal.scouts() if is_fresh]
        )
        if not generation and self.space.base_is_member and not picks:
            sampler.reject(sampler.constraints.fault(self._base) or "")
        for slot, (vacancy, codes) in candidates.pools.items():
            picked: Picked = "mutation" if vacancy.mutate else "draw"
            if steering and not self._is_control(generation, slot, is_fresh):
                picked, codes = "model", codes[np.argsort(-merits[slot], kind="stable")]
            picks[slot] = (sampler.first_valid(vacancy, codes, rng), picked)

        configs = [picks[slot][0] for slot in range(len(lineup.origins))]
        predicted = self._model.ranks(configs) if steering and is_fresh else []
        plans = [
            TrialPlan(
                name=f"g{generation:02}-m{slot:02}",
                generation=generation,
                slot=slot,
                parent=origin.parent.name if origin.parent else None,
                config=configs[slot],
                start=origin.parent.stop if origin.parent else 0,
                stop=lineup.stop,
                picked=picks[slot][1],
                predicted_rank=round(predicted[slot], 4) if predicted else None,
                **trial_seeds(header.seed, generation, slot, lineup.stop),
            )
            for slot, origin in enumerate(lineup.origins)
        ]
        ends_scouting = (
            self.is_modelled and lineup.number and generation and not journal.generations[-1].number
        )
        entry = GenerationEntry(
            generation=generation,
            number=lineup.number,
            size=len(plans),
            stop=lineup.stop,
            total=lineup.stop if lineup.stop_reason else header.generations * header.steps,
            candidates=candidates.count,
            rejected=dict(sorted(sampler.rejected.items())),
            steering=steering,
            trust=round(self._model.trust, 4) if candidates.pools and self._model.trust is not None else None,
            persistence=lineup.persistence,
            importance=importance(self.space, *_scouted(journal)) if ends_scouting else {},
            stop_reason=lineup.stop_reason,
        )
        return entry, plans

    def _settled(self, journal: Journal, origin: Origin, slot: int) -> tuple[Config, Picked] | None:
        """The config of a slot that needs no new one."""
        parent, fault = origin.parent, self._sampler.constraints.fault
        if not self._settings.enabled:
            config = self._schedule[len(journal.generations)] if self._schedule else self._base
            return config, "kept" if parent else "base"
        if parent is None:
            is_base = (
                not (journal.generations or slot) and self.space.base_is_member and not fault(self._base)
            )
            return (self._base, "base") if is_base else None
        if not origin.kept:
            return None
        if parent.generation >= journal.header.inherited:
            return parent.config, "kept"
        # The run has gone on, perhaps with another space, which a member then has to mutate into.
        config = self.space.in_effect(merged(self._base, parent.config))
        fits = parent is self.shape.protected(journal) or (
            config == parent.config and self.space.holds(config)
        )
        return (config, "kept") if fits and not fault(config) else None

    def _is_control(self, generation: int, slot: int, is_fresh: bool) -> bool:
        """Whether a slot gets a random pick. Half do where an untested or refuted prior would pick alone."""
        if is_fresh and generation:
            return slot % _CONTROL == _CONTROL // 2
        return slot % 2 == 1 and (not generation or self._model.trust == 0)

    def _merits(self, journal: Journal, candidates: Candidates, lineup: Lineup) -> dict[int, Array]:
        """Of each pool's candidates, if the model knows enough to pick among them."""
        model, is_fresh = self._model, lineup.origins[0].parent is None
        model.learn(*_scouted(journal), refit=is_fresh)
        if (lineup.is_finish or lineup.has_stalled) and model.can_finish:
            judge = model.finishing_merits
        # What scouts and other tasks show is true of a training's start, and misleads a copy.
        elif model.can_pick and (is_fresh or self._has_kin):
            judge = model.merits
        else:
            return {}
        encode = self.space.encode
        return {
            slot: judge(np.where(np.isnan(codes), encode([vacancy.inherited], nearest=True), codes))
            for slot, (vacancy, codes) in candidates.pools.items()
        }


def _scouted(journal: Journal) -> tuple[list[Config], list[float]]:
    """The configs and merits of the first trials: the scouts, or else the first generation."""
    first = journal.peers(0) if journal.generations else []
    judged = [trial for trial in first if trial.ending != "failed"]
    return [trial.config for trial in judged], list(map(journal.merit, judged))
