"""A file's bytes without their compression, its size, and its text."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from matchwright.episodes.limits import ALWAYS_UNPACKED, MOST_UNPACKING
from matchwright.episodes.tables.notes import Notes
from matchwright.errors import InputError

_BLOCK = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Compression is told by content, since downloads are often unpacked without being renamed."""
    with path.open("rb") as raw:
        start = raw.read(10)
        raw.seek(0)
        if not re.match(rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|PK\x03\x04", start):
            yield raw
            return
        import bz2
        import gzip
        import lzma
        import zipfile
        import zlib

        try:
            unpacked: Any
            if start.startswith(b"PK"):
                unpacked = _only_member(zipfile.ZipFile(raw), path)
            else:
                unpacked = {b"\x1f": gzip, b"B": bz2, b"\xfd": lzma}[start[:1]].open(raw)
            with unpacked:
                yield unpacked
        except (
            OSError,
            EOFError,
            zlib.error,
            lzma.LZMAError,
            zipfile.BadZipFile,
            NotImplementedError,
        ) as error:
            raise InputError(f"{path}: the file cannot be unpacked ({error}). Export it again.") from None


def _only_member(archive: Any, path: Path) -> IO[bytes]:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not Path(member.filename).name.startswith(".")
    ]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise InputError(f"{path}: this archive is locked, or holds other than one file. Unpack it first.")
    return archive.open(members[0])


def blocks(path: Path) -> Iterator[bytes]:
    """The unpacked file, in blocks that end between two characters."""
    most, size = max(ALWAYS_UNPACKED, MOST_UNPACKING * path.stat().st_size), 0
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            while not block[-1:].isascii() and len(block) < _BLOCK + 1000 and (more := stream.read(4)):
                block += more
            size += len(block)
            if size > most:
                raise InputError(
                    f"{path}: the file is past the limit of unpacking to {MOST_UNPACKING} times its size. "
                    "If it is a table, unpack it first."
                )
            yield block


@dataclass(frozen=True)
class Survey:
    """What one quick pass over a file finds, so that one past a limit is refused before it is parsed."""

    size: int
    lines: int
    sample: bytes  # the first block that is not plain ASCII


def survey(path: Path, most_lines: float, most_size: float) -> Survey:
    """Stops as soon as a limit is passed."""
    size, lines, sample = 0, 0, b""
    if path.stat().st_size > most_size:
        return Survey(path.stat().st_size, lines, sample)
    for block in blocks(path):
        size, lines = size + len(block), lines + block.count(b"\n")
        if not sample and not block.isascii():
            sample = block
        if lines > most_lines or size > most_size:
            break
    return Survey(size, lines, sample)


def decoded(sample: bytes) -> tuple[str, str]:
    """The encoding that a sample is valid in, and its text. A sample valid in none is taken for UTF-8."""
    from charset_normalizer import from_bytes

    # With no chunk to judge, validity alone decides. Ids are no language, and would mislead its statistics.
    match = from_bytes(sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    return ("utf-8", "") if match is None else (codecs.lookup(match.encoding).name, str(match))


def find_encoding(path: Path, sample: bytes, stated: str | None, notes: Notes) -> str:
    """A stated encoding is obeyed. One that may garble accents gets a doubt, stated or not."""
    if not sample:
        return stated or "utf-8"
    found, text = decoded(sample)
    if stated and text and found.startswith("utf") and not codecs.lookup(stated).name.startswith("utf"):
        notes.doubt(
            "stated-encoding",
            f"{path} is valid {found}, and is read as {stated}. If accents are wrong, save all tables in "
            "one encoding.",
        )
    if not stated and not found.startswith("utf"):
        example = next(line for line in text.splitlines(keepends=True) if not line.isascii())
        notes.doubt(
            "guessed-encoding",
            f"{path} is not UTF-8 and was read as {found}, as in {example.strip()[:60]!r}. "
            "If that is wrong, give --encoding.",
        )
    return stated or found


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Every line ends in a line feed, whatever the file has, and the first has no byte order mark."""
    with open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding, newline=None)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeError as error:
            raise InputError(
                f"{path}: the text is not {encoding} ({getattr(error, 'reason', error)}). "
                "If it is a table, give its encoding with --encoding, or save it as UTF-8."
            ) from None
