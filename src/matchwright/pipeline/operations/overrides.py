"""Moving the champion by hand. The new champion's tags and description say who overrode what."""

from __future__ import annotations

import getpass
import socket
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.errors import InputError
from matchwright.pipeline.operations.registry import REPLACED, ROLLED_BACK, Registry, open_registry

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion


def promote(root: Path, version: int | None = None, reason: str = "") -> tuple[int | None, int]:
    """Make `version`, by default the newest, the champion. Returns the old and the new version."""
    with open_registry(root) as registry:
        numbers, champion = _version_numbers(registry), registry.champion()
        present = int(champion.version) if champion else None
        target = numbers[-1] if version is None else version
        if target not in numbers:
            raise InputError(f"{registry.name!r} has no version {target}. {_choices(numbers)}")
        if target != present:
            _record_override(registry, "promote", present, target, reason)
            if present is not None and target < present:  # or the next run would undo it
                registry.tag(present, **{ROLLED_BACK: present})
            registry.crown(target, present)
        return present, target


def rollback(root: Path, to: int | None = None, reason: str = "") -> tuple[int | None, int]:
    """Move the champion to the version that it replaced, or to `to`. Returns the old and the new version."""
    with open_registry(root) as registry:
        numbers, champion = _version_numbers(registry), registry.champion()
        present = int(champion.version) if champion else None
        if to is not None:
            target = to
        elif champion and REPLACED in champion.tags:
            target = int(champion.tags[REPLACED])
        else:
            raise InputError(
                f"The champion of {registry.name!r} replaced no earlier version. Name one with --to. "
                + _choices(numbers)
            )
        if target not in numbers:
            raise InputError(f"{registry.name!r} has no version {target}. {_choices(numbers)}")
        if target == present:
            return present, target
        _record_override(registry, "rollback", present, target, reason)
        if present is not None and (to is None or target < present):
            registry.tag(present, **{ROLLED_BACK: present})
            registry.crown(target, None)  # it keeps its older link, so another rollback goes further back
        else:
            registry.crown(target, present)
        return present, target


def _version_numbers(registry: Registry) -> list[int]:
    registry.check_ownership()
    numbers = list(registry.versions())
    if not numbers:
        raise InputError(f"{registry.name!r} has no published version yet. Run `matchwright run` first.")
    return numbers


def _choices(numbers: list[int]) -> str:
    return f"The newest versions are {', '.join(map(str, numbers[-10:]))}."


def _record_override(registry: Registry, command: str, present: int | None, target: int, reason: str) -> None:
    client, name = registry.client, registry.name
    version = registry.version(target)
    registry.model_folder(version)  # a version whose files are lost or damaged must not become the champion
    who, when = _user(), datetime.now(UTC).isoformat(timespec="seconds")
    facts = {
        "by": who,
        "at": when,
        "command": command,
        "champion": present or "none",
        "reason": reason[:1000],
    }
    registry.tag(target, **{f"override.{key}": value for key, value in facts.items()})
    instead = f" in place of version {present}" if present else ""
    line = f"{when}: {who} made it the champion{instead}, with `matchwright {command}`. {reason[:1000]}"
    description = f"{version.description or ''}\n\n{line}".strip()
    client.update_model_version(name, str(target), description[-5000:])
    _readmit(registry, version)


def _readmit(registry: Registry, chosen: ModelVersion) -> None:
    """Let a version compete again, and its settings too, unless a later version of them was rolled back."""
    number, groups = int(chosen.version), registry.rolled_back()
    settings = registry.settings_of(chosen) if groups else None
    for origin, group in groups.items():
        numbers = [int(version.version) for version in group]
        if number in numbers or (origin < number and registry.settings_of(group[-1]) == settings):
            for one in numbers:
                registry.client.delete_model_version_tag(registry.name, str(one), ROLLED_BACK)


def _user() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = "unknown"
    return f"{name}@{socket.gethostname()}"
