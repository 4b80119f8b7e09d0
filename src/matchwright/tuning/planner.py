"""Plans the next generation. The plan depends only on the journal so far, so a resumed run repeats it."""

import copy
import functools
from collections.abc import Sequence

import numpy as np

from matchwright.tuning.candidates import Batch, Candidates
from matchwright.tuning.configs import Config, find_function
from matchwright.tuning.constraints import Constraints, Validator
from matchwright.tuning.cost_model import CostModel, expected_ranks
from matchwright.tuning.errors import TuningError
from matchwright.tuning.experience import FRESH_RANK, Rows, history_rows, rows_of, standings
from matchwright.tuning.exploit import Origin, choose_parents
from matchwright.tuning.journal import Journal
from matchwright.tuning.plateau import stop_reason
from matchwright.tuning.records import GenerationEntry, Picked, TrialPlan
from matchwright.tuning.sampling import Guide, Sampler, Vacancy, draw_batch
from matchwright.tuning.settings import TuneSettings
from matchwright.tuning.space import Space
from matchwright.tuning.stopping import stopping_rule
from matchwright.tuning.trust import Evidence, evidence_in, held_out_evidence, judge

# Separate streams make a run in which the model never steers exactly plain PBT.
_TRAINING, _EVALUATION, _EXPLOIT, _EXPLORE, _MODEL = range(5)


def _stream(seed: int, generation: int, slot: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(generation, slot, purpose)))


def trial_seeds(seed: int, generation: int, slot: int) -> dict[str, int]:
    return {
        "seed": int(_stream(seed, generation, slot, _TRAINING).integers(2**31)),
        "evaluation_seed": int(_stream(seed, generation, 0, _EVALUATION).integers(2**31)),
    }


class Planner:
    def __init__(
        self,
        settings: TuneSettings,
        base: Config,
        history: Sequence[Journal] = (),
        valid: Validator | None = None,
        warm: bool = False,
    ) -> None:
        self._settings, self._base, self._warm = settings, base, warm
        self.space = Space(settings, base)
        if settings.keep_base and not self.space.base_is_member:
            raise TuningError("keep_base: the config has none of the space's keys. Give their base values.")
        self._constraints = Constraints(settings.constraints, self.space.known_keys, valid)
        stopping_rule(settings.early_stopping)
        if settings.explore.function:
            find_function(settings.explore.function, "explore.function")
        if not settings.enabled and (fault := Constraints((), (), valid).fault(base)):
            raise TuningError(f"config: {fault}. Correct it.")
        self.modelled = settings.enabled and settings.cost_model.enabled
        self.history = history_rows(
            history if self.modelled else (), self.space, settings.cost_model.max_rows
        )

    @functools.cached_property
    def _history_evidence(self) -> list[Evidence]:
        return held_out_evidence(self.history, self.space, self._settings.cost_model) if self.history else []

    def exploit(self, journal: Journal) -> list[Origin]:
        """Whose checkpoint each member of the next generation goes on from."""
        header, generation = journal.header, len(journal.generations)
        if generation <= header.scout_generations:
            return [Origin()] * header.size(generation)
        protected = journal.base_trial() if self._settings.keep_base else None
        rng = _stream(header.seed, generation, 0, _EXPLOIT)
        return choose_parents(journal, self._settings.exploit, rng, protected)

    def sample(self, journal: Journal) -> Candidates:
        """A batch of candidates for each slot that needs a new config."""
        origins = self.exploit(journal)
        parents = [origin.parent for origin in origins]
        candidates = Candidates(len(journal.generations), parents)
        candidates.rows, candidates.trust, candidates.steering = self._knowledge(journal)
        self._settle(candidates, journal, origins)
        for slot, parent in enumerate(parents):
            if slot in candidates.settled:
                continue
            inherited = parent.config if parent else self._base
            vacancy = Vacancy(inherited, mutate=bool(parent), has_weights=bool(parent) or self._warm)
            rng = _stream(journal.header.seed, candidates.generation, slot, _MODEL)
            if candidates.steering and rng.random() >= self._settings.sampling.plain_share:
                model_seed = int(rng.integers(2**31))
            else:
                model_seed, rng = None, _stream(journal.header.seed, candidates.generation, slot, _EXPLORE)
            codes = draw_batch(self.space, vacancy, self._settings.sampling.batch, rng)
            candidates.batches[slot] = Batch(vacancy, codes, rng, model_seed)
        return candidates

    def choose(self, journal: Journal, candidates: Candidates) -> tuple[GenerationEntry, list[TrialPlan]]:
        """The filter: one config for each slot, with the rank that the cost model predicts for it."""
        header, generation, parents = journal.header, candidates.generation, candidates.parents
        ranks = standings(journal)
        start_ranks = np.array([ranks[parent.name] if parent else FRESH_RANK for parent in parents])
        starts = [parent.stop if parent else 0 for parent in parents]
        progress = starts[0] / header.total_steps
        steps = header.scout_steps if generation < header.scout_generations else header.steps

        sampler = Sampler(self._settings, self.space, self._constraints)
        sampler.rejected.update(candidates.rejected)
        picks = {slot: (sampler.take(config), how) for slot, (config, how) in candidates.settled.items()}
        for slot, batch in candidates.batches.items():
            vacancy = batch.vacancy
            plainly: Picked = "mutation" if vacancy.mutate else "draw"
            rng = copy.deepcopy(batch.rng)  # so that a second try of this step gives the same
            if candidates.rows is None or batch.model_seed is None:
                picks[slot] = (sampler.plain_pick(vacancy, rng, batch.codes), plainly)
                continue
            guide = self._guide(candidates.rows, progress, start_ranks[slot], batch.model_seed)
            config = sampler.guided_pick(vacancy, rng, guide, batch.codes)
            if config is not None:
                picks[slot] = (config, "model")
            else:
                rng = _stream(header.seed, generation, slot, _EXPLORE)
                picks[slot] = (sampler.plain_pick(vacancy, rng), plainly)

        configs = [picks[slot][0] for slot in range(len(parents))]
        predictions = self._predictions(candidates.rows, configs, progress, start_ranks)
        plans = [
            TrialPlan(
                name=f"g{generation:02}-m{slot:02}",
                generation=generation,
                slot=slot,
                parent=parent.name if parent else None,
                config=configs[slot],
                start=starts[slot],
                stop=starts[slot] + steps,
                picked=picks[slot][1],
                predicted_rank=predictions[slot][0],
                predicted_config_rank=predictions[slot][1],
                **trial_seeds(header.seed, generation, slot),
            )
            for slot, parent in enumerate(parents)
        ]
        entry = GenerationEntry(
            generation=generation,
            candidates=sampler.candidates,
            rejected=dict(sorted(sampler.rejected.items())),
            steering=candidates.steering,
            trust=None if candidates.trust is None else round(candidates.trust, 4),
            stop_reason=stop_reason(journal, self._settings.plateau),
        )
        return entry, plans

    def _settle(self, candidates: Candidates, journal: Journal, origins: list[Origin]) -> None:
        """Fill the slots that need no new config."""
        if not self._settings.enabled:
            candidates.settled[0] = (self._base, "kept" if origins[0].parent else "base")
        elif candidates.generation > journal.header.scout_generations:
            for slot, origin in enumerate(origins):
                if origin.kept and origin.parent:
                    candidates.settled[slot] = (origin.parent.config, "kept")
        elif candidates.generation:
            candidates.settled = dict(enumerate(self._best_scouts(journal)[: len(origins)]))
        elif self.space.base_is_member:
            if fault := self._constraints.fault(self._base):
                candidates.rejected.append(fault)
            else:
                candidates.settled[0] = (self._base, "base")

    def _best_scouts(self, journal: Journal) -> list[tuple[Config, Picked]]:
        """Their configs start afresh, so that every member of the first generation has the same steps."""
        scouts = journal._leaders()
        best = scouts[: self._settings.scouts.keep]
        if self._settings.keep_base:
            others = [scout for scout in best if scout.picked != "base"]
            best = [scout for scout in scouts if scout.picked == "base"] + others
        return [(scout.config, "base" if scout.picked == "base" else "kept") for scout in best]

    def _knowledge(self, journal: Journal) -> tuple[Rows | None, float | None, bool]:
        """The rows to fit on, if there are enough, the model's trust, and whether it steers."""
        if not self.modelled:
            return None, None, False
        own = rows_of(journal, self.space)
        rows = self.history.then(own) if self.history else own
        if len(rows) < self._settings.cost_model.min_rows:
            return None, None, False
        return rows, *judge(self._history_evidence, evidence_in(own), self._settings.cost_model)

    def _guide(self, rows: Rows, progress: float, start_rank: float, seed: int) -> Guide:
        model = CostModel(rows, self.space, self._settings.cost_model, seed)
        best_first = np.lexsort((-rows.run, abs(rows.progress - progress), -rows.rank))
        return Guide(
            merits=lambda codes: model.lasting_merits(codes, progress, start_rank),
            infeasible=lambda codes: model.infeasible(codes, progress),
            measured=rows.codes[best_first],
        )

    def _predictions(
        self, rows: Rows | None, configs: list[Config], progress: float, start_ranks: np.ndarray
    ) -> list[tuple[float | None, float | None]]:
        if rows is None:
            return [(None, None)] * len(configs)
        model = CostModel(rows, self.space, self._settings.cost_model)
        codes = self.space.encode(configs, nearest=True)
        ranks = expected_ranks(model.merits(codes, progress, start_ranks))
        level = model.config_ranks(codes, progress, start_ranks)
        return list(zip(ranks.round(4).tolist(), level.round(4).tolist(), strict=True))
