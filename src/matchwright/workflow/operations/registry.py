"""The project's registered model, and its `champion` alias."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.errors import InputError
from matchwright.workflow.fingerprints import own_sources
from matchwright.workflow.layout import find_project
from matchwright.workflow.params_file import load_params
from matchwright.workflow.progress import say
from matchwright.workflow.tracking.client import connect, named_errors
from matchwright.workflow.tracking.provenance import digest
from matchwright.workflow.tracking.runs import request_publishing
from matchwright.workflow.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION = "champion"
REPLACED, ROLLED_BACK, PLUG_INS = "replaced", "rolled_back", "plug_ins"  # tags of a version


@dataclass(frozen=True)
class Verdict:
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

    def exists(self) -> bool:
        return bool(self.client.search_registered_models(f"name = '{self.name}'"))

    def versions(self) -> dict[int, ModelVersion]:
        found: dict[int, ModelVersion] = {}
        token = None
        while True:
            page = self.client.search_model_versions(f"name = '{self.name}'", 1000, page_token=token)
            found |= {int(version.version): version for version in page}
            if not (token := page.token):
                return dict(sorted(found.items()))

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

    def policy_folder(self, version: ModelVersion) -> Path:
        """A local copy of a version's policy, which never changes."""
        from mlflow.artifacts import download_artifacts

        if not (folder := self.cached_folder(version)).exists():
            self.store.create()
            folder.parent.mkdir(exist_ok=True)
            source = self.client.get_model_version_download_uri(self.name, version.version)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                uri = f"{source}/artifacts/policy"
                copy = download_artifacts(uri, dst_path=scratch, tracking_uri=self.store.uri)
                with suppress(OSError):  # another process was first
                    Path(copy).rename(folder)
        return folder

    def has_edited_code(self, version: ModelVersion) -> bool:
        """Whether the project's plug-ins are no longer those that the version was published with."""
        then = version.tags.get(PLUG_INS)
        return bool(then) and then != plug_in_hash(self.store.root, self.policy_folder(version))


def plug_in_hash(root: Path, folder: Path) -> str | None:
    """Of the project's own code that the policy in `folder` runs, if there is any."""
    from matchwright.policies.store import read_policy

    policy = read_policy(folder)
    sources = own_sources(root, [policy.name, policy.guard.expert.name if policy.guard else None])
    return digest(sources) if sources else None


@contextmanager
def open_registry(root: Path) -> Iterator[Registry]:
    store, name = Store(find_project(root).root), load_params(root).tracking.name
    client = connect(store)
    with named_errors(store):
        yield Registry(store, client, name)


def publish(root: Path) -> Verdict | None:
    """Register the project's policy, and make it the champion if it beats the present one.

    None if publishing is off, or if MLflow is down; the user has then been warned.
    """
    if not load_params(root).tracking.publish:
        return None
    verdict = request_publishing(root).get("verdict")
    return Verdict(**verdict) if verdict else None


def champion_folder(root: Path) -> tuple[int, Path] | None:
    """The champion's version and a folder for `load_policy`, or None if there is no champion yet."""
    if (store := Store(root)).is_local and not store.database.exists():
        return None
    with open_registry(root) as registry:
        if (champion := registry.champion()) is None:
            return None
        if registry.has_edited_code(champion):
            _warn_of_edit(champion.version)
        return int(champion.version), registry.policy_folder(champion)


@functools.cache  # a server asks again every few seconds
def _warn_of_edit(version: str) -> None:
    say(
        f"warning: the plug-in of version {version} was edited after it was published, and the edited code "
        "will run. Its own code is among the version's artifacts in MLflow."
    )


def rollback(root: Path, to: int | None = None) -> tuple[int | None, int]:
    """Move the champion to the version that it replaced, or to `to`. Returns the old and the new version."""
    with open_registry(root) as registry:
        versions, champion = registry.versions(), registry.champion()
        present = int(champion.version) if champion else None
        if not versions:
            raise InputError(f"{registry.name!r} has no published policy yet. Run `matchwright run` first.")
        choices = f"Name one with --to; the newest are {', '.join(map(str, list(versions)[-10:]))}."
        if to is None and (champion is None or REPLACED not in champion.tags):
            raise InputError(f"The champion of {registry.name!r} replaced no earlier version. {choices}")
        target = to if to is not None else int(versions[present or 0].tags[REPLACED])
        if target not in versions:
            raise InputError(f"{registry.name!r} has no version {target}. {choices}")
        if target == present:
            return present, target
        is_back = present is not None and (to is None or target < present)
        if present is not None and is_back:
            registry.tag(present, **{ROLLED_BACK: "true"})
        if ROLLED_BACK in versions[target].tags:
            registry.client.delete_model_version_tag(registry.name, str(target), ROLLED_BACK)
        # Stepping back keeps the older link, so that another rollback goes further back.
        registry.crown(target, None if is_back else present)
        return present, target
