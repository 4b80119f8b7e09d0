"""Asks DVC what is stale and records what ran, so that the flow shares dvc.lock with `dvc repro`.

These are DVC's internal calls. pyproject.toml bounds its version, and a test compares the two locks.
"""

import copy
import functools
import json
import logging
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.telemetry import turn_off_telemetry
from matchwright.workflow.children import own_python_first
from matchwright.workflow.layout import Layout
from matchwright.workflow.locks import HELD_BY_PARENT, ProjectBusyError


class Pipeline:
    """The stages of a project's dvc.yaml. Hold the project's lock while using it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._backups = Layout(root).work / "backups"
        self._params_at_start: dict[str, list[dict[str, Any]]] = {}
        self._commands: dict[str, str | list[str]] = {}
        for backup in self._backups.glob("[!.]*"):
            self._roll_back(backup.name)

    def order(self) -> list[str]:
        """Every stage, in the order of `dvc repro`. This also notes the params that the run starts with."""
        from dvc.repo.reproduce import get_active_graph, plan_repro

        with self._repo() as repo:
            planned = plan_repro(get_active_graph(repo.index.graph), repo.stage.collect("dvc.yaml"))
            stages = [stage for stage in planned if stage.cmd and not stage.frozen]
            self._params_at_start = {stage.addressing: _params(stage) for stage in stages}
            self._commands = {stage.addressing: stage.cmd for stage in stages}
        return list(self._params_at_start)

    def command(self, name: str) -> str | list[str]:
        return self._commands[name]

    def stale(self, names: list[str]) -> list[str]:
        with self._repo() as repo:
            return [name for name in names if repo.stage.get_target(name).changed()]

    def restore(self, name: str) -> bool:
        """Take a stage's outputs from DVC's cache, if it ever ran on the same inputs."""
        from dvc.stage.cache import RunCacheNotFoundError
        from dvc_data.hashfile.hash_info import HashInfo

        with self._repo() as repo:
            stage = repo.stage.get_target(name)
            if stage.changed_stage() or not stage.deps_cached():
                stage.save_deps()
                for output in stage.outs:
                    output.hash_info = HashInfo()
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
        if edited := [path for path, state in self._inputs(name).items() if state != before[path]]:
            raise _edited(", ".join(edited), name)
        self._commit(name)

    def run_command(self, name: str) -> None:
        """Run a stage's `cmd`, as DVC would."""
        with self._repo() as repo:
            stage = repo.stage.get_target(name)
            stage.remove_outs()
        environment = os.environ | own_python_first() | {HELD_BY_PARENT: str(self.root)}
        for command in stage.cmd if isinstance(stage.cmd, list) else stage.cmd.splitlines():
            if status := subprocess.run(command, shell=True, cwd=stage.wdir, env=environment).returncode:
                raise ChildProcessError(f"stage {name}: `{command}` ended with status {status}.")

    def track(self, *folders: Path) -> None:
        """`dvc add` those that changed."""
        with self._repo() as repo:
            for folder in folders:
                record = f"{folder.name}.dvc"
                if not (self.root / record).exists() or repo.stage.load_one(record).changed():
                    with self._guarding(record):
                        repo.add(str(folder), relink=False)

    def check_out(self, folder: Path) -> bool:
        """Make a tracked folder what its .dvc file says, if DVC's cache has that."""
        with self._repo() as repo:
            if not (self.root / f"{folder.name}.dvc").exists():
                return False
            output = repo.stage.load_one(f"{folder.name}.dvc").outs[0]
            if output.meta.nfiles == 0:
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
            elif output.changed_cache():
                return False
            else:
                output.checkout(force=True)
        return True

    def restore_missing_outputs(self) -> None:
        """`dvc repro` deletes a stage's outputs before it runs it, and leaves it so if the stage fails."""
        with self._repo() as repo:
            for stage in repo.stage.collect("dvc.yaml"):
                for output in stage.outs:
                    if output.hash_info and not output.exists and not output.changed_cache():
                        output.checkout()

    def _inputs(self, name: str) -> dict[str, Any]:
        with self._repo() as repo:
            stage = repo.stage.get_target(name)
            if _params(stage) != self._params_at_start[name]:
                raise _edited("params.yaml", name)
            return {str(dependency): dependency.get_hash().value for dependency in stage.deps}

    def _commit(self, name: str) -> None:
        with self._repo() as repo, self._guarding("dvc.lock"):
            repo.commit(name, force=True, relink=False)

    @contextmanager
    def _guarding(self, name: str) -> Iterator[None]:
        """DVC rewrites its files in place, so a kill or a full disk could leave half of one."""
        target = self.root / name
        write_bytes(self._backups / name, target.read_bytes() if target.exists() else b"")
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._roll_back(name)
            raise
        (self._backups / name).unlink()

    def _roll_back(self, name: str) -> None:
        backup, target = self._backups / name, self.root / name
        if backup.stat().st_size:
            backup.replace(target)
        else:
            target.unlink(missing_ok=True)
            backup.unlink()

    @contextmanager
    def _repo(self) -> Iterator[Any]:
        turn_off_telemetry()
        from dvc.exceptions import DvcException
        from dvc.lock import LockError
        from dvc.repo import Repo, lock_repo
        from dvc.scm import SCMError

        if not (self.root / ".dvc").is_dir():
            raise InputError(f"{self.root} has no .dvc folder. Restore it, or run `matchwright dvc init`.")
        _remember_parsed_yaml()
        logging.getLogger("dvc").setLevel(logging.CRITICAL)
        # A project that was copied out of its git repository still runs.
        in_git = any((folder / ".git").exists() for folder in (self.root, *self.root.parents))
        config = {} if in_git else {"core": {"no_scm": True}}
        try:
            # DVC names stages and paths relative to the working folder.
            with chdir(self.root), Repo(str(self.root), config=config) as repo, lock_repo(repo):
                _forget_dead_locks(self.root)
                yield repo
        except LockError as error:
            raise ProjectBusyError(
                f"{self.root}: DVC is working here. Wait for it to end.\n{error}"
            ) from None
        except (DvcException, SCMError) as error:
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            cause = f": {error.__cause__}" if error.__cause__ else ""
            raise InputError(f"DVC: {error}{cause}") from None


@functools.cache
def _remember_parsed_yaml() -> None:
    """DVC parses params.yaml and dvc.lock again for each question, which is most of its time in a run."""
    from dvc.utils import serialize, strictyaml

    parse = serialize.parse_yaml
    remembered = functools.lru_cache(maxsize=16)(parse)

    def parse_once(text: str, path: object, typ: str = "safe") -> Any:
        return copy.deepcopy(remembered(text, path)) if typ == "safe" else parse(text, path, typ)

    strictyaml.parse_yaml = serialize._yaml.parse_yaml = parse_once


def _params(stage: Any) -> list[dict[str, Any]]:
    found = [dependency.read_params() for dependency in stage.params]
    for dependency, values in zip(stage.params, found, strict=True):
        # A params file may be the output of a stage that has yet to run.
        if dependency.exists and (missing := [key for key in dependency.params if key not in values]):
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
        busy.unlink()
