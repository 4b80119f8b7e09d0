"""Where a user's tables are, and how to read them."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

from matchwright.data.limits import LARGEST_NUMBER
from matchwright.errors import suggest
from matchwright.readers.columns import COLUMNS, TABLES, plain

TableName = Literal[
    "edges", "resources", "arrivals", "interests", "episodes",
    "travel", "chosen_moves", "map_cells", "map_hours",
]  # fmt: skip

FILE_KEYS = ("path", *TABLES, "served")
"""The keys of `Source` that name files."""

_DATE_STYLES = ("day-first", "month-first", "seconds", "excel")
_CUTS = ("hour", "day", "week", "file")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, eq=False)
class Frame:
    """A caller's frame. Two are equal only if they are the same object, whatever its own == does."""

    content: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and other.content is self.content

    def __hash__(self) -> int:
        return id(self.content)


def _is_frame(table: object) -> bool:
    return any(hasattr(type(table), name) for name in ("columns", "schema", "collect_schema"))


class Source(BaseModel):
    """A log. Paths are relative to a base folder; what is None is detected."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    path: str | None = Field(
        default=None, description="An edges file, a folder of tables, or a glob of either."
    )
    edges: str | None = Field(
        default=None, description="The edges table's file or glob, if path does not give it."
    )
    resources: str | None = Field(default=None, description="The resources table's file or glob.")
    arrivals: str | None = Field(default=None, description="The arrivals table's file or glob.")
    interests: str | None = Field(default=None, description="The interests table's file or glob (coverage).")
    episodes: str | None = Field(
        default=None, description="The episodes table's file or glob: each one's start, end and forecast."
    )
    travel: str | None = Field(default=None, description="The travel table's file or glob (dispatch).")
    chosen_moves: str | None = Field(
        default=None,
        description="The file or glob of the moves that were made with the chosen column's choices.",
    )
    map_cells: str | None = Field(
        default=None, description="The file of the cells and the speed that coordinates were served with."
    )
    map_hours: str | None = Field(default=None, description="The file of that map's slowness by the hour.")
    served: str | None = Field(
        default=None, description="Also learn from what was served: served.db, or folders exported from it."
    )
    columns: dict[str, str] = Field(
        default_factory=dict, description="Your names for columns, as in {value: Bid, arrivals.type: Query}."
    )
    features: tuple[str, ...] = Field(
        default=(), description="Extra numeric columns for networks, as in [arrivals.age, edges.distance]."
    )

    wide: bool = Field(
        default=False, description="The edges table is a matrix of values, a column per resource."
    )
    ignore: tuple[str, ...] = Field(default=(), description="Columns to leave out, whatever their names.")
    no_header: tuple[TableName, ...] = Field(
        default=(), description="Tables with no header row; their columns are named 1, 2, ..."
    )
    no_edge: tuple[str, ...] = Field(
        default=(), description="Values that mean no edge, as an empty cell does."
    )
    empty: tuple[str, ...] = Field(
        default=(),
        description="Words that stand for an empty id, such as NULL. With no resource, a row is no edge.",
    )
    backslash_escapes: bool = Field(
        default=False, description="In text files, a backslash makes the next character plain text."
    )
    separator: str | None = Field(
        default=None, description="What separates cells in text files; null detects it."
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark; null detects it.")
    encoding: str | None = Field(default=None, description="The encoding of text files; null detects it.")
    sheet: str | None = Field(
        default=None, description="The workbook sheet that holds the edges or trips; null finds it."
    )
    date_format: str | None = Field(
        default=None,
        description="day-first, month-first, seconds, excel or a strftime pattern; null detects it.",
    )
    duration_unit: Literal["seconds", "minutes", "hours", "days"] | None = Field(
        default=None, description="The unit of durations that state none; null is seconds."
    )
    drop_bad_rows: bool = Field(
        default=False,
        description="Leave out jobs and trips with a missing or impossible cell, and count them.",
    )

    time_zone: str | None = Field(
        default=None,
        description="The zone of days, and of times that state none; null is the episodes table's, or UTC.",
    )
    cut: Literal["hour", "day", "week", "file"] | int | None = Field(
        default=None,
        description="Start an episode every hour, day, week or file, or every this many arrivals.",
    )
    window: Annotated[int, Field(ge=1, le=100_000)] | None = Field(
        default=None, description="Keep only this many of the latest days; null keeps all."
    )
    since: str | None = Field(default=None, description="The first day to keep, as in 2025-11-01.")
    until: str | None = Field(default=None, description="The last day to keep.")
    keep_unfinished: bool = Field(
        default=False, description="Keep today in a window or a glob of daily files."
    )

    capacity: Annotated[float, Field(ge=0, le=LARGEST_NUMBER)] | None = Field(
        default=None, description="The capacity of resources whose tables give none; null is 1."
    )
    capacity_per_arrival: bool = Field(
        default=False, description="Capacities are shares, to multiply by each episode's number of arrivals."
    )
    fleet: Annotated[int, Field(ge=1, le=1_000_000)] | None = Field(
        default=None, description="The number of vehicles, in dispatch with no resources table."
    )
    speed: Annotated[float, Field(ge=1, le=1000)] | None = Field(
        default=None, description="With coordinates, the km/h along roads; null fits it by hour of the day."
    )
    fare: Annotated[float, Field(gt=0, le=LARGEST_NUMBER)] | None = Field(
        default=None, description="The value of every trip, in dispatch with no value column."
    )
    max_rows: int = Field(
        default=50_000_000,
        ge=1,
        lt=2**31,
        description="Refuse a log with more rows, edges or roster rows than this.",
    )

    _frames: dict[str, Frame] = PrivateAttr(default_factory=dict)
    _usual_zone: str = PrivateAttr("UTC")

    @property
    def frames(self) -> dict[str, Frame]:
        """The keys that were given a pandas, Polars or Arrow frame. Their own values only name it."""
        return self._frames

    @property
    def names_server_file(self) -> bool:
        """By its name alone, since the server may not have run yet."""
        return self.served is not None and self.served.endswith((".db", ".sqlite", ".sqlite3"))

    @property
    def zone(self) -> str:
        return self.time_zone or self._usual_zone

    def with_usual_zone(self, zone: str) -> "Source":
        """The same log, read in this `zone` unless `time_zone` or the episodes table names another."""
        source = self.model_copy()
        source._usual_zone = zone
        return source

    def with_date_format(self, style: str | None) -> "Source":
        return self.model_copy(update={"date_format": style})

    def ignores(self, header: str) -> bool:
        return any(plain(name) == plain(header) for name in self.ignore)

    @model_validator(mode="wrap")
    @classmethod
    def _take_frames(cls, keys: Any, validate: Callable[[Any], "Source"]) -> "Source":
        if not isinstance(keys, dict):
            return validate(keys)
        tables = {key: keys[key] for key in FILE_KEYS if key in keys}
        frames = {key: Frame(table) for key, table in tables.items() if _is_frame(table) and key != "served"}
        paths = {key: os.fspath(table) for key, table in tables.items() if isinstance(table, os.PathLike)}
        names = {key: f"the {'data' if key == 'path' else key} frame" for key in frames}
        source = validate(keys | paths | names)
        source._frames = frames
        return source

    @field_validator("columns")
    @classmethod
    def _check_columns(cls, columns: dict[str, str]) -> dict[str, str]:
        columns = {re.sub(r"\bend_time$", "end", key): theirs for key, theirs in columns.items()}
        for key in columns:
            table, _, name = key.rpartition(".")
            if table and table not in TABLES:
                raise ValueError(f"{table!r} is not a table. {suggest(table, TABLES)}")
            if name not in (known := TABLES.get(table, COLUMNS)):
                raise ValueError(
                    f"{name!r} is not a column of {table or 'any table'}; Matchwright's name comes first, "
                    f"then yours. {suggest(name, known)}"
                )
        return columns

    @field_validator("features")
    @classmethod
    def _check_features(cls, features: tuple[str, ...]) -> tuple[str, ...]:
        for feature in features:
            owner, _, column = feature.partition(".")
            if owner not in ("arrivals", "resources", "edges") or not column:
                raise ValueError(
                    f"{feature!r} does not say what it describes. "
                    f"Write arrivals.{feature}, resources.{feature} or edges.{feature}."
                )
        return tuple(dict.fromkeys(features))

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, separator: str | None) -> str | None:
        if separator is None:
            return None
        character = _SEPARATOR_NAMES.get(separator, separator)
        if len(character) != 1 or not character.isascii() or character in '"\r\n':
            raise ValueError(f"{separator!r} cannot separate cells. Give one ASCII character, tab or space.")
        return character

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode("utf-8" if encoding is None else encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is no encoding. Give one such as utf-8 or cp1250.") from None
        return encoding

    @field_validator("date_format")
    @classmethod
    def _check_date_format(cls, style: str | None) -> str | None:
        if style in (None, *_DATE_STYLES) or "%" in str(style):
            return style
        raise ValueError(f"{style!r} is no format. Give {', '.join(_DATE_STYLES)} or one such as %d/%m/%Y.")

    @field_validator("time_zone")
    @classmethod
    def _check_time_zone(cls, zone: str | None) -> str | None:
        if zone is None or zone == "UTC":
            return zone
        if zone not in (zones := available_timezones()):
            near = [name for name in sorted(zones) if zone.casefold() in name.casefold()]
            example = near[0] if near else "Europe/Berlin"
            raise ValueError(f"{zone!r} is not a time zone. Give an IANA name, such as {example}.")
        return zone

    @field_validator("since", "until", mode="before")
    @classmethod
    def _check_day(cls, day: object) -> str | None:
        try:
            return None if day is None else date.fromisoformat(str(day)).isoformat()
        except ValueError:
            raise ValueError(f"{day!r} is no day. Write it as 2025-11-01.") from None

    @field_validator("cut", mode="before")
    @classmethod
    def _check_cut(cls, cut: object) -> object:
        if cut is None or cut in _CUTS:
            return cut
        if str(cut).isdecimal() and 0 < int(str(cut)) < 2**31:
            return int(str(cut))
        raise ValueError(f"{cut!r} is no way to cut. Give {', '.join(_CUTS)} or a number of arrivals.")
