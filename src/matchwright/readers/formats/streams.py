"""A file's bytes without their compression, its size, and its text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from matchwright.data.limits import ALWAYS_UNPACKED, MOST_UNPACKING
from matchwright.errors import InputError
from matchwright.readers.notes import Notes

_BLOCK = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not Path(member.filename).name.startswith(".")
        ]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise InputError(
                f"{path}: this archive is locked, or holds other than one file. Unpack it first."
            )
        return archive.open(members[0])


# By a file's first bytes, since downloads are often unpacked without being renamed.
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"PK\x03\x04": _open_zip,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as raw:
        start = raw.peek(10)
        unpack = next((unpack for mark, unpack in _UNPACKERS.items() if re.match(mark, start)), None)
        if unpack is None:
            yield raw
            return
    try:
        with unpack(path) as unpacked:
            yield unpacked
    except _DAMAGE as error:
        raise InputError(f"{path}: the file cannot be unpacked ({error}). Export it again.") from None


def blocks(path: Path) -> Iterator[bytes]:
    """The unpacked file, in blocks that end between two characters."""
    most, size = max(ALWAYS_UNPACKED, MOST_UNPACKING * path.stat().st_size), 0
    with _open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            for _ in range(250):
                if block[-1:].isascii():
                    break
                block += stream.read(4)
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
        size += len(block)
        lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if not sample and not block.isascii():
            sample = block
        if lines > most_lines or size > most_size:
            break
    return Survey(size, lines, sample)


def find_encoding(path: Path, sample: bytes, stated: str | None, notes: Notes) -> str:
    """A stated encoding is obeyed. One that may garble accents gets a doubt, stated or not."""
    if not sample:
        return stated or "utf-8"
    from charset_normalizer import from_bytes

    # With no chunk to judge, validity alone decides. Ids are no language, and would mislead its statistics.
    match = from_bytes(sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    is_unicode = match is not None and match.encoding.startswith("utf")
    if stated:
        if is_unicode and not codecs.lookup(stated).name.startswith("utf"):
            notes.doubt(
                "stated-encoding",
                f"{path} is valid Unicode, and is read as {stated}. If accents are wrong, save all tables in "
                "one encoding.",
            )
        return stated
    if match is None:
        raise _not_text(path, "utf-8, utf-16, utf-32 or cp1252")
    if not is_unicode:
        example = next(line for line in str(match).splitlines(keepends=True) if not line.isascii())
        notes.doubt(
            "guessed-encoding",
            f"{path} is not UTF-8 and was read as {match.encoding}, as in {example.strip()[:60]!r}. "
            "If that is wrong, give --encoding.",
        )
    return codecs.lookup(match.encoding).name


def _not_text(path: Path, encoding: str) -> InputError:
    return InputError(
        f"{path}: the text is not {encoding}. If it is a table, give its encoding with --encoding, "
        "or save it as UTF-8."
    )


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Every line ends in a line feed, whatever the file has, and the first has no byte order mark."""
    with _open_bytes(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding, newline=None)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except UnicodeError as error:
            raise _not_text(path, f"{encoding} ({getattr(error, 'reason', error)})") from None
