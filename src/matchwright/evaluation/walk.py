"""The walk forward: a verdict from few episodes, and an export that has learned from all of them.

The test is cut into blocks. Before each, the rules are fitted again on all earlier episodes, the network
trains on, and the candidate with the best record so far is chosen. Nothing sees a block before it is played.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from matchwright.data.arrays import Episodes, Floats, Offsets, Splits, offsets
from matchwright.data.days import day_numbers
from matchwright.data.joining import join_episodes
from matchwright.data.travel import with_estimates
from matchwright.errors import InputError
from matchwright.evaluation.players import Mapper, in_turn
from matchwright.evaluation.selection import Block, Selection, eligible, values_of
from matchwright.evaluation.statistics import ratios
from matchwright.evaluation.told import forecast_of
from matchwright.policies.guard import guarded
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import check_rule, fit_rule
from matchwright.training.settings import TrainingConfig

SHARE_OF_TUNING = 1 / 3
"""Before each block the network trains on for this share of the steps that made it."""


@dataclass(frozen=True)
class FurtherTraining:
    """How a network trains on, before each block and once more for export."""

    config: TrainingConfig
    steps: int


@dataclass(frozen=True)
class _Log:
    """The whole log. Part 0 is the validation split, and the blocks follow."""

    episodes: Episodes
    starts: Offsets  # of each part, and then the end
    optima: list[Floats]  # of each part

    def before(self, part: int) -> Episodes:
        return self.episodes.take(np.arange(self.starts[part]))

    def part(self, part: int) -> Episodes:
        return self.episodes.take(np.arange(self.starts[part], self.starts[part + 1]))


def walk_forward(
    candidates: Mapping[str, Policy],
    splits: Splits,
    validation_optimum: Floats,
    test_optimum: Floats,
    *,
    training: FurtherTraining | None = None,
    wanted: str = "best",
    make_guard: Callable[[Episodes], Guard | None] = lambda episodes: None,
    seed: int = 0,
    mapper: Mapper = in_turn,
) -> Selection:
    """`candidates` were fitted on `splits.train`. Without `training`, a network stays as it is."""
    cuts = _cut_into_blocks(splits.test, splits.blocks)
    optima = [validation_optimum, *(test_optimum[cut] for cut in cuts)]
    starts = len(splits.train) + offsets([len(optimum) for optimum in optima])
    log = _Log(join_episodes([splits.train, splits.validation, splits.test]), starts, optima)
    guards = [make_guard(log.before(part)) for part in range(len(optima))]

    # Networks go first: theirs is the longest job, and the rules fill the other workers meanwhile.
    names = sorted(candidates, key=lambda name: candidates[name].is_rule)
    walked = mapper(_walk_one, [(candidates[name], log, guards, training, seed) for name in names])
    versions = {name: walked[names.index(name)][0] for name in candidates}
    values = {name: walked[names.index(name)][1] for name in eligible(candidates, wanted)}

    def mean_ratios(parts: int) -> dict[str, float]:
        optimum = np.concatenate(optima[:parts])
        return {name: float(ratios(np.concatenate(values[name][:parts]), optimum).mean()) for name in values}

    blocks = []
    for part in range(1, len(optima)):
        choice = _leader(mean_ratios(parts=part))
        blocks.append(
            Block(
                episode_ids=log.episodes.episode_ids[starts[part] : starts[part + 1]],
                candidates={name: policies[part] for name, policies in versions.items()},
                choice=choice,
                policy=guarded(versions[choice][part], guards[part]),
                values=tuple(values[choice][part].tolist()),
            )
        )
    record = mean_ratios(parts=len(optima))
    choice, guard = _leader(record), make_guard(log.episodes)
    log = replace(log, episodes=with_estimates(log.episodes, log.episodes))
    [export] = mapper(_refit, [(versions[choice][-1], log, len(optima), guard, training, seed)])
    told = forecast_of(splits.test)
    return Selection(choice, guarded(export, guard), record, tuple(blocks), len(log.episodes), told)


def _cut_into_blocks(test: Episodes, most: int) -> list[Offsets]:
    """Blocks of whole days, as even as can be."""
    day_starts = np.unique(day_numbers(test), return_index=True)[1]
    firsts = [days[0] for days in np.array_split(day_starts, min(most, len(day_starts)))]
    return np.split(np.arange(len(test)), firsts[1:])


def _leader(means: dict[str, float]) -> str:
    return max(means, key=means.__getitem__)


def _walk_one(
    policy: Policy, log: _Log, guards: list[Guard | None], training: FurtherTraining | None, seed: int
) -> tuple[list[Policy], list[Floats]]:
    """For each part, the candidate as it stood before it, and what that earned there under the guard."""
    versions, values = [], []
    for part, guard in enumerate(guards):
        if part:
            policy = _refit(policy, log, part, guard, training, seed)
        versions.append(policy)
        values.append(values_of(guarded(policy, guard), log.part(part), seed))
    return versions, values


def _refit(
    policy: Policy, log: _Log, part: int, guard: Guard | None, training: FurtherTraining | None, seed: int
) -> Policy:
    """On all episodes before the part."""
    if policy.is_rule:
        return _refit_rule(policy, log.before(part), seed)
    if training is None:
        return policy
    from matchwright.training.trainer import make_trainer

    guard = guard if policy.guard else None  # It trains under a guard if it did so before.
    latest, optimum = log.part(part - 1), log.optima[part - 1]
    trainer = make_trainer(log.before(part), latest, optimum, policy.problem, guard, training.config, seed)
    return trainer.carry_on(policy, training.config, training.steps)


def _refit_rule(rule: Policy, episodes: Episodes, seed: int) -> Policy:
    try:
        check_rule(rule.name, rule.problem, episodes)
    except InputError:  # The log has outgrown the rule, which can still play as it was last fitted.
        return rule
    return fit_rule(rule.name, rule.problem, episodes, seed, rule.settings.get("ties", "first"))
