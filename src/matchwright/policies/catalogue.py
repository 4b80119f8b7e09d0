"""What a policy remembers of its training data's resources and types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import NONE, Episodes, Flags, Indices, owners
from matchwright.data.interests import Interests
from matchwright.data.measures import expected_counts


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
        """What to remember of some episodes.

        Args:
            train: None gives an empty catalogue.
        """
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
    """[R] each roster row's index in `known_ids`, or their number for an id that is not among them.

    Args:
        known_ids: Those that a policy or its guard knows.
        episodes: Those to play.
    """
    index = {name: slot for slot, name in enumerate(known_ids)}
    return np.array([index.get(name, len(index)) for name in episodes.resource_ids], np.int64)[
        episodes.resource
    ]
