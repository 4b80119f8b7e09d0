"""The choice of a policy to export, and the record of how it was made."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matchwright.data.arrays import Episodes, Floats
from matchwright.data.splits import Forecast
from matchwright.evaluation.players import Mapper, Player, in_turn
from matchwright.evaluation.plays import BEST_TO_DATE, YARDSTICK
from matchwright.evaluation.statistics import ratios
from matchwright.evaluation.summary import WalkRecord
from matchwright.evaluation.told import forecast_of
from matchwright.files import write_json
from matchwright.formats import check_version
from matchwright.policies.guard import guarded
from matchwright.policies.play import play
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.sets import read_policies, write_policies
from matchwright.policies.store import read_policy, save_policy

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
    return play(policy, episodes, seed).value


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
