"""How quickly a command refuses input that is just past each limit, in a process that may use 1 GB."""

import gzip
import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from matchwright.data import limits

MEMORY_CAP = 10**9
_HEAD = b"arrival,resource,value\n"
_ROWS = 51_000_000
_DISPATCH = ("--problem", "dispatch", "--max-wait", "60", "--fleet")

_Case = tuple[str, list[str], str]
"""What is too large, the command's arguments, and a part of the refusal."""


def _write(name: str, *parts: tuple[bytes, int]) -> str:
    """Each part is repeated so many times."""
    with gzip.open(name, "wb", compresslevel=6) if name.endswith(".gz") else Path(name).open("wb") as file:
        for content, count in parts:
            for _ in range(count):
                file.write(content)
    return name


def _in_fresh_process(code: str) -> None:
    """A child's peak memory starts from its parent's, so this process stays small."""
    subprocess.run([sys.executable, "-c", code], check=True)


def _text_cases() -> Iterator[_Case]:
    rows = b"".join(b"%d,r%d,1.5\n" % (row, row % 200) for row in range(10_000))
    yield "Rows, CSV", ["check", _write("log.csv", (_HEAD, 1), (rows, _ROWS // 10_000))], "50,000,000 rows"
    yield "Columns", ["check", _write("log.csv", (b"a,", limits.MOST_COLUMNS + 1))], "columns, past"
    yield "A line", ["check", _write("log.csv", (_HEAD, 1), (b"a" * 10**6, 17))], "a line is past"
    yield "An id", ["check", _write("log.csv", (_HEAD + b"1," + b"a" * 1001 + b",1\n", 1))], "1,000 char"
    yield "A number", ["check", _write("log.csv", (_HEAD + b"1,a,1e16\n", 1))], "past the limit"
    yield "Unpacking", ["check", _write("log.csv.gz", (_HEAD, 1), (b"a" * 10**6, 110))], "500 times"
    yield "JSON's nesting", ["check", _write("log.json", (b'{"a": ' * 10**6, 1))], "nested too deep"
    os.truncate("log.json", limits.LARGEST_JSON + 1)
    yield "JSON's size", ["check", "log.json"], "JSON is past"
    trips = b"".join(b"2025-01-01 08:00,%d,%d,1,60\n" % (place, place + 1) for place in range(5000))
    _write("log.csv", (b"time,origin,destination,value,duration\n" + trips, 1))
    yield "Places", ["check", "log.csv", *_DISPATCH, "1"], "places, past"
    yield "The fleet", ["check", "log.csv", *_DISPATCH, "1000001"], "--fleet"


def _binary_cases() -> Iterator[_Case]:
    _in_fresh_process(
        f"import polars as pl; pl.select(value=pl.repeat(True, {_ROWS})).write_parquet('log.pq')"
    )
    yield "Rows, Parquet", ["check", "log.pq"], "50,000,000 rows"
    _in_fresh_process(
        "import xlsxwriter; book = xlsxwriter.Workbook('log.xlsx'); sheet = book.add_worksheet(); "
        "sheet.write('A1', 'value'); sheet.write('XFD1048576', 'x'); book.close()"
    )
    yield "A sheet's cells", ["check", "log.xlsx"], "cells. Clear"
    archive = zipfile.ZipFile("log.xlsx", "a", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("xl/more.xml", "w") as member:
        for _ in range(limits.LARGEST_WORKBOOK // 10**6):
            member.write(b" " * 10**6)
    yield "A workbook's size", ["check", "log.xlsx"], "unpacks to"


def _project_cases() -> Iterator[_Case]:
    for name, key in (("A generator's arrivals", "arrivals"), ("A generator's episodes", "train")):
        yield name, ["init", "project", "-S", f"data.generator.{key}={10**12}"], "past the limit"
    yield "Nesting of params", ["init", "project", "-S", "seed=" + "[" * 40 + "]" * 40], "nested more"


def _cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


def _refusal(arguments: list[str], expected: str) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "matchwright", *arguments]
    child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=_cap_memory)
    assert child.stderr is not None
    message = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    if not status or expected not in " ".join(message.split()):
        raise SystemExit(f"{arguments} was not refused with {expected!r}: {message[-500:]}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{time.perf_counter() - start:.1f} | {usage.ru_utime + usage.ru_stime:.1f} | {peak / 1e6:.0f}"


def main() -> None:
    print("| Past the limit | Refused after, s | CPU, s | Peak, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for cases in (_text_cases, _binary_cases, _project_cases):
            for name, arguments, expected in cases():
                print(f"| {name} | {_refusal(arguments, expected)} |", flush=True)


if __name__ == "__main__":
    main()
