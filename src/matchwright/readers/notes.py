"""What was understood of a log, and what was doubtful, for `matchwright check`."""

from dataclasses import dataclass, field

MOST_NAMED = 1000
"""How many of the things that are left out for one reason are named. All are counted."""


@dataclass(frozen=True)
class Doubt:
    """A sign that the log may not be what its owner thinks. `sign` is a stable key."""

    sign: str
    message: str


@dataclass(frozen=True)
class TableNote:
    """How one table was read. The format and columns are those of its first file."""

    table: str
    files: list[str]
    format: str
    rows: int
    columns: dict[str, str]  # our name: the user's
    unused: list[str]


@dataclass
class LeftOut:
    """Files, rows or columns that are not read, for one reason."""

    what: str  # "folder", "file", "sheet", "row", "column" or "episode"
    reason: str
    count: int = 0
    places: list[str] = field(default_factory=list)  # of the first few


@dataclass
class Notes:
    tables: list[TableNote] = field(default_factory=list)
    understood: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def say(self, fact: str) -> None:
        if fact not in self.understood:
            self.understood.append(fact)

    def leave_out(self, what: str, reason: str, places: list[str], count: int | None = None) -> None:
        """`count` is for when there are more of them than `places` names."""
        if not places:
            return
        entry = next((one for one in self.left_out if (one.what, one.reason) == (what, reason)), None)
        if entry is None:
            self.left_out.append(entry := LeftOut(what, reason))
        entry.count += len(places) if count is None else count
        entry.places += places[: MOST_NAMED - len(entry.places)]

    def doubt(self, sign: str, message: str | None) -> None:
        """None is no doubt. Only a sign's first case is kept, since a glob would repeat it for every file."""
        if message and all(doubt.sign != sign for doubt in self.doubts):
            self.doubts.append(Doubt(sign, message))
