"""The choice of a policy to export, on validation or by walking forward, and its record."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.data.arrays import Episodes, Floats, Offsets, Splits, offsets
from matchwright.data.days import day_numbers
from matchwright.data.joining import join_episodes
from matchwright.data.splits import Forecast
from matchwright.data.travel import with_estimates
from matchwright.errors import InputError
from matchwright.evaluation.rollouts import BEST_TO_DATE, YARDSTICK, Mapper, Player, forecast_of, in_turn
from matchwright.evaluation.statistics import ratios
from matchwright.evaluation.summary import WalkRecord
from matchwright.files import write_json
from matchwright.formats import check_version
from matchwright.policies.guard import guarded
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import check_rule, fit_rule
from matchwright.policies.sets import read_policies, write_policies
from matchwright.policies.store import read_policy, save_policy
from matchwright.training.settings import TrainingConfig

VERSION = 2
_RECORD, _WALK = "selection.json", "walk"


@dataclass(frozen=True)
class Block:
    """Test episodes that follow one another, and the policies as they stood before the first of them."""

    episode_ids: tuple[str, ...]
    candidates: dict[str, Policy]
    choice: str
    policy: Policy  # the choice, guarded as it would have gone live
    values: tuple[float, ...]  # what that earned in each episode


@dataclass(frozen=True)
class Selection:
    name: str
    policy: Policy
    ratios: dict[str, float]  # the mean of each eligible candidate, on all held-out episodes that it saw
    blocks: tuple[Block, ...] = ()  # of a walk forward
    refitted_on: int = 0  # episodes, after a walk
    forecast: Forecast | None = None  # what the candidates were told; the first release did not record it

    @property
    def label(self) -> str:
        """The name that the verdict goes by."""
        is_steady = all(block.choice == self.name for block in self.blocks)
        return (self.name if is_steady else BEST_TO_DATE) + ("+guard" if self.policy.guard else "")

    def players(self, candidates: Mapping[str, Policy]) -> dict[str, Player]:
        """Who plays the test. After a walk these are the blocks' policies, since the export has seen it."""
        if not self.blocks:
            return {
                name: Player((policy,)) for name, policy in {**candidates, self.label: self.policy}.items()
            }
        block_of = {name: number for number, block in enumerate(self.blocks) for name in block.episode_ids}
        versions = {
            name: [block.candidates[name] for block in self.blocks] for name in self.blocks[0].candidates
        }
        versions[self.label] = [block.policy for block in self.blocks]
        return {name: Player(tuple(policies), block_of) for name, policies in versions.items()}

    def walk_record(self, tested: Episodes) -> WalkRecord | None:
        ids = set(tested.episode_ids)
        blocks = [block for block in self.blocks if ids.intersection(block.episode_ids)]
        if not blocks:
            return None
        sizes = tuple(len(ids.intersection(block.episode_ids)) for block in blocks)
        return WalkRecord(sizes, tuple(block.choice for block in blocks), self.name, self.refitted_on)


def eligible(names: Iterable[str], wanted: str) -> list[str]:
    """`wanted` is a name, or best for all but the yardstick."""
    return [name for name in names if name == wanted or (wanted == "best" and name != YARDSTICK)]


def values_of(policy: Policy, episodes: Episodes, seed: int) -> Floats:
    return rollout(policy, episodes, seed).value


def choose(
    candidates: Mapping[str, Policy],
    validation: Episodes,
    optimum: Floats,
    *,
    wanted: str = "best",
    guard: Guard | None = None,
    seed: int = 0,
    mapper: Mapper = in_turn,
) -> Selection:
    """The candidate with the best mean ratio under the guard. The one listed first wins a tie."""
    policies = {name: guarded(candidates[name], guard) for name in eligible(candidates, wanted)}
    earned = mapper(values_of, [(policy, validation, seed) for policy in policies.values()])
    means = {name: float(ratios(value, optimum).mean()) for name, value in zip(policies, earned, strict=True)}
    best = max(means, key=means.__getitem__)
    return Selection(best, policies[best], means, forecast=forecast_of(validation))


def write_selection(selection: Selection, draft: Path) -> None:
    """`draft` becomes a policy folder, with the record beside the policy. Version 2 adds the walk."""
    save_policy(selection.policy, draft)
    record: dict[str, Any] = {
        "version": 1,
        "selected": selection.name,
        "validation_ratio": selection.ratios,
        "forecast": selection.forecast,
    }
    if selection.blocks:
        record |= {"version": VERSION, "refitted_on": selection.refitted_on, "blocks": []}
    for number, block in enumerate(selection.blocks, 1):
        write_policies(block.candidates, draft / _WALK / str(number) / "candidates")
        save_policy(block.policy, draft / _WALK / str(number) / "policy")
        values = dict(zip(block.episode_ids, block.values, strict=True))
        record["blocks"].append({"choice": block.choice, "values": values})
    write_json(draft / _RECORD, record)


def read_record(folder: Path) -> dict[str, Any]:
    record: dict[str, Any] = json.loads((folder / _RECORD).read_bytes())
    check_version(folder / _RECORD, record["version"], VERSION)
    return record


def read_selection(folder: Path) -> Selection:
    record = read_record(folder)
    blocks = tuple(
        Block(
            episode_ids=tuple(block["values"]),
            candidates=read_policies(folder / _WALK / str(number) / "candidates"),
            choice=block["choice"],
            policy=read_policy(folder / _WALK / str(number) / "policy"),
            values=tuple(block["values"].values()),
        )
        for number, block in enumerate(record.get("blocks", ()), 1)
    )
    return Selection(
        name=record["selected"],
        policy=read_policy(folder),
        ratios=record["validation_ratio"],
        blocks=blocks,
        refitted_on=record.get("refitted_on", 0),
        forecast=record.get("forecast"),
    )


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
