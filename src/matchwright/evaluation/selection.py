"""The choice of a policy to export, and the record of how it was made.

A long log chooses once, on validation. A short one walks forward: the test is cut into blocks, and before
each the rules are fitted again on all earlier episodes, the network trains on, and the candidate with the
best record so far is chosen. Nothing sees a block before it is played.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.bounds.optima import ratios
from matchwright.data.arrays import Episodes, Floats, Offsets, Splits
from matchwright.data.joining import join_episodes
from matchwright.data.seen import FILE as SEEN_FILE
from matchwright.data.seen import Seen
from matchwright.data.splits import Forecast
from matchwright.data.store import load_episodes
from matchwright.data.travel import with_estimates
from matchwright.data.wall_clock import day_numbers
from matchwright.errors import InputError
from matchwright.evaluation.progress import Mapper, in_turn
from matchwright.evaluation.rollouts import YARDSTICK, Player, forecast_of, outcomes_of
from matchwright.evaluation.statistics import paired_test
from matchwright.evaluation.stress import find_collapse
from matchwright.evaluation.summary import BEST_TO_DATE, WalkRecord
from matchwright.files import check_version, write_json
from matchwright.layout import SPLITS, Layout
from matchwright.policies.guard import guarded
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import check_rule, fit_rule
from matchwright.policies.store import read_policies, read_policy, save_policy, write_policies
from matchwright.training.settings import TrainingConfig

VERSION = 2

_RECORD, _WALK = "selection.json", "walk"
_TRIFLE, _WITHIN_NOISE = 0.002, 0.01
"""How far its mean ratio may lag for a candidate to equal the leader: if the lag is clear, and if not."""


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
    """The exported policy, and how it was chosen."""

    name: str
    policy: Policy
    ratios: dict[str, float]  # the mean of each eligible candidate, on all held-out episodes that it saw
    blocks: tuple[Block, ...] = ()  # of a walk forward
    refitted_on: int = 0  # episodes, after a walk
    forecast: Forecast | None = None  # what the candidates were told; the first release did not record it
    passed_over: Mapping[str, str] = field(default_factory=dict)  # the stress test of each; not stored

    @property
    def label(self) -> str:
        """The name that the verdict and the charts give the exported policy."""
        return self._labelled(self.name)

    def _labelled(self, name: str) -> str:
        return f"{name}+guard" if self.policy.guard else name

    def players(self, candidates: Mapping[str, Policy]) -> dict[str, Player]:
        """Who plays the test. After a walk these are the blocks' policies, since the export has seen it."""
        if not self.blocks:
            policies = {**candidates, self.label: self.policy}
            return {name: Player((policy,)) for name, policy in policies.items()}
        blocks = self.blocks
        block_of = {name: number for number, block in enumerate(blocks) for name in block.episode_ids}
        versions = {name: [block.candidates[name] for block in blocks] for name in blocks[0].candidates}
        versions[self.label] = [guarded(block.candidates[self.name], block.policy.guard) for block in blocks]
        if any(block.choice != self.name for block in blocks):
            versions[self._labelled(BEST_TO_DATE)] = [block.policy for block in blocks]
        return {name: Player(tuple(policies), block_of) for name, policies in versions.items()}

    def walk_record(self, tested: Episodes) -> WalkRecord | None:
        """How the walk went, in the blocks that hold some of the `tested` episodes."""
        ids = set(tested.episode_ids)
        blocks = [block for block in self.blocks if ids.intersection(block.episode_ids)]
        if not blocks:
            return None
        sizes = tuple(len(ids.intersection(block.episode_ids)) for block in blocks)
        return WalkRecord(sizes, tuple(block.choice for block in blocks), self.name, self.refitted_on)


@dataclass(frozen=True)
class FurtherTraining:
    """How a network trains on, before each block and once more for export."""

    config: TrainingConfig
    steps: int


@dataclass(frozen=True)
class Criteria:
    """How to choose. Of equal candidates, the one that is listed first wins."""

    wanted: str = "best"  # a candidate's name, or best for any but the yardstick
    seed: int = 0  # for rules that draw lots, for training, and for the stress tests
    make_guard: Callable[[Episodes], Guard | None] = lambda episodes: None  # from the episodes known by then
    training: FurtherTraining | None = None  # without it, a network stays as it is through a walk

    def eligible(self, names: Iterable[str]) -> list[str]:
        if self.wanted == "best":
            return [name for name in names if name != YARDSTICK]
        return [name for name in names if name == self.wanted]


def values_of(policy: Policy, episodes: Episodes, seed: int) -> Floats:
    """[E] what the policy earns in each episode."""
    return rollout(policy, episodes, seed).value


def choose(
    candidates: Mapping[str, Policy],
    train: Episodes,
    validation: Episodes,
    optimum: Floats,
    criteria: Criteria,
    mapper: Mapper = in_turn,
) -> Selection:
    """Choose once among candidates that were fitted on `train`. `optimum` is of each validation episode."""
    guard = criteria.make_guard(train)
    policies = {name: guarded(candidates[name], guard) for name in criteria.eligible(candidates)}
    players = {name: Player((policy,)) for name, policy in policies.items()}
    outcomes = outcomes_of(players, validation, criteria.seed, mapper)
    record = {name: ratios(outcome.value, optimum) for name, outcome in outcomes.items()}
    name, passed_over = _pick(record, policies, validation, criteria.seed, mapper)
    forecast = forecast_of(validation)
    return Selection(name, policies[name], _means(record), forecast=forecast, passed_over=passed_over)


def walk_forward(
    candidates: Mapping[str, Policy],
    splits: Splits,
    optimum: Floats,
    criteria: Criteria,
    mapper: Mapper = in_turn,
) -> Selection:
    """Refit and choose before each block of the test, and then refit the last choice on the whole log.

    The candidates were fitted on `splits.train`. `optimum` is of each validation and then each test episode.
    """
    log, seed = join_episodes([splits.train, splits.validation, splits.test]), criteria.seed
    first, eligible = len(splits.train), criteria.eligible(candidates)
    starts = [first, *(first + len(splits.validation) + _block_starts(splits.test, splits.blocks)), len(log)]
    # Networks go first: theirs is the longest job, and the rules fill the other workers meanwhile.
    order = sorted(candidates, key=lambda name: candidates[name].is_rule)
    versions, record = dict(candidates), dict.fromkeys(eligible, np.zeros(0))
    blocks: list[Block] = []
    latest, choice = None, ""
    for start, stop in pairwise(starts):  # the validation split, and then each block
        known, part = log.take(np.arange(start)), log.take(np.arange(start, stop))
        guard = criteria.make_guard(known)
        lesson = latest and _Lesson(known, *latest, guard, criteria.training, seed)
        stepped = mapper(_step, [(versions[name], lesson, part, guard, seed) for name in order])
        values = {}
        for name, (version, earned) in zip(order, stepped, strict=True):
            versions[name], values[name] = version, earned
        policies = {name: guarded(versions[name], guard) for name in eligible}
        if latest:
            earnings = tuple(values[choice].tolist())
            blocks.append(Block(part.episode_ids, dict(versions), choice, policies[choice], earnings))
        latest = part, optimum[start - first : stop - first]
        record = {name: np.append(record[name], ratios(values[name], latest[1])) for name in eligible}
        choice, passed_over = _pick(record, policies, part, seed, mapper)

    assert latest is not None
    guard, whole = criteria.make_guard(log), with_estimates(log, log)
    newest = whole.take(np.arange(*starts[-2:]))
    lesson = _Lesson(whole, newest, latest[1], guard, criteria.training, seed)
    [export] = mapper(_refit, [(versions[choice], lesson)])
    forecast = forecast_of(splits.test)
    return Selection(
        choice, guarded(export, guard), _means(record), tuple(blocks), len(log), forecast, passed_over
    )


def _means(record: Mapping[str, Floats]) -> dict[str, float]:
    return {name: float(ratio.mean()) for name, ratio in record.items()}


def _pick(
    record: Mapping[str, Floats], policies: Mapping[str, Policy], past: Episodes, seed: int, mapper: Mapper
) -> tuple[str, dict[str, str]]:
    """The best mean ratio, unless that policy collapses under stress and an equal one does not.

    Also returns the test in which each policy that was passed over collapsed.
    """
    means = _means(record)
    ranked = sorted(means, key=lambda name: -means[name])
    equals = [name for name in ranked if _is_equal(record[name], record[ranked[0]])]
    collapses: dict[str, str] = {}
    if len(equals) > 1:
        for name in equals:
            [test] = mapper(find_collapse, [(policies[name], past, seed)])
            if test is None:
                return name, collapses
            collapses[name] = test
    return ranked[0], {}


def _is_equal(ratio: Floats, leader: Floats) -> bool:
    test = paired_test(leader, ratio)
    return test.difference <= (_TRIFLE if test.finding == "better" else _WITHIN_NOISE)


def _block_starts(test: Episodes, most: int) -> Offsets:
    """Of blocks of whole days, as even as can be."""
    day_starts = np.unique(day_numbers(test), return_index=True)[1]
    return np.array([days[0] for days in np.array_split(day_starts, min(most, len(day_starts)))])


@dataclass(frozen=True)
class _Lesson:
    """What a candidate is refitted on. The newest episodes are among the known ones."""

    known: Episodes
    newest: Episodes
    newest_optimum: Floats
    guard: Guard | None
    training: FurtherTraining | None
    seed: int


def _step(
    policy: Policy, lesson: _Lesson | None, part: Episodes, guard: Guard | None, seed: int
) -> tuple[Policy, Floats]:
    """The candidate refitted, and what it then earns in the next part under the guard."""
    if lesson is not None:
        policy = _refit(policy, lesson)
    return policy, values_of(guarded(policy, guard), part, seed)


def _refit(policy: Policy, lesson: _Lesson) -> Policy:
    known, problem, training = lesson.known, policy.problem, lesson.training
    if policy.is_rule:
        try:
            check_rule(policy.name, problem, known)
        except InputError:  # The log has outgrown the rule, which can still play as it was last fitted.
            return policy
        return fit_rule(policy.name, problem, known, lesson.seed, policy.settings.get("ties", "first"))
    if training is None:
        return policy
    from matchwright.training.trainer import make_trainer

    guard = lesson.guard if policy.guard else None  # It trains under a guard if it did so before.
    trainer = make_trainer(
        known, lesson.newest, lesson.newest_optimum, problem, guard, training.config, lesson.seed
    )
    return trainer.carry_on(policy, training.config, training.steps)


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
    """The folder's selection.json."""
    record: dict[str, Any] = json.loads((folder / _RECORD).read_bytes())
    check_version(folder / _RECORD, record["version"], VERSION)
    return record


def read_selection(folder: Path) -> Selection:
    """What `write_selection` wrote to the folder."""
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


def learned_from(folder: Path) -> Seen | None:
    """What the policy in a folder has learned from, or None if nothing records that.

    A folder with no record of its own may still lie in its project, whose splits then tell.
    """
    if (folder / SEEN_FILE).exists():
        return Seen.read(folder)
    folder = folder.resolve()
    for layout in map(Layout, folder.parents[1:3]):
        splits = {layout.tuned: SPLITS[:2], layout.rivals / folder.name: SPLITS[:1]}.get(folder)
        if folder == layout.policy and (folder / _RECORD).exists():
            splits = SPLITS if read_record(folder).get("blocks") else SPLITS[:2]
        if splits and all(layout.split(name).is_dir() for name in splits):
            seen = Seen()
            for name in reversed(splits):
                episodes = load_episodes(layout.split(name) / "episodes")
                if episodes.time is None and forecast_of(episodes) == "exact":
                    break  # A generator's draws are no evidence against others that look like them.
                seen |= Seen.of(episodes)
            return seen
    return None
