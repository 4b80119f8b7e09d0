"""The policy that new episodes get: a fixed one, or whichever is the champion."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from matchwright.errors import InputError
from matchwright.plugins import import_object, is_import_path
from matchwright.policies.policy import Policy
from matchwright.policies.store import DESCRIPTION_FILE, fingerprint, read_published
from matchwright.serving.adapter import Adapter
from matchwright.serving.live import LivePolicy, adapter_for

FindChampion = Callable[[], tuple[int, Path] | None]

_log = logging.getLogger(__name__)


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


class ActivePolicy:
    """Holds the policy that is `served`, and its `folder` in the registry.

    It is replaced whole, so a request on another thread never sees half of a change.
    """

    def __init__(self, served: ServedPolicy, folder: Path | None = None) -> None:
        self.served, self.folder = served, folder
        self.trouble: str | None = None  # why the champion could not be read, the last time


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
