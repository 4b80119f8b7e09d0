"""The project's registered model and its `champion` alias, and moving that by hand. See docs/champion.md."""

from __future__ import annotations

import functools
import getpass
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.files import digests, remove, write_bytes
from matchwright.layout import Layout, find_project
from matchwright.pipeline.fingerprints import own_sources
from matchwright.pipeline.migrations import was_made_by
from matchwright.pipeline.params import load_params, task_of
from matchwright.pipeline.progress import without_password
from matchwright.pipeline.task import Task
from matchwright.pipeline.tracking.client import connect, every_page, find_run, named_errors, search
from matchwright.pipeline.tracking.provenance import digest
from matchwright.pipeline.tracking.store import Store, TrackingError
from matchwright.plugins import code_checksum

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

CHAMPION = "champion"
# Tags of a version
PROJECT, REPLACED, ROLLED_BACK = "project", "replaced", "rolled_back"
MODEL_HASH, CHECKSUM, CODE_CHECKSUM = "policy_hash", "checksum", "code_checksum"


@dataclass(frozen=True)
class Registry:
    """The registered model of one project, whose `name` is `tracking.name`."""

    store: Store
    client: MlflowClient
    name: str

    @functools.cached_property
    def task(self) -> Task:
        return task_of(self.store.root)

    def model(self) -> RegisteredModel | None:
        """None only if MLflow says that there is none. An empty search may be a proxy's empty answer."""
        from mlflow.exceptions import MlflowException

        try:
            model = self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        if not model.name:
            raise self.empty_answer(f"the model {self.name!r}")
        return model

    def versions(self) -> dict[int, ModelVersion]:
        """By number, oldest first."""
        model = self.model()
        if model is None:
            return {}
        listed = every_page(functools.partial(self.client.search_model_versions, f"name = '{self.name}'"))
        found = {int(version.version): version for version in listed}
        if model.latest_versions and not found:
            raise self.empty_answer(f"the versions of {self.name!r}")
        return dict(sorted(found.items()))

    def version(self, number: int) -> ModelVersion:
        """The version of that number, with its present tags."""
        version = self.client.get_model_version(self.name, str(number))
        if not version.name:
            raise self.empty_answer(f"version {number} of {self.name!r}")
        return version

    def champion(self) -> ModelVersion | None:
        """None if there is none yet."""
        model = self.model()
        return self.version(model.aliases[CHAMPION]) if model and CHAMPION in model.aliases else None

    def empty_answer(self, asked_for: str) -> TrackingError:
        """The error for a reply that lacks `asked_for`, though that must be there."""
        return TrackingError(
            f"MLflow at {self.store.shown_uri} gave an empty answer when asked for {asked_for}. "
            "Check the server, and any proxy before it."
        )

    def check_ownership(self) -> str | None:
        """Refuse a model that is another's. Returns the id that it goes by, or None if it has no version."""
        versions = self.versions().values()
        first = next((version for version in versions if MODEL_HASH in version.tags), None)
        if versions and first is None:
            raise TrackingError(
                f"The registered model {self.name!r} was not published by Matchwright, so it is left as it "
                "is. Give the project a name of its own in tracking.name."
            )
        if first is None:
            return None
        layout = Layout(self.store.root)
        ours, owner = layout.read_project_id(), str(first.tags.get(PROJECT, first.run_id))
        is_older_than_ids = ours is None or PROJECT not in first.tags
        is_private = self.store.registry_uri == self.store.local_uri and not self.store.shared_place
        if ours == owner or is_private or (is_older_than_ids and was_made_by(self.store, self.client, first)):
            return owner
        raise TrackingError(
            f"The registered model {self.name!r} belongs to another project, so it is left as it is. Give "
            f"this one a name of its own in tracking.name. If they are one project, write {owner} into "
            f"{layout.project_id}."
        )

    def claim(self) -> str:
        """The project's id, which is written now if it has none. Refuses a model that is another's."""
        layout, owner = Layout(self.store.root), self.check_ownership()
        ours = layout.read_project_id()
        if ours is None:
            ours = owner or uuid.uuid4().hex
            write_bytes(layout.project_id, f"{ours}\n".encode())
        return ours

    def rolled_back(self) -> dict[int, list[ModelVersion]]:
        """By the number of each version that was rolled back: it, and the later ones kept out with it."""
        groups: dict[int, list[ModelVersion]] = {}
        for number, version in self.versions().items():
            if ROLLED_BACK in version.tags:
                origin = version.tags[ROLLED_BACK]
                groups.setdefault(int(origin) if origin.isdecimal() else number, []).append(version)
        return groups

    def settings_of(self, version: ModelVersion) -> str | None:
        """`settings_digest` of the last run that exported `version`, or None if that is lost."""
        first = find_run(self.client, version.run_id) if version.run_id else None
        if first is None:
            return None
        runs = search(self.client, first.info.experiment_id, {"model_version": str(version.version)})
        return self.settings_of_run((runs[0] if runs else first).info.run_id)

    def settings_of_run(self, run_id: str) -> str | None:
        """`settings_digest` of the project as a run stored it, or None if that is lost."""
        if not self.client.list_artifacts(run_id, "project"):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return settings_digest(Path(self.client.download_artifacts(run_id, "project", scratch)))

    def tag(self, version: int, **tags: object) -> None:
        """Set `tags` on the version of the number `version`."""
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, str(version), key, str(value))

    def crown(self, version: int, replaced: int | None) -> None:
        """Move the alias to `version`. A rollback from it goes to `replaced`, if that is given."""
        # The alias moves last, so a crash leaves the old champion in place.
        if replaced is not None:
            self.tag(version, **{REPLACED: replaced})
        self.client.set_registered_model_alias(self.name, CHAMPION, str(version))

    def cached_folder(self, version: ModelVersion) -> Path:
        """Where the local copy of `version` is, if there is one."""
        key = digest([self.store.server_key, self.name, version.creation_timestamp])[:12]
        return self.store.folder / "policies" / f"{version.version}-{key}"

    def model_folder(self, version: ModelVersion) -> Path:
        """A local copy of a version's model, laid out as in MLflow, so that its own code is found."""
        folder = self.cached_folder(version)
        if folder.exists() and not self._is_intact(folder, version):
            remove(folder, within=self.store.folder)
        if not folder.exists():
            self._download(version, folder)
        return folder / "artifacts" / self.task.artifact

    def _download(self, version: ModelVersion, folder: Path) -> None:
        from mlflow.artifacts import download_artifacts

        self.store.create()
        folder.parent.mkdir(exist_ok=True)
        uri = self.client.get_model_version_download_uri(self.name, version.version)
        if not uri:
            raise self.empty_answer(f"the files of version {version.version}")
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            target = str(Path(scratch, "version"))
            copy = Path(download_artifacts(uri, dst_path=target, tracking_uri=self.store.uri))
            if not self._is_intact(copy, version):
                raise TrackingError(
                    f"The files of version {version.version} of {self.name!r} do not match their hash. "
                    f"Restore {without_password(uri)} from a backup, or promote another version."
                )
            remove(copy / "wheels", within=copy)
            with suppress(OSError):  # another process was first
                copy.rename(folder)

    def _is_intact(self, folder: Path, version: ModelVersion) -> bool:
        """A version without a checksum is older than it, and its policy has one of its own."""
        found = checksums(folder, self.task.artifact)
        is_whole = (folder / "MLmodel").is_file() and (folder / "artifacts" / self.task.artifact).is_dir()
        return is_whole and all(version.tags.get(tag, value) == value for tag, value in found.items())


def checksums(folder: Path, artifact: str) -> dict[str, str]:
    """The tags that prove the saved model in `folder` intact: its `artifact`, and its code."""
    return {
        CHECKSUM: digest(digests(folder / "artifacts" / artifact)),
        CODE_CHECKSUM: code_checksum(folder / "code"),
    }


def settings_digest(root: Path) -> str:
    """Stands for how the project in `root` makes a model: its params and own code, but not which days."""
    which_days = task_of(root).which_days
    unread: dict[str, Any] = {"workers": True, "tracking": True, "evaluate": True, "data": which_days}
    settings = load_params(root).model_dump(mode="json", exclude=unread)
    return digest([settings, own_sources(root, settings)])


@contextmanager
def open_registry(root: Path) -> Iterator[Registry]:
    """The registry of the project in `root`. In the block, MLflow's errors become a `TrackingError`."""
    store, name = Store(find_project(root).root), load_params(root).tracking.name
    client = connect(store)
    with named_errors(store):
        yield Registry(store, client, name)


def champion_folder(root: Path) -> tuple[int, Path] | None:
    """The champion of the project in `root`: its number and its model's folder. None if there is none yet."""
    store = Store(root)
    if store.registry_uri == store.local_uri and not store.database.exists():
        return None
    with open_registry(root) as registry:
        registry.check_ownership()
        champion = registry.champion()
        return (int(champion.version), registry.model_folder(champion)) if champion else None


def promote(root: Path, version: int | None = None, reason: str = "") -> tuple[int | None, int]:
    """Make a version the champion, by default the newest. Returns the old and the new one's numbers.

    Choosing an older one counts as rolling the champion back.
    """
    with open_registry(root) as registry:
        newest = _version_numbers(registry)[-1]
        return _override(registry, "promote", newest if version is None else version, reason)


def rollback(root: Path, to: int | None = None, reason: str = "") -> tuple[int | None, int]:
    """As `promote`, by default with the version that the champion replaced."""
    with open_registry(root) as registry:
        numbers, champion = _version_numbers(registry), registry.champion()
        if to is not None:
            return _override(registry, "rollback", to, reason)
        if champion and REPLACED in champion.tags:
            return _override(registry, "rollback", int(champion.tags[REPLACED]), reason, is_undoing=True)
        raise InputError(
            f"The champion of {registry.name!r} replaced no earlier version. Name one with --to. "
            + _choices(numbers)
        )


def _override(
    registry: Registry, command: str, target: int, reason: str, is_undoing: bool = False
) -> tuple[int | None, int]:
    numbers, champion = list(registry.versions()), registry.champion()
    present = int(champion.version) if champion else None
    if target not in numbers:
        raise InputError(f"{registry.name!r} has no version {target}. {_choices(numbers)}")
    if target != present:
        _record_override(registry, command, present, target, reason)
        goes_back = present is not None and (is_undoing or target < present)
        if present is not None and goes_back:  # or the next run would undo it
            registry.tag(present, **{ROLLED_BACK: present})
        # After a rollback it keeps its older link, so that another goes further back.
        registry.crown(target, None if goes_back and command == "rollback" else present)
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
    reason = reason[:1000]
    who, when = _user(), datetime.now(UTC).isoformat(timespec="seconds")
    facts = {"by": who, "at": when, "command": command, "champion": present or "none", "reason": reason}
    registry.tag(target, **{f"override.{key}": value for key, value in facts.items()})
    instead = f" in place of version {present}" if present else ""
    line = f"{when}: {who} made it the champion{instead}, with `matchwright {command}`. {reason}"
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
