"""The policy that new episodes get: a fixed one, or whichever is the champion."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.plugins import import_object, is_import_path
from matchwright.policies.policy import Policy
from matchwright.policies.store import DESCRIPTION_FILE, fingerprint, read_published
from matchwright.problems import Trait
from matchwright.serving.episode import LiveEpisode
from matchwright.serving.saved_episode import SavedEpisode
from matchwright.serving.spec_reader import SpecReader, feature_names

FindChampion = Callable[[], tuple[int, Path] | None]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedPolicy:
    policy: Policy
    fingerprint: str
    version: int | None
    reader: SpecReader

    def __str__(self) -> str:
        guard = f" under a guard of rho {self.policy.guard.rho:g}" if self.policy.guard else ""
        version = "" if self.version is None else f"version {self.version}, "
        return f"{version}{self.policy.name}{guard} for {self.policy.problem}"


def warmed_up(policy: Policy, version: int | None = None) -> ServedPolicy:
    """Import and compile what the policy needs now, rather than during the first request."""
    for part in [policy] if policy.guard is None else [policy, policy.guard.expert]:
        if is_import_path(part.name):
            import_object(part.name, "policy")
    served = ServedPolicy(policy, fingerprint(policy), version, SpecReader(policy))
    if policy.problem.has(Trait.PLACES):
        start: dict[str, Any] = {"capacities": None}
        arrival: dict[str, Any] = dict.fromkeys(("origin", "destination"), served.reader.places.ids[0])
        arrival |= {"value": 1.0, "duration": 1.0}
    else:
        roster = policy.settings.get("roster") or ["any"]
        start = {
            "capacities": dict(
                zip(roster, policy.settings.get("capacities") or [1] * len(roster), strict=True)
            ),
            "topics": dict.fromkeys(roster, ()),
            "interests": {"any": {}},
            "features": dict.fromkeys(roster, dict.fromkeys(feature_names(policy, "resource"))),
        }
        arrival = {"edges": {}, "type": "any", "features": dict.fromkeys(feature_names(policy, "arrival"))}
    with suppress(InputError):  # the policy may be choosy about this made-up episode
        spec = served.reader.start(arrivals=1, start=0, **start)
        LiveEpisode(served.reader, SavedEpisode(served.fingerprint, spec)).decide(time=0, **arrival)
    return served


class ActivePolicy:
    """`served` is replaced whole, so a request on another thread never sees half of a change."""

    def __init__(self, served: ServedPolicy, folder: Path | None = None) -> None:
        self.served, self.folder = served, folder
        self.trouble: str | None = None  # why the champion could not be read, the last time


@contextmanager
def following(find_champion: FindChampion, seconds: float) -> Iterator[ActivePolicy]:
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
