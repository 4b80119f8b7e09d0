"""A policy that is ready to decide live. docs/serving.md is the manual."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.policies.policy import Policy
from matchwright.policies.store import DESCRIPTION_FILE, read_published
from matchwright.serving.checks import Id, shown
from matchwright.serving.clock import Time
from matchwright.serving.episode import LiveEpisode
from matchwright.serving.saved_episode import SavedEpisode, decode
from matchwright.serving.spec_reader import SpecReader


def load_policy(folder: str | PathLike[str]) -> LivePolicy:
    """Open a policy folder, such as a project's `models/policy`."""
    policy = read_published(Path(folder))
    # The stored checksum is the fingerprint as it was when written, which no later release can change.
    loaded = LivePolicy(policy, json.loads(Path(folder, DESCRIPTION_FILE).read_bytes())["checksum"])
    loaded._folder = Path(folder).absolute()
    return loaded


class LivePolicy:
    """A policy that is ready to decide. Any number of episodes can share it."""

    _folder: Path | None = None  # where it was loaded from, and `compare` finds what it learned from

    def __init__(self, policy: Policy, fingerprint: str) -> None:
        self._policy, self._fingerprint, self._reader = policy, fingerprint, SpecReader(policy)

    def __repr__(self) -> str:
        return f"<{'guarded ' if self._policy.guard else ''}policy {self.name!r} for {self.problem}>"

    @property
    def name(self) -> str:
        return self._policy.name

    @property
    def problem(self) -> str:
        return str(self._policy.problem)

    def start(
        self,
        capacities: Mapping[Any, float] | None = None,
        arrivals: int | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        id: Id | None = None,
        seed: int | None = None,
        groups: Mapping[Any, str] | None = None,
        topics: Mapping[Any, Iterable[str]] | None = None,
        interests: Mapping[Any, Mapping[str, float]] | None = None,
        features: Mapping[Any, Mapping[str, float | None]] | None = None,
        places: Mapping[Any, Id] | None = None,
        shifts: Mapping[Any, tuple[Time | None, Time | None]] | None = None,
    ) -> LiveEpisode:
        """Open an episode with full capacities. Ties go to the resource that is listed first.

        With `start` the policy reads the clock; without, it counts arrivals. `arrivals` is how many to
        expect. It, `end`, `groups`, `topics` and `interests` default to those of the training data.
        A random rule draws from `id` and `seed` as a backtest does; without either, afresh.
        """
        spec = self._reader.start(
            capacities, arrivals, start=start, end=end, id=id, seed=seed, groups=groups, topics=topics,
            interests=interests, features=features, places=places, shifts=shifts,
        )  # fmt: skip
        return LiveEpisode(self._reader, SavedEpisode(self._fingerprint, spec))

    def restore(self, saved: bytes | str | PathLike[str]) -> LiveEpisode:
        """Go on with an episode, from the bytes or the file that its `save` made."""
        if isinstance(saved, bytes | bytearray | memoryview):
            where, content = "restore", bytes(saved)
        elif not isinstance(saved, str | PathLike):
            raise InputError(f"restore: {shown(saved)} is no saved episode. Give what `save` made.")
        elif Path(saved).is_file():
            where, content = str(saved), Path(saved).read_bytes()
        else:
            raise InputError(f"{saved}: there is no such file. Give the one that `save` wrote.")
        state = decode(content, where)
        if state.policy != self._fingerprint:
            raise InputError(
                f"{where}: the episode was saved under policy {state.policy[:12]}, and this is "
                f"{self._fingerprint[:12]}. Load the policy that started it."
            )
        return LiveEpisode(self._reader, state)
