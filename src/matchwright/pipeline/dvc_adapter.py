"""The adapter for DVC: what is stale, recording what ran in the dvc.lock of `dvc repro`, and its cache.

DVC's commands run a stage only as a process, take no bare hashes, and hash no folder without storing it. So
this file uses its Python objects. pyproject.toml bounds DVC's version, and
tests/pipeline/test_dvc_adapter.py pins what each call must do.
"""

import copy
import functools
import hashlib
import json
import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import atomic_file, remove, write_bytes, write_json
from matchwright.layout import Layout
from matchwright.pipeline.processes import (
    HELD_BY_PARENT,
    ProjectBusyError,
    environment_variables,
    git,
    own_python_first,
    turn_off_telemetry,
)
from matchwright.pipeline.progress import say


@dataclass(frozen=True)
class Stage:
    """A stage of dvc.yaml."""

    command: str | list[str]
    params: list[dict[str, Any]]  # its part of params.yaml when the run began
    upstream: set[str]


class Pipeline:
    """The stages of a project's dvc.yaml. Hold the project's lock while using it."""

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
        from dvc.stage.cache import RunCacheNotFoundError
        from dvc_data.hashfile.hash_info import HashInfo

        with self.open() as repo:
            stage = repo.stage.get_target(name)
            if stage.changed_stage() or not stage.deps_cached():
                stage.save_deps()
                for output in stage.outs:
                    output.hash_info = HashInfo()
            try:
                # DVC would delete the outputs first. They must outlast a run that fails.
                repo.stage_cache.restore(stage, dry=True)
                earlier = repo.stage_cache._load(stage) or {}  # No public call says what would be restored.
                hashes = [output.hash_info.value for output in stage.outs]
                for md5 in filter(None, [*hashes, *(one.get("md5") for one in earlier.get("outs", []))]):
                    if _discard_damaged(repo, _contents(repo, md5)):
                        return False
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
            cached = Path(repo.cache.local.path).glob("??/" + "?" * 30 + "*")
            changed = [path.parent.name + path.name for path in cached if path.stat().st_ctime_ns >= since]
            outputs = [output for output in repo.index.outs if output.hash_info and output.exists]
            contents = {output: _contents(repo, output.hash_info.value) for output in outputs}
            damaged = _discard_damaged(repo, changed)
            suspects = [output for output in outputs if contents[output] & damaged.keys()]
            spoilt = []
            for output in suspects:
                files = filter(Path.is_file, [Path(output.fs_path), *Path(output.fs_path).rglob("*")])
                if not set(damaged.values()).isdisjoint(map(_md5, files)):
                    output.remove()
                    spoilt.append(str(output))
        return spoilt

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
            if output.meta.nfiles == 0:
                remove(folder, within=self.root)
                folder.mkdir()
            elif not _is_cached(repo, output):
                return False
            else:
                output.checkout(force=True)
        return True

    def restore_missing_outputs(self) -> None:
        """`dvc repro` deletes a stage's outputs before it runs it, and leaves it so if the stage fails."""
        with self.open() as repo:
            for stage in repo.stage.collect("dvc.yaml"):
                for output in stage.outs:
                    if output.hash_info and not output.exists and _is_cached(repo, output):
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

    strictyaml.parse_yaml = parse_once
    serialize.LOADERS[".yaml"] = lambda path, fs, **_: parse_once(fs.read_text(path, encoding="utf-8"), path)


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


@contextmanager
def open_repo(root: Path) -> Iterator[Any]:
    """DVC's repository in `root`. In the block, DVC's errors become ours."""
    turn_off_telemetry()
    from dvc.exceptions import DvcException
    from dvc.lock import LockError
    from dvc.repo import Repo
    from dvc.scm import SCMError

    if not (root / ".dvc").is_dir():
        raise InputError(f"{root} has no .dvc folder. Restore it, or run `matchwright dvc init`.")
    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    # A project that was copied out of its git repository still runs.
    in_git = any((folder / ".git").exists() for folder in (root, *root.parents))
    try:
        with Repo(str(root), config={} if in_git else {"core": {"no_scm": True}}) as repo:
            yield repo
    except LockError as error:
        raise ProjectBusyError(f"{root}: DVC is working here. Wait for it to end.\n{error}") from None
    except (DvcException, SCMError) as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise InputError(f"DVC: {error}{cause}") from None


@contextmanager
def logged_by(logger: logging.Logger) -> Iterator[list[logging.LogRecord]]:
    """The records of `logger` in the block, for what DVC only logs."""
    handler = BufferingHandler(capacity=2**62)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def start_dvc(folder: Path, cache: Path | None = None, *, in_git: bool = False) -> None:
    """Make a scratch `folder` a DVC project, which may share the `cache` of another."""
    settings = f"[core]\n    no_scm = {not in_git}\n    analytics = false\n    check_update = false\n"
    if cache:
        settings += f"[cache]\n    dir = '''{cache}'''\n"
    write_bytes(folder / ".dvc" / "config", settings.encode())
    write_bytes(folder / ".dvcignore", b"__pycache__\n/.work\n/mlflow/store\n")


def cache_folder(root: Path) -> Path:
    """Where the DVC cache of the project in `root` is."""
    with open_repo(root) as repo:
        return Path(repo.cache.local_cache_dir)


def hash_of(root: Path, path: str) -> str:
    """The hash that DVC would lock for `path` in the project `root`. It takes no lock, so a stage may ask."""
    from dvc_data.hashfile.build import build
    from dvc_data.hashfile.db import HashFileDB
    from dvc_objects.fs import localfs

    nowhere = HashFileDB(localfs, str(root / ".dvc" / "tmp"))
    return str(build(nowhere, str(root / path), localfs, "md5", dry_run=True)[2].hash_info.value)


def inside(folder: Path, relative: str) -> Path:
    """The path `relative` in `folder`. One that leads out of it is refused."""
    path = (folder / relative).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"The run names the path {relative!r}, which is outside its project.")
    return path


def copy_out(root: Path, md5: str, target: Path) -> bool:
    """Write the file or folder `md5` from the cache, or else the default remote. False if neither has it."""
    with open_repo(root) as repo:
        if not _fetch(repo, md5, target):
            return False
        if not md5.endswith(".dir"):
            return True
        entries = json.loads(target.read_bytes())
        remove(target, within=target.parent)
        target.mkdir()
        return all(_fetch(repo, entry["md5"], inside(target, entry["relpath"])) for entry in entries)


def _fetch(repo: Any, md5: str, target: Path) -> bool:
    target.parent.mkdir(parents=True, exist_ok=True)
    damaged = None
    for source in _sources(repo):
        path = source.oid_to_path(md5)
        if not source.fs.exists(path):
            continue
        with source.fs.open(path, "rb") as stored, target.open("wb") as file:
            shutil.copyfileobj(stored, file)
        if _md5(target) == md5.removesuffix(".dir"):
            return True
        damaged = path
    if damaged:
        raise InputError(f"{damaged} does not match its hash, so it is damaged. Restore it from a backup.")
    return False


def _sources(repo: Any) -> Iterator[Any]:
    yield repo.cache.local
    if repo.config["core"].get("remote"):
        try:
            remote = repo.cloud.get_remote_odb()
        except ImportError as error:  # which names the package
            raise InputError(f"DVC's remote cannot be read: {error}. Install it with pip.") from None
        yield remote


def collect_garbage(root: Path, kept: Iterable[str], *, dry_run: bool) -> int | None:
    """`dvc gc` all that neither the hashes `kept`, the workspace, a commit nor an experiment needs.

    Returns the bytes, or None for a cache outside the project, which other projects may share.
    """
    with open_repo(root) as repo, tempfile.TemporaryDirectory() as references:
        caches = [Path(cache.path) for _, cache in repo.cache.by_scheme() if cache]
        if not all(cache.is_absolute() and cache.resolve().is_relative_to(root) for cache in caches):
            return None
        has_commits = not repo.config["core"].get("no_scm") and not repo.scm.no_commits
        _write_references(Path(references), kept, Path(repo.cache.local_cache_dir), in_git=has_commits)
        scope = {"all_commits": has_commits, "all_experiments": has_commits, "repos": [references]}
        logger = logging.getLogger("dvc_data.hashfile.gc")
        logger.setLevel(logging.INFO)
        logger.propagate = False
        with logged_by(logger) as removals:
            repo.gc(workspace=True, force=True, dry=True, **scope)
        unused = {Path(record.getMessage().removeprefix("Removing ")) for record in removals}
        size = sum(path.stat().st_size for path in unused)
        if unused and not dry_run:
            repo.gc(workspace=True, force=True, **scope)
        return size


def _write_references(folder: Path, hashes: Iterable[str], cache: Path, *, in_git: bool) -> None:
    """A project that names each hash, for `dvc gc --projects`. DVC asks it for its commits too."""
    if in_git:
        git(folder, "init", "--quiet").check_returncode()
    start_dvc(folder, cache, in_git=in_git)
    # Only the workspace's own ignore file counts here, or a global one could hide the references.
    write_bytes(folder / ".gitignore", b"!*.dvc\n")
    outputs = [{"md5": md5, "hash": "md5", "path": f"kept-{md5}"} for md5 in sorted(hashes)]
    write_json(folder / "kept.dvc", {"outs": outputs})


# DVC trusts a read-only file in its cache, whatever it holds. These check by the cache's documented layout: a
# file is named for its MD5, and a folder is a JSON list of its files, with a name that ends in .dir.


def _cached(repo: Any, md5: str) -> Path:
    return Path(repo.cache.local.path, md5[:2], md5[2:])


def _contents(repo: Any, md5: str) -> set[str]:
    """`md5` and, for a folder, the hashes of its files."""
    if md5.endswith(".dir"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            return {md5, *(file["md5"] for file in json.loads(_cached(repo, md5).read_bytes()))}
    return {md5}


def _discard_damaged(repo: Any, hashes: Iterable[str]) -> dict[str, str]:
    """Returns the hash that each discarded file really had."""
    damaged = {}
    for expected in hashes:
        path = _cached(repo, expected)
        if path.is_file() and (actual := _md5(path)) != expected.removesuffix(".dir"):
            say(f"warning: {path} in DVC's cache was damaged, and is discarded.")
            remove(path, within=path.parent)
            damaged[expected] = actual
    return damaged


def _is_cached(repo: Any, output: Any) -> bool:
    _discard_damaged(repo, _contents(repo, output.hash_info.value))
    return not output.changed_cache()


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
