"""Backups of the files that DVC rewrites in place, of which a kill or a full disk could leave half."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from matchwright.files import remove, write_bytes
from matchwright.layout import Layout


class Backups:
    """Names are of files in the project's own folder. An empty backup stands for no file."""

    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, Layout(root).work / "backups"

    def recover(self) -> None:
        """Put back what a killed command was writing."""
        for backup in self._folder.glob("[!.]*"):
            self._put_back(backup.name)

    @contextmanager
    def guarding(self, name: str) -> Iterator[None]:
        """Undo the block's change to the file, unless the block succeeds."""
        self._take(name)
        try:
            yield
        except BaseException:
            with suppress(OSError):
                self._put_back(name)
            raise
        remove(self._folder / name, within=self._folder)

    @contextmanager
    def undoing(self, name: str) -> Iterator[None]:
        """Undo the block's change to the file in any case."""
        with self.guarding(name):
            yield
            self._put_back(name)

    def _take(self, name: str) -> None:
        file = self._root / name
        write_bytes(self._folder / name, file.read_bytes() if file.exists() else b"")

    def _put_back(self, name: str) -> None:
        backup, file = self._folder / name, self._root / name
        if backup.stat().st_size:
            backup.replace(file)
        else:
            remove(file, within=self._root)
            remove(backup, within=self._folder)
