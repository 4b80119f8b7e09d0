"""The walk forward: a verdict from few episodes, and an export that has learned from all of them.

The test is cut into blocks. Before each, the rules are fitted again on all earlier episodes, the network
trains on, and the candidate with the best record so far is chosen. Nothing sees a block before it is played.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from matchwright.backtest.players import Mapper, in_turn
from matchwright.backtest.selection import Block, Selection, eligible, values_of
from matchwright.backtest.statistics import ratios
from matchwright.episodes.arrays import Episodes, Floats, Offsets, Splits
from matchwright.episodes.days import day_numbers
from matchwright.episodes.joining import join_episodes
from matchwright.episodes.travel import with_estimates
from matchwright.errors import InputError
from matchwright.learning.settings import TrainingConfig
from matchwright.policies.guard import guarded
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import check_rule, fit_rule

SHARE_OF_TUNING = 1 / 3
"""Before each block the network trains on for this share of the steps that made it."""


@dataclass(frozen=True)
class FurtherTraining:
    """How a network trains on, before each block and once more for export."""

    config: TrainingConfig
    steps: int


@dataclass(frozen=True)
class _Past:
    """All that is known at one point of the walk."""

    episodes: Episodes
    latest: Episodes  # the last of them, whose optimum is known
    optimum: Floats
    guard: Guard | None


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
    held_out = [splits.validation, *map(splits.test.take, cuts)]
    optima = [validation_optimum, *(test_optimum[cut] for cut in cuts)]
    pasts = []
    for number, (latest, optimum) in enumerate(zip(held_out, optima, strict=True)):
        known = join_episodes([splits.train, *held_out[: number + 1]])
        pasts.append(_Past(known, latest, optimum, make_guard(known)))

    versions = _refit_before_each_block(candidates, pasts[:-1], training, seed, mapper)
    guards = [make_guard(splits.train), *(past.guard for past in pasts[:-1])]
    live = {
        name: list(map(guarded, [candidates[name], *versions[name]], guards))
        for name in eligible(candidates, wanted)
    }
    earned = mapper(_values_in_turn, [(policies, held_out, seed) for policies in live.values()])
    values = dict(zip(live, earned, strict=True))

    def mean_ratios(parts: int) -> dict[str, float]:
        optimum = np.concatenate(optima[:parts])
        return {name: float(ratios(np.concatenate(values[name][:parts]), optimum).mean()) for name in live}

    blocks = []
    for number in range(1, len(held_out)):
        choice = _leader(mean_ratios(parts=number))
        blocks.append(
            Block(
                episode_ids=held_out[number].episode_ids,
                candidates={name: policies[number - 1] for name, policies in versions.items()},
                choice=choice,
                policy=live[choice][number],
                values=tuple(values[choice][number].tolist()),
            )
        )
    record = mean_ratios(parts=len(held_out))
    choice, everything = _leader(record), pasts[-1]
    everything = replace(everything, episodes=with_estimates(everything.episodes, everything.episodes))
    [[export]] = mapper(_refit_in_turn, [(versions[choice][-1], [everything], training, seed)])
    return Selection(
        choice, guarded(export, everything.guard), record, tuple(blocks), len(everything.episodes)
    )


def _cut_into_blocks(test: Episodes, most: int) -> list[Offsets]:
    """Blocks of whole days, as even as can be."""
    day_starts = np.unique(day_numbers(test), return_index=True)[1]
    firsts = [days[0] for days in np.array_split(day_starts, min(most, len(day_starts)))]
    return np.split(np.arange(len(test)), firsts[1:])


def _leader(means: dict[str, float]) -> str:
    return max(means, key=means.__getitem__)


def _refit_before_each_block(
    candidates: Mapping[str, Policy],
    pasts: list[_Past],
    training: FurtherTraining | None,
    seed: int,
    mapper: Mapper,
) -> dict[str, list[Policy]]:
    """Networks go first: theirs is the longest job, and the rules' fits fill the other workers meanwhile."""
    names = sorted(candidates, key=lambda name: candidates[name].is_rule)
    refitted = mapper(_refit_in_turn, [(candidates[name], pasts, training, seed) for name in names])
    return {name: refitted[names.index(name)] for name in candidates}


def _refit_in_turn(
    policy: Policy, pasts: list[_Past], training: FurtherTraining | None, seed: int
) -> list[Policy]:
    versions = []
    for past in pasts:
        if policy.is_rule:
            policy = _refit_rule(policy, past.episodes, seed)
        elif training:
            policy = _train_on(policy, past, training, seed)
        versions.append(policy)
    return versions


def _refit_rule(rule: Policy, episodes: Episodes, seed: int) -> Policy:
    try:
        check_rule(rule.name, rule.problem, episodes)
    except InputError:  # The log has outgrown the rule, which can still play as it was last fitted.
        return rule
    return fit_rule(rule.name, rule.problem, episodes, seed, rule.settings.get("ties", "first"))


def _train_on(network: Policy, past: _Past, training: FurtherTraining, seed: int) -> Policy:
    from matchwright.learning.trainer import make_trainer

    guard = past.guard if network.guard else None  # It trains under a guard if it did so before.
    trainer = make_trainer(
        past.episodes, past.latest, past.optimum, network.problem, guard, training.config, seed
    )
    return trainer.carry_on(network, training.config, training.steps)


def _values_in_turn(versions: list[Policy], parts: list[Episodes], seed: int) -> list[Floats]:
    return [values_of(policy, part, seed) for policy, part in zip(versions, parts, strict=True)]
