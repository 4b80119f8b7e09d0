"""Opens a file as a grid, in the format that its content shows."""

import math
import re
from pathlib import Path

from matchwright.data.limits import LARGEST_JSON
from matchwright.errors import InputError
from matchwright.readers.formats.delimited import open_delimited
from matchwright.readers.formats.json_rows import open_json
from matchwright.readers.formats.parquet import open_parquet
from matchwright.readers.formats.streams import blocks, find_encoding, survey
from matchwright.readers.formats.workbooks import is_workbook, open_workbook
from matchwright.readers.grid import Grid, too_many_rows
from matchwright.readers.headers import HEAD_ROWS, Wanted
from matchwright.readers.notes import Notes

_START = 4096
_JSON_OBJECT = re.compile(r'^\s*(?:\[\s*)?\{\s*"[^"]*"\s*:', re.MULTILINE)


def open_grid(path: Path, wanted: Wanted, room: int, notes: Notes) -> Grid:
    """`room` is how many more rows the table may have."""
    if is_workbook(path):
        return open_workbook(path, wanted, notes)
    start = next(blocks(path), b"")[:_START]
    if start.startswith(b"PAR1"):
        return open_parquet(path, wanted, room)
    if path.suffix.lower() in (".parquet", ".pq") and b"\n" not in start:
        raise InputError(f"{path}: this is not a Parquet file. Export it again.")

    if _is_json(path, start):
        found = survey(path, most_lines=math.inf, most_size=LARGEST_JSON)
        if found.size > LARGEST_JSON:
            raise InputError(
                f"{path}: the JSON is past the limit of {LARGEST_JSON:,} bytes. Write CSV or Parquet."
            )
        return open_json(path, find_encoding(path, found.sample, wanted.source.encoding, notes), wanted)

    most_lines = room + 2 * HEAD_ROWS  # with room for titles and footers
    found = survey(path, most_lines, most_size=math.inf)
    if found.lines > most_lines:
        raise too_many_rows(path, wanted.table, wanted.source.max_rows)
    return open_delimited(
        path, find_encoding(path, found.sample, wanted.source.encoding, notes), wanted, notes
    )


def _is_json(path: Path, start: bytes) -> bool:
    """A file that is named as JSON may start with something else, which its refusal then names."""
    text = start.decode("ascii", "ignore").replace("\0", "")  # JSON's own marks, in any encoding
    if {".json", ".jsonl", ".ndjson"} & set(map(str.lower, path.suffixes)):
        return bool(_JSON_OBJECT.search(text))
    return bool(_JSON_OBJECT.match(text))
