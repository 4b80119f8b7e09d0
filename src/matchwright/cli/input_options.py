"""The flags that describe DATA and the problem, shared by the verbs that read tables."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from matchwright.inputs import Inputs

DATA_HELP = "An edges file, a folder of tables, or a quoted glob of either."

_PROBLEM, _TABLES, _FORMAT, _EPISODES = (
    "Problem",
    "Tables and columns",
    "File format",
    "Episodes and capacities",
)


def _flag(name: str, panel: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


_Text = str | None
_Texts = list[str] | None


@dataclasses.dataclass(frozen=True)
class InputOptions(Inputs):
    """The flags as typed. Each field is the key of `Problem` or of `Source` with that name."""

    # fmt: off
    kind: Annotated[_Text, _flag(
        "--problem", _PROBLEM, "matching (the default), adwords, coverage or dispatch.", "KIND")] = None
    free_disposal: Annotated[bool, _flag(
        "--free-disposal", _PROBLEM, "Matching in which a resource keeps its best values.")] = False
    part_pay: Annotated[bool, _flag(
        "--part-pay", _PROBLEM, "Adwords in which the last bid pays what is left.")] = False
    pooled: Annotated[bool, _flag(
        "--pooled", _PROBLEM, "Matching in which a group counts only its best match.")] = False
    returning: Annotated[bool, _flag(
        "--returning", _PROBLEM, "Matching in which resources come back after each job.")] = False
    max_wait: Annotated[float | None, _flag(
        "--max-wait", _PROBLEM, "Dispatch: the longest wait for a pick-up.", "SECONDS")] = None

    edges: Annotated[_Text, _flag("--edges", _TABLES, "The edges table, if DATA lacks it.", "FILE")] = None
    resources: Annotated[_Text, _flag("--resources", _TABLES, "The resources table.", "FILE")] = None
    arrivals: Annotated[_Text, _flag("--arrivals", _TABLES, "The arrivals table.", "FILE")] = None
    interests: Annotated[_Text, _flag("--interests", _TABLES, "The interests table.", "FILE")] = None
    episodes: Annotated[_Text, _flag(
        "--episodes", _TABLES, "The episodes table: start, end and forecast.", "FILE")] = None
    travel: Annotated[_Text, _flag("--travel", _TABLES, "The travel table of dispatch.", "FILE")] = None
    served: Annotated[_Text, _flag(
        "--served", _TABLES, "Add what `matchwright served` wrote, each episode once.", "FOLDER")] = None
    columns: Annotated[_Texts, _flag(
        "--column", _TABLES, "Your name for a column: value=Bid, arrivals.type=Query.", "NAME=YOURS")] = None
    features: Annotated[_Texts, _flag(
        "--feature", _TABLES, "An extra numeric column for networks: arrivals.age.", "TABLE.COLUMN")] = None
    ignore: Annotated[_Texts, _flag("--ignore", _TABLES, "A column to leave out.", "COLUMN")] = None
    wide: Annotated[bool, _flag("--wide", _TABLES, "The edges have a column per resource.")] = False
    no_header: Annotated[_Texts, _flag(
        "--no-header", _TABLES, "A table with no header; its columns are 1, 2, ...", "TABLE")] = None
    no_edge: Annotated[_Texts, _flag("--no-edge", _TABLES, "A value that means no edge.", "VALUE")] = None
    empty: Annotated[_Texts, _flag("--empty", _TABLES, "A word that stands for an empty id.", "WORD")] = None
    drop_bad_rows: Annotated[bool, _flag(
        "--drop-bad-rows", _TABLES, "Leave out jobs and trips with a missing or impossible cell.")] = False

    separator: Annotated[_Text, _flag("--separator", _FORMAT, "A character, tab or space.", "MARK")] = None
    backslash_escapes: Annotated[bool, _flag(
        "--backslash-escapes", _FORMAT, 'A quote within a cell is written \\".')] = False
    decimal: Annotated[_Text, _flag("--decimal", _FORMAT, "The decimal mark: '.' or ','.", "MARK")] = None
    encoding: Annotated[_Text, _flag("--encoding", _FORMAT, "Such as cp1250.", "NAME")] = None
    sheet: Annotated[_Text, _flag("--sheet", _FORMAT, "The sheet with the edges or trips.", "NAME")] = None
    date_format: Annotated[_Text, _flag(
        "--date-format", _FORMAT, "day-first, month-first, seconds, excel or a pattern.", "FORMAT")] = None
    duration_unit: Annotated[_Text, _flag(
        "--duration-unit", _FORMAT, "seconds (the default), minutes, hours or days.", "UNIT")] = None
    max_rows: Annotated[int | None, _flag("--max-rows", _FORMAT, "The size limit.", "N")] = None

    cut: Annotated[_Text, _flag(
        "--cut", _EPISODES, "An episode per hour, day, week or file, or per N arrivals.", "EVERY")] = None
    time_zone: Annotated[_Text, _flag(
        "--time-zone", _EPISODES, "Such as Europe/Berlin; else the episodes table's, or UTC.", "ZONE")] = None
    window: Annotated[int | None, _flag("--window", _EPISODES, "Keep only the latest days.", "DAYS")] = None
    since: Annotated[_Text, _flag("--since", _EPISODES, "The first day to keep.", "DATE")] = None
    until: Annotated[_Text, _flag("--until", _EPISODES, "The last day to keep.", "DATE")] = None
    keep_unfinished: Annotated[bool, _flag(
        "--keep-unfinished", _EPISODES, "Keep today in a window or a glob of daily files.")] = False
    capacity: Annotated[float | None, _flag(
        "--capacity", _EPISODES, "The capacity where the tables give none.", "N")] = None
    capacity_per_arrival: Annotated[bool, _flag(
        "--capacity-per-arrival", _EPISODES, "Multiply capacities by an episode's arrivals.")] = False
    fleet: Annotated[int | None, _flag(
        "--fleet", _EPISODES, "Dispatch: this many vehicles, placed where trips start.", "N")] = None
    # fmt: on

    def _all_keys(self) -> Mapping[str, Any]:
        return vars(self)


def with_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a Typer command all these flags, which reach it as its parameter `inputs: InputOptions`."""
    own = inspect.signature(command, eval_str=True).parameters
    flags = inspect.signature(InputOptions).parameters
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in (*own.values(), *flags.values())
        if parameter.name != "inputs"
    ]

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        inputs = InputOptions(**{name: arguments.pop(name) for name in flags})
        command(inputs=inputs, **arguments)

    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags
