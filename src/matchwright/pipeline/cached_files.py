"""Checks the files in DVC's cache against their hashes. DVC trusts a read-only file, whatever it holds.

This needs only the cache's documented layout: a file is named for its MD5, and a folder is a JSON list of
its files, with a name that ends in .dir.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from matchwright.files import remove
from matchwright.pipeline.progress import say


@dataclass(frozen=True)
class CachedFiles:
    folder: Path  # such as .dvc/cache/files/md5

    def changed_since(self, nanoseconds: int) -> list[str]:
        files = self.folder.glob("??/" + "?" * 30 + "*")
        return [path.parent.name + path.name for path in files if path.stat().st_ctime_ns >= nanoseconds]

    def contents(self, md5: str) -> set[str]:
        """This hash and, for a folder, those of its files."""
        if md5.endswith(".dir"):
            with suppress(OSError, ValueError, LookupError, TypeError):
                return {md5, *(file["md5"] for file in json.loads(self._path(md5).read_bytes()))}
        return {md5}

    def check_output(self, md5: str) -> None:
        """Discard what is damaged of a file or a folder."""
        if not self.discard_damaged([md5]):
            self.discard_damaged(self.contents(md5) - {md5})

    def discard_damaged(self, hashes: Iterable[str]) -> dict[str, str]:
        """Returns the hash that each discarded file really had."""
        damaged = {}
        for expected in hashes:
            path = self._path(expected)
            if not path.is_file():
                continue
            actual = _md5(path)
            if actual != expected.removesuffix(".dir"):
                say(f"warning: {path} in DVC's cache was damaged, and is discarded.")
                remove(path, within=self.folder)
                damaged[expected] = actual
        return damaged

    def _path(self, md5: str) -> Path:
        return self.folder / md5[:2] / md5[2:]


def hashes_in(output: Path) -> set[str]:
    return {_md5(path) for path in (output, *output.rglob("*")) if path.is_file()}


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
