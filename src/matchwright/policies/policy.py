"""A policy is plain data. `rollout.py` puts it to work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from matchwright.data.arrays import NONE, Episodes, Flags, Floats, Indices, owners
from matchwright.data.interests import Interests
from matchwright.data.measures import expected_counts
from matchwright.errors import InputError
from matchwright.policies.forecast import Forecast
from matchwright.problems import Problem, Trait


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Lets a live episode start from ids and capacities alone. Each resource is as it was last seen."""

    resource_ids: tuple[str, ...] = ()
    group: Indices | None = None  # [ids] the index of the group's first resource, or NONE
    topic_ids: tuple[str, ...] = ()
    topics: Flags | None = None  # [ids, topics]
    type_ids: tuple[str, ...] = ()
    interests: Interests | None = None  # [types, topics]
    forecast: int | None = None  # the mean number of arrivals

    @staticmethod
    def of(train: Episodes | None) -> Catalogue:
        """What to remember of some episodes."""
        if train is None:
            return Catalogue()
        last_row = np.zeros(len(train.resource_ids), np.int64)
        np.maximum.at(last_row, train.resource, np.arange(len(train.resource)))
        is_listed = np.bincount(train.resource, minlength=len(last_row)) > 0
        group = None
        if train.group is not None:
            leader_row = train.resource_start[owners(train.resource_start)] + train.group
            leader = np.where(train.group == NONE, NONE, train.resource[leader_row])
            group = np.where(is_listed, leader[last_row], NONE).astype(np.int32)
        has_topics = train.topics is not None
        return Catalogue(
            resource_ids=train.resource_ids,
            group=group,
            topic_ids=train.topic_ids,
            topics=None if train.topics is None else train.topics[last_row] & is_listed[:, None],
            type_ids=train.type_ids if has_topics else (),
            interests=train.interests,
            forecast=round(float(expected_counts(train).mean())),
        )


def slots(known_ids: Sequence[str], episodes: Episodes) -> np.ndarray:
    """[R] each roster row's index in `known_ids`, or their number for an id that is not among them."""
    index = {name: slot for slot, name in enumerate(known_ids)}
    return np.array([index.get(name, len(index)) for name in episodes.resource_ids], np.int64)[
        episodes.resource
    ]


@dataclass(frozen=True, eq=False)
class Guard:
    """The promise `value >= rho x the expert's value - slack`, and the maxima that it assumes."""

    rho: float
    slack: float
    expert: Policy
    unit_uses: bool  # every use is assumed to be 1
    resource_ids: tuple[str, ...]
    largest_rate: Floats  # [ids + 1] worth per unit of use; the last is for any other resource
    largest_use: Floats  # [ids + 1]


@dataclass(frozen=True, eq=False)
class Policy:
    """A rule or a network, with all that was fitted. Arrays per resource follow the catalogue's ids."""

    name: str  # of the rule or network, or its import path
    problem: Problem
    is_rule: bool = True
    catalogue: Catalogue = field(default_factory=Catalogue)
    settings: Mapping[str, Any] = field(default_factory=dict)  # as JSON holds them
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    guard: Guard | None = None
    forecast: Forecast | None = None
    fitted: Mapping[str, np.ndarray] = field(default_factory=dict)  # arrays that are no weights or prices

    def unguarded(self) -> Policy:
        return replace(self, guard=None)

    def with_settings(self, **settings: Any) -> Policy:
        return replace(self, settings={**self.settings, **settings})

    def for_problem(self, problem: Problem) -> Policy:
        """The same policy, playing another variant of its kind of problem."""
        if problem == self.problem:
            return self
        if problem.kind != self.problem.kind:
            raise InputError(
                f"policy {self.name!r} was made for {self.problem}, not for {problem}. "
                f"Choose the problem {self.problem.kind}, or train a policy for {problem.kind}."
            )
        if problem.has(Trait.DURATIONS) != self.problem.has(Trait.DURATIONS) and (self.arrays or self.guard):
            raise InputError(
                f"policy {self.name!r} was made for {self.problem}, not for {problem}. "
                f"Give --returning for both or for neither, or fit a policy for {problem}."
            )
        changed = (problem.traits ^ self.problem.traits) & {Trait.BUNDLES, Trait.MINIMUMS}
        if changed and (self.arrays or self.guard):
            raise InputError(
                f"policy {self.name!r} was made for {self.problem}, not for {problem}. Give --bundles and "
                f"--minimums as it was fitted with, or fit a policy for {problem}."
            )
        if self.guard and (
            problem.must_accept or self.problem.traits & {Trait.KEEPS_BEST, Trait.PARTIAL_USE}
        ):
            raise InputError(
                f"policy {self.name!r} has a guard for {self.problem}, whose promise would not hold in "
                f"{problem}. Play it in its own problem."
            )
        guard = self.guard and replace(self.guard, expert=self.guard.expert.for_problem(problem))
        return replace(self, problem=problem, guard=guard)


class DivergedPolicyError(InputError):
    """A network's score was not a number."""


def diverged_error(policy: Policy) -> InputError:
    """The error to raise when a score is not a number."""
    return DivergedPolicyError(
        f"policy {policy.name!r} gave a score that is not a number. Check the input for values near the "
        "limits of floating point; otherwise its weights have diverged, and it needs training again."
    )
