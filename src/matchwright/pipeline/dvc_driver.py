"""The adapter for DVC: asks what is stale and records what ran, in the dvc.lock of `dvc repro`.

DVC can only run a stage as a command, and a flow runs it in its own process. So planning, the run cache and
the check of cached files use calls that DVC does not publish. They are all in this file; pyproject.toml
bounds DVC's version, and tests/pipeline/test_dvc_driver.py pins what each must do.
"""

import copy
import functools
import json
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import atomic_file, remove, write_bytes
from matchwright.layout import Layout
from matchwright.pipeline.dvc_cache import CachedFiles, hashes_in, open_repo
from matchwright.pipeline.processes import (
    HELD_BY_PARENT,
    environment_variables,
    own_python_first,
)


@dataclass(frozen=True)
class Stage:
    """A stage of dvc.yaml."""

    command: str | list[str]
    params: list[dict[str, Any]]  # its part of params.yaml when the run began
    upstream: set[str]


class Pipeline:
    """The stages of a project's dvc.yaml. Hold the project's lock while using it.

    Args:
        root: The project's folder.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.stages: dict[str, Stage] = {}  # filled by `order`
        self._open_repo: Any = None
        self._backups = Layout(root).work / "backups"
        for backup in self._backups.glob("[!.]*"):  # of what a killed command was writing
            self._put_back(backup.name)

    def order(self) -> list[str]:
        """Every stage, in the order of `dvc repro`. This also notes the params that the run starts with."""
        from dvc.repo.reproduce import get_active_graph, plan_repro

        with self.open() as repo:
            graph = get_active_graph(repo.index.graph)
            for stage in plan_repro(graph, repo.stage.collect("dvc.yaml")):
                if stage.cmd and not stage.frozen:
                    upstream = {other.addressing for other in plan_repro(graph, [stage]) if other != stage}
                    self.stages[stage.addressing] = Stage(stage.cmd, _params(stage), upstream)
        return list(self.stages)

    def upstream(self, name: str) -> list[str]:
        """The stages whose outputs the stage `name` needs, at any remove."""
        return [other for other in self.stages if name in self.stages and other in self.stages[name].upstream]

    def stale(self, names: list[str]) -> list[str]:
        """Those of the stages `names` whose inputs or outputs differ from dvc.lock."""
        with self.open() as repo:
            return [name for name in names if repo.stage.get_target(name).changed()]

    def restore(self, name: str) -> bool:
        """Take the outputs of stage `name` from DVC's cache, if it has them intact for the same inputs."""
        from dvc.stage.cache import RunCacheNotFoundError, _can_hash
        from dvc_data.hashfile.hash_info import HashInfo

        with self.open() as repo:
            stage = repo.stage.get_target(name)
            if not _can_hash(stage):  # such as a stage with no deps
                return False
            if stage.changed_stage() or not stage.deps_cached():
                stage.save_deps()
                for output in stage.outs:
                    output.hash_info = HashInfo()
            earlier = repo.stage_cache._load(stage) or {}
            hashes = [output.hash_info.value for output in stage.outs]
            hashes += [output.get("md5") for output in earlier.get("outs", [])]
            for md5 in filter(None, hashes):
                _cached_files(repo).check_output(md5)
            try:
                # DVC would delete the outputs first. They must outlast a run that fails.
                repo.stage_cache.restore(stage, dry=True)
            except RunCacheNotFoundError:
                return False
            stage.remove_outs()
            repo.stage_cache.restore(stage)
        self._commit(name)
        return True

    @contextmanager
    def recording(self, name: str) -> Iterator[None]:
        """Record the block as a run of the stage, unless what the stage read was edited meanwhile."""
        before = self._inputs(name)
        yield
        edited = [path for path, state in self._inputs(name).items() if state != before[path]]
        # The stage itself adds to fingerprints.json which files it read.
        edited = [path for path in edited if path != Layout(self.root).fingerprints.name]
        if edited:
            raise _edited(", ".join(edited), name)
        self._commit(name)

    def run_command(self, name: str) -> None:
        """Have DVC run the `cmd` of stage `name`, and record it."""
        from dvc.exceptions import ReproductionError

        variables = own_python_first() | {HELD_BY_PARENT: str(self.root)}
        # DVC records the stage without asking whether its inputs were edited meanwhile, so that is undone.
        with (
            self.recording(name),
            environment_variables(variables),
            self._guarding("dvc.lock", keep_change=False),
            self.open() as repo,
        ):
            try:
                repo.reproduce(name, single_item=True, force=True, no_commit=True)
            except ReproductionError as error:
                raise ChildProcessError(f"stage {name}: {error.__cause__}") from None

    def check_cache(self) -> list[str]:
        """Discard the damaged files that entered or changed in the cache since the last check.

        Outputs that DVC has already made from them go too, and are returned.
        """
        checked = Layout(self.root).work / "cache-checked"
        since = checked.stat().st_mtime_ns if checked.exists() else 0
        with self.open() as repo, atomic_file(checked) as draft:
            draft.touch()  # first, so that a change made during the check is seen by the next
            cache = _cached_files(repo)
            outputs = [output for output in repo.index.outs if output.hash_info and output.exists]
            contents = {output: cache.contents(output.hash_info.value) for output in outputs}
            damaged = cache.discard_damaged(cache.changed_since(since))
            suspects = [output for output in outputs if contents[output] & damaged.keys()]
            spoilt = [one for one in suspects if hashes_in(Path(one.fs_path)) & set(damaged.values())]
            for output in spoilt:
                output.remove()
        return list(map(str, spoilt))

    def track(self, *folders: Path) -> None:
        """`dvc add` those of `folders` that changed."""
        with self.open() as repo:
            for folder in folders:
                record = f"{folder.name}.dvc"
                if not (self.root / record).exists() or repo.stage.load_one(record).changed():
                    with self._guarding(record):
                        repo.add(str(folder), relink=False)

    def check_out(self, folder: Path) -> bool:
        """Make the tracked `folder` what its .dvc file says, if DVC's cache has that."""
        with self.open() as repo:
            if not (self.root / f"{folder.name}.dvc").exists():
                return False
            output = repo.stage.load_one(f"{folder.name}.dvc").outs[0]
            _cached_files(repo).check_output(output.hash_info.value)
            if output.meta.nfiles == 0:
                remove(folder, within=self.root)
                folder.mkdir()
            elif output.changed_cache():
                return False
            else:
                output.checkout(force=True)
        return True

    def restore_missing_outputs(self) -> None:
        """`dvc repro` deletes a stage's outputs before it runs it, and leaves it so if the stage fails."""
        with self.open() as repo:
            for stage in repo.stage.collect("dvc.yaml"):
                for output in stage.outs:
                    if output.hash_info and not output.exists:
                        _cached_files(repo).check_output(output.hash_info.value)
                        if not output.changed_cache():
                            output.checkout()

    def _inputs(self, name: str) -> dict[str, Any]:
        with self.open() as repo:
            stage = repo.stage.get_target(name)
            if _params(stage) != self.stages[name].params:
                raise _edited("params.yaml", name)
            return {str(dependency): dependency.get_hash().value for dependency in stage.deps}

    def _commit(self, name: str) -> None:
        with self.open() as repo, self._guarding("dvc.lock"):
            repo.commit(name, force=True, relink=False)

    @contextmanager
    def _guarding(self, name: str, keep_change: bool = True) -> Iterator[None]:
        """DVC rewrites its files in place, so a kill or a full disk could leave half of one."""
        file = self.root / name
        write_bytes(self._backups / name, file.read_bytes() if file.exists() else b"")
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._put_back(name)
            raise
        if not keep_change:
            self._put_back(name)
        remove(self._backups / name, within=self._backups)

    def _put_back(self, name: str) -> None:
        """An empty backup stands for no file."""
        backup = self._backups / name
        if backup.stat().st_size:
            backup.replace(self.root / name)
        else:
            remove(self.root / name, within=self.root)
            remove(backup, within=self._backups)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """DVC's repository, locked. Calls in the block share it, which saves opening it again."""
        if self._open_repo is not None:
            yield self._open_repo
            return
        with chdir(self.root), open_repo(self.root) as repo:  # DVC's paths start at the working folder
            from dvc.repo import lock_repo

            _remember_parsed_yaml()
            with lock_repo(repo):
                _forget_dead_locks(self.root)
                self._open_repo = repo
                try:
                    yield repo
                finally:
                    self._open_repo = None


@functools.cache
def _remember_parsed_yaml() -> None:
    """DVC parses params.yaml and dvc.lock again for each question, which is most of its time in a run."""
    from dvc.utils import serialize, strictyaml

    parse = serialize.parse_yaml
    remembered = functools.lru_cache(maxsize=16)(parse)

    def parse_once(text: str, path: object, typ: str = "safe") -> Any:
        return copy.deepcopy(remembered(text, path)) if typ == "safe" else parse(text, path, typ)

    strictyaml.parse_yaml = serialize._yaml.parse_yaml = parse_once


def _cached_files(repo: Any) -> CachedFiles:
    return CachedFiles(Path(repo.cache.local.path))


def _params(stage: Any) -> list[dict[str, Any]]:
    found = [dependency.read_params() for dependency in stage.params]
    for dependency, values in zip(stage.params, found, strict=True):
        # A params file may be the output of a stage that has yet to run.
        missing = [key for key in dependency.params if key not in values]
        if dependency.exists and missing:
            raise InputError(
                f"{dependency}: {missing[0]} is missing, and stage {stage.name} in dvc.yaml reads it. "
                "Add it; a section may be left empty, as {}."
            )
    return [
        values for values, source in zip(found, stage.params, strict=True) if str(source) == "params.yaml"
    ]


def _edited(what: str, stage: str) -> InputError:
    return InputError(f"{what} changed during the run, so stage {stage} is not recorded. Run again.")


def _forget_dead_locks(root: Path) -> None:
    """A kill can leave DVC's list of busy paths half written, which stops every later command."""
    busy = root / ".dvc" / "tmp" / "rwlock"
    try:
        json.loads(busy.read_bytes())
    except FileNotFoundError:
        pass
    except ValueError:
        remove(busy, within=busy.parent)
