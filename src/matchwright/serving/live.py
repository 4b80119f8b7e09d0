"""A policy that is ready to decide live."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from matchwright.data.arrays import NONE
from matchwright.errors import InputError
from matchwright.policies.dispatch.city import city_of
from matchwright.policies.policy import Policy
from matchwright.policies.store import DESCRIPTION_FILE, read_published
from matchwright.problems import Trait
from matchwright.serving.adapter import Adapter, lacking
from matchwright.serving.edges import EdgeAdapter
from matchwright.serving.episode import LiveEpisode
from matchwright.serving.fields import folded, parse, shown
from matchwright.serving.options import OptionAdapter
from matchwright.serving.points import PointAdapter
from matchwright.serving.requests import Start
from matchwright.serving.spec import Carried, EpisodeSpec
from matchwright.serving.state import SavedEpisode
from matchwright.serving.trips import TripAdapter

_ADAPTERS: dict[str, type[Adapter]] = {"edges": EdgeAdapter, "options": OptionAdapter, "trip": TripAdapter}


def adapter_for(policy: Policy) -> Adapter:
    """The adapter that the environment of `policy` names, or that of its coordinates."""
    city = city_of(policy)
    return (PointAdapter if city and city.travel.cells else _ADAPTERS[policy.problem.environment.request])(
        policy
    )


def load_policy(folder: str | PathLike[str]) -> LivePolicy:
    """Open a stored policy, ready to decide.

    Args:
        folder: A policy folder, such as a project's `models/policy`.
    """
    policy = read_published(Path(folder))
    # The stored checksum is the fingerprint as it was when written, which no later release can change.
    loaded = LivePolicy(policy, json.loads(Path(folder, DESCRIPTION_FILE).read_bytes())["checksum"])
    loaded._folder = Path(folder).absolute()
    return loaded


class LivePolicy:
    """A policy that is ready to decide, as `load_policy` returns it. Any number of episodes can share it."""

    _folder: Path | None = None  # where it was loaded from

    def __init__(self, policy: Policy, fingerprint: str) -> None:
        self._policy, self._fingerprint, self._adapter = policy, fingerprint, adapter_for(policy)

    def __repr__(self) -> str:
        return f"<{'guarded ' if self._policy.guard else ''}policy {self.name!r} for {self.problem}>"

    @property
    def name(self) -> str:
        """The rule's or the network's."""
        return self._policy.name

    @property
    def problem(self) -> str:
        """What it was made for, such as "adwords"."""
        return str(self._policy.problem)

    def start(
        self,
        /,
        capacities: Mapping[Any, float] | None = None,
        arrivals: int | None = None,
        *,
        after: LiveEpisode | None = None,
        **fields: Any,
    ) -> LiveEpisode:
        """Open an episode with full capacities.

        Args:
            capacities: By resource. Ties go to the one that is listed first.
            arrivals: How many to expect; by default, the policy's own forecast.
            after: An earlier episode. Its jobs under way carry over, and so do its roster and its vehicles'
                places, unless others are given.
            **fields: The other fields of `matchwright.serving.requests.Start`, such as `start` and `id`.
        """
        request = parse(Start, {"capacities": capacities, "arrivals": arrivals, **fields})
        if not isinstance(after, LiveEpisode | None):
            raise InputError(
                f"after: {shown(after)} is no episode. Give one that `start` or `restore` returned."
            )
        spec = spec_after(self._adapter, request, after)
        return LiveEpisode(self._adapter, SavedEpisode(self._fingerprint, spec))

    def restore(self, saved: bytes | str | PathLike[str]) -> LiveEpisode:
        """Go on with an episode that this policy started.

        Args:
            saved: The bytes or the file that the episode's `save` made.
        """
        if isinstance(saved, bytes | bytearray | memoryview):
            where, content = "restore", bytes(saved)
        elif not isinstance(saved, str | PathLike):
            raise InputError(f"restore: {shown(saved)} is no saved episode. Give what `save` made.")
        elif Path(saved).is_file():
            where, content = str(saved), Path(saved).read_bytes()
        else:
            raise InputError(f"{saved}: there is no such file. Give the one that `save` wrote.")
        state = SavedEpisode.decode(content, where)
        if state.policy != self._fingerprint:
            raise InputError(
                f"{where}: the episode was saved under policy {state.policy[:12]}, and this is "
                f"{self._fingerprint[:12]}. Load the policy that started it."
            )
        return LiveEpisode(self._adapter, state)


def spec_after(adapter: Adapter, request: Start, earlier: LiveEpisode | None) -> EpisodeSpec:
    """The episode that a `request` describes for an `adapter`, with what an `earlier` one leaves to it."""
    if earlier is None:
        return adapter.start(request)
    if not adapter.problem.has(Trait.SHIFTS):
        raise lacking(adapter.problem, Trait.SHIFTS, "after")
    if earlier._adapter.schema != adapter.schema or not earlier._adapter.problem.has(Trait.SHIFTS):
        raise InputError(
            f"after: that episode is of {earlier._adapter.problem}. Name one of {adapter.problem}."
        )
    with earlier._lock:
        before, statuses = earlier._state.spec, earlier.status().resources
        roster = [replace(one, place=getattr(statuses[one.id], "place", None)) for one in before.resources]
        spec = adapter.start(request, roster)
        assert spec.start is not None and before.start is not None
        if spec.start <= before.start:
            raise InputError(
                f"after: episode {shown(before.id)} did not start before this one. Name one that did."
            )
        jobs = earlier._state.rollout.jobs_after(spec.start)
        ids = {job.step: job.id for job in before.carried} | earlier._log.ids_of({job.step for job in jobs})
    positions = [spec.positions.get(folded(entry.name)) for entry in roster]
    carried = [
        Carried(step, ids.get(job.step), position, job.use, job.ends)
        for step, job in enumerate(jobs, NONE - len(jobs))
        if (position := positions[job.resource]) is not None
    ]
    return replace(spec, carried=tuple(carried))
