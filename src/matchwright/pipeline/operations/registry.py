"""The project's registered model, and its `champion` alias."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.files import digests, remove
from matchwright.layout import find_project
from matchwright.pipeline.operations.protocol import TaskOperations, operations_of
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.progress import say
from matchwright.pipeline.tracking.client import connect, named_errors
from matchwright.pipeline.tracking.provenance import digest
from matchwright.pipeline.tracking.runs import request_publishing
from matchwright.pipeline.tracking.store import Store, TrackingError, without_password

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION = "champion"
# Tags of a version
REPLACED, ROLLED_BACK, PLUG_INS = "replaced", "rolled_back", "plug_ins"
MODEL_HASH, CHECKSUM = "policy_hash", "checksum"


@dataclass(frozen=True)
class Publication:
    """What publishing did. Versions are the registered model's."""

    version: int
    champion: int | None
    promoted: bool
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Registry:
    store: Store
    client: MlflowClient
    name: str

    @functools.cached_property
    def task(self) -> TaskOperations:
        return operations_of(self.store.root)

    def exists(self) -> bool:
        return bool(self.client.search_registered_models(f"name = '{self.name}'"))

    def versions(self) -> dict[int, ModelVersion]:
        found: dict[int, ModelVersion] = {}
        token = None
        while True:
            page = self.client.search_model_versions(f"name = '{self.name}'", 1000, page_token=token)
            found |= {int(version.version): version for version in page}
            token = page.token
            if not token:
                return dict(sorted(found.items()))

    def check_ownership(self) -> None:
        """On a shared server, the name may be that of somebody else's model."""
        versions = self.versions().values()
        if versions and not any(MODEL_HASH in version.tags for version in versions):
            raise TrackingError(
                f"The registered model {self.name!r} was not published by Matchwright, so it is left as it "
                "is. Give the project a name of its own in tracking.name."
            )

    def champion(self) -> ModelVersion | None:
        if not self.exists() or CHAMPION not in self.client.get_registered_model(self.name).aliases:
            return None
        return self.client.get_model_version_by_alias(self.name, CHAMPION)

    def tag(self, version: int, **tags: object) -> None:
        for key, value in tags.items():
            self.client.set_model_version_tag(self.name, str(version), key, str(value))

    def crown(self, version: int, replaced: int | None) -> None:
        # The alias moves last, so a crash leaves the old champion in place.
        if replaced is not None:
            self.tag(version, **{REPLACED: replaced})
        self.client.set_registered_model_alias(self.name, CHAMPION, str(version))

    def cached_folder(self, version: ModelVersion) -> Path:
        key = digest([self.store.server_key, self.name, version.creation_timestamp])[:12]
        return self.store.folder / "policies" / f"{version.version}-{key}"

    def model_folder(self, version: ModelVersion) -> Path:
        """A local copy of a version's files, which never change."""
        folder = self.cached_folder(version)
        if folder.exists() and not _is_intact(folder, version):
            remove(folder, within=self.store.folder)
        if not folder.exists():
            self._download(version, folder)
        return folder

    def _download(self, version: ModelVersion, folder: Path) -> None:
        from mlflow.artifacts import download_artifacts

        self.store.create()
        folder.parent.mkdir(exist_ok=True)
        source = self.client.get_model_version_download_uri(self.name, version.version)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            uri = f"{source}/artifacts/{self.task.artifact}"
            copy = Path(download_artifacts(uri, dst_path=scratch, tracking_uri=self.store.uri))
            if not _is_intact(copy, version):
                raise TrackingError(
                    f"The files of version {version.version} of {self.name!r} do not match their hash. "
                    f"Restore {without_password(uri)} from a backup, or promote another version."
                )
            with suppress(OSError):  # another process was first
                copy.rename(folder)

    def has_edited_code(self, version: ModelVersion) -> bool:
        """Whether the project's plug-ins are no longer those that the version was published with."""
        then = version.tags.get(PLUG_INS)
        return bool(then) and then != self.task.code_hash(self.store.root, self.model_folder(version))


def _is_intact(folder: Path, version: ModelVersion) -> bool:
    """A version without the tag is older than it, and its policy has a checksum of its own."""
    return CHECKSUM not in version.tags or version.tags[CHECKSUM] == digest(digests(folder))


@contextmanager
def open_registry(root: Path) -> Iterator[Registry]:
    store, name = Store(find_project(root).root), load_params(root).tracking.name
    client = connect(store)
    with named_errors(store):
        yield Registry(store, client, name)


def publish(root: Path) -> Publication | None:
    """Register the project's model, and make it the champion if it beats the present one.

    None if publishing is off, or if MLflow is down; the user has then been warned.
    """
    if not load_params(root).tracking.publish:
        return None
    verdict = request_publishing(root).get("verdict")
    return Publication(**verdict) if verdict else None


def champion_folder(root: Path) -> tuple[int, Path] | None:
    """The champion's version and a folder of its files, or None if there is no champion yet."""
    store = Store(root)
    if store.registry_uri == store.local_uri and not store.database.exists():
        return None
    with open_registry(root) as registry:
        champion = registry.champion()
        if champion is None:
            return None
        if registry.has_edited_code(champion):
            _warn_of_edit(champion.version)
        return int(champion.version), registry.model_folder(champion)


@functools.cache  # a server asks again every few seconds
def _warn_of_edit(version: str) -> None:
    say(
        f"warning: the plug-in of version {version} was edited after it was published, and the edited code "
        "will run. Its own code is among the version's artifacts in MLflow."
    )
