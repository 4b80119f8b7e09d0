"""Plans the next generation. The plan depends only on the journal so far, so a resumed run repeats it."""

import copy
import functools
from collections.abc import Sequence

import numpy as np

from matchwright.tuning.candidates import Batch, Candidates, Parents
from matchwright.tuning.configs import Config, find_function
from matchwright.tuning.constraints import Constraints, Validator
from matchwright.tuning.cost_model import CostModel, expected_ranks
from matchwright.tuning.errors import TuningError
from matchwright.tuning.experience import FRESH_RANK, Rows, history_rows, rows_of, standings
from matchwright.tuning.exploit import choose_parents
from matchwright.tuning.journal import Journal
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

    def parents(self, journal: Journal) -> Parents:
        """The exploit step: whose checkpoint each member of the next generation goes on from."""
        generation = len(journal.generations)
        members = journal.members(generation - 1)
        if not members:
            return [None] * journal.header.population
        rng = _stream(journal.header.seed, generation, 0, _EXPLOIT)
        return choose_parents(members, journal._leaders(), self._settings.exploit, rng)

    def sample(self, journal: Journal, parents: Parents) -> Candidates:
        """A batch of candidates for each slot that needs a new config."""
        candidates = Candidates(len(journal.generations), parents)
        candidates.rows, candidates.trust, candidates.steering = self._knowledge(journal)
        self._settle(candidates, journal)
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
        progress = starts[0] / (header.generations * header.steps)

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
                stop=starts[slot] + header.steps,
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
        )
        return entry, plans

    def _settle(self, candidates: Candidates, journal: Journal) -> None:
        """Fill the slots that need no new config."""
        members, parents = journal.members(candidates.generation - 1), candidates.parents
        if not self._settings.enabled:
            candidates.settled[0] = (self._base, "kept" if parents[0] else "base")
        elif members:
            for member, parent in zip(members, parents, strict=True):
                if parent is member:
                    candidates.settled[member.slot] = (member.config, "kept")
        elif self.space.base_is_member:
            if fault := self._constraints.fault(self._base):
                candidates.rejected.append(fault)
            else:
                candidates.settled[0] = (self._base, "base")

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
