"""A policy that is ready to decide live, and the one that a service gives to new episodes."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.plugins import import_object, is_import_path
from matchwright.policies.policy import Policy
from matchwright.policies.store import DESCRIPTION_FILE, fingerprint, read_published
from matchwright.serving.adapter import Adapter
from matchwright.serving.edges import EdgeAdapter, OptionAdapter
from matchwright.serving.episode import LiveEpisode, play_through, spec_after
from matchwright.serving.requests import Start, parse, shown
from matchwright.serving.spec import SavedEpisode
from matchwright.serving.trips import trip_adapter

FindChampion = Callable[[], tuple[int, Path] | None]

_ADAPTERS: dict[str, Callable[[Policy], Adapter]] = {
    "edges": EdgeAdapter,
    "options": OptionAdapter,
    "trip": trip_adapter,
}

_log = logging.getLogger(__name__)


def adapter_for(policy: Policy) -> Adapter:
    """The adapter that the environment of `policy` names."""
    return _ADAPTERS[policy.problem.environment.request](policy)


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

    def play(
        self,
        /,
        arrivals: Iterable[Mapping[str, Any]] | None = None,
        forecast: int | None = None,
        **fields: Any,
    ) -> dict[str, Any]:
        """Play a whole episode, with any moves. Returns the `resources` that were chosen, and the `value`.

        Args:
            arrivals: For each, the arguments of `decide`. Its `actual_end` may say by resource when its job
                would really end, which the policy does not see.
            forecast: How many to expect. The policy is not told the list's length, which it would not know.
            **fields: The other arguments of `start`.
        """
        episode = self.start(arrivals=forecast, **fields)
        resources = [decision.resource for decision in play_through(episode, arrivals)]
        return {"resources": resources, "value": episode.status().value}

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


@dataclass(frozen=True)
class ServedPolicy:
    """A policy that has been warmed up."""

    policy: Policy
    fingerprint: str
    version: int | None  # in the registry, if it is the champion
    adapter: Adapter

    def __str__(self) -> str:
        guard = f" under a guard of rho {self.policy.guard.rho:g}" if self.policy.guard else ""
        version = "" if self.version is None else f"version {self.version}, "
        name = self.policy.name if self.policy.is_rule else f"network ({self.policy.name})"
        return f"{version}{name}{guard} for {self.policy.problem}"


def warmed_up(policy: Policy, version: int | None = None) -> ServedPolicy:
    """Import and compile what a `policy` needs before the first request. It has this `version`, if any."""
    for part in [policy] if policy.guard is None else [policy, policy.guard.expert]:
        if is_import_path(part.name):
            import_object(part.name, "policy")
    served = ServedPolicy(policy, fingerprint(policy), version, adapter_for(policy))
    start, arrival = served.adapter.example()
    with suppress(InputError):  # the policy may be choosy about this made-up episode
        LivePolicy(policy, served.fingerprint).start(arrivals=1, start=0, **start).decide(time=0, **arrival)
    return served


@dataclass
class ActivePolicy:
    """The policy that new episodes get. It is replaced whole, so no request sees half of a change."""

    served: ServedPolicy
    folder: Path | None = None  # in the registry
    trouble: str | None = None  # why the champion could not be read, the last time


@contextmanager
def following(find_champion: FindChampion, seconds: float) -> Iterator[ActivePolicy]:
    """Serve what `find_champion` gives, a version and its folder, and look again every so many `seconds`."""
    champion = find_champion()
    if champion is None:
        raise InputError(
            "champion: the project has none yet. Run `matchwright run` first, or serve a policy folder."
        )
    if not (champion[1] / DESCRIPTION_FILE).exists():
        raise InputError(
            f"champion: version {champion[0]} is no matching policy, and `serve` takes no other. "
            "The model of a trainer of your own is served by `mlflow models serve`."
        )
    active = ActivePolicy(warmed_up(read_published(champion[1]), champion[0]), champion[1])
    stop = threading.Event()

    def follow() -> None:
        while not stop.wait(seconds):
            _look(active, find_champion)

    threading.Thread(target=follow, name="champion", daemon=True).start()
    try:
        yield active
    finally:
        stop.set()


def _look(active: ActivePolicy, find_champion: FindChampion) -> None:
    try:
        champion = find_champion()
        if champion is None:
            raise InputError("the registry has no champion")
        version, folder = champion
        # A registry that was restored from a backup gives out the same numbers again.
        if (version, folder) != (active.served.version, active.folder):
            active.served, active.folder = warmed_up(read_published(folder), version), folder
            _log.info("New episodes get %s.", active.served)
        active.trouble = None
    except Exception as error:  # no trouble with the registry may stop the decisions
        if str(error) != active.trouble:
            _log.warning("warning: keeping version %s: %s", active.served.version, error)
        active.trouble = str(error)
