"""Flags that several verbs share. Most describe DATA and the problem."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, chdir
from pathlib import Path
from typing import Annotated, Any

import typer

from matchwright.errors import InputError
from matchwright.inputs import Inputs

DATA_HELP = "An edges file, a folder of tables, or a quoted glob of either."

_PROBLEM, _TABLES = "Problem", "Tables and columns"
_FORMAT, _EPISODES = "File format", "Episodes and capacities"


def flag(name: str, panel: str | None, text: str, metavar: str | None = None, **limits: Any) -> Any:
    """The option `name` in a `panel` of --help. Its `text` gives the default, if that needs saying."""
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=panel, show_default=False, **limits)


def json_flag(keys: str) -> Any:
    """--json, whose help lists the object's `keys`."""
    return typer.Option("--json", help=f"Print one JSON object, with {keys}.")


Text = str | None
Texts = list[str] | None
Project = Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")]
Folder = Annotated[Path, typer.Option("-C", metavar="DIR", help="Work as if started there.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Assignments = Annotated[
    Texts, typer.Option("-S", "--set-param", metavar="KEY=VALUE", help="Write this to params.yaml.")
]


def show(result: Any, as_json: bool, *written: Path | None) -> None:
    """Print a verb's `result`, as a table or `as_json`, and name the files that were `written`."""
    from rich.console import Console

    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        Console().print(result)
    for file in filter(None, written):
        typer.echo(f"Wrote {file}", err=True)


def working_in(folder: Path) -> AbstractContextManager[None]:
    """For -C: `folder` is the working folder, from which a user's own rule or network is imported too."""
    if not folder.is_dir():
        raise InputError(f"-C: there is no folder {str(folder)!r}. Name the project's.")
    return chdir(folder)


@dataclasses.dataclass(frozen=True)
class InputOptions(Inputs):
    """The flags as typed. Each field is the key of `Problem` or of `Source` with that name."""

    # fmt: off
    kind: Annotated[Text, flag(
        "--problem", _PROBLEM, "matching (the default), adwords, coverage or dispatch.", "KIND")] = None
    free_disposal: Annotated[bool, flag(
        "--free-disposal", _PROBLEM, "Matching in which a resource keeps its best values.")] = False
    part_pay: Annotated[bool, flag(
        "--part-pay", _PROBLEM, "Adwords in which the last bid pays what is left.")] = False
    pooled: Annotated[bool, flag(
        "--pooled", _PROBLEM, "Matching in which a group counts only its best match.")] = False
    bundles: Annotated[bool, flag(
        "--bundles", _PROBLEM, "An option takes several resources. An option column implies it.")] = False
    minimums: Annotated[bool, flag(
        "--minimums", _PROBLEM, "Resources have a least delivery. A minimum column implies it.")] = False
    returning: Annotated[bool, flag(
        "--returning", _PROBLEM, "Matching in which resources come back after each job.")] = False
    max_wait: Annotated[float | None, flag(
        "--max-wait", _PROBLEM, "Dispatch: the longest wait for a pick-up.", "SECONDS")] = None
    moves: Annotated[bool, flag(
        "--moves", _PROBLEM, "Dispatch: idle vehicles may be sent to other places.")] = False
    move_every: Annotated[float | None, flag(
        "--move-every", _PROBLEM, "The time between moves. The default is 300.", "SECONDS")] = None
    empty_cost: Annotated[float | None, flag(
        "--empty-cost", _PROBLEM, "What driving empty costs, in place of the travel table's.", "PER_HOUR",
    )] = None
    must_accept: Annotated[bool, flag(
        "--must-accept", _PROBLEM, "No request that a resource could take is turned down.")] = False
    max_overtime: Annotated[float | None, flag(
        "--max-overtime", _PROBLEM, "The longest that a job may last beyond its shift.", "SECONDS")] = None
    carry_over: Annotated[bool, flag(
        "--carry-over", _PROBLEM, "Jobs under way keep their resources busy in the next episode.")] = False

    edges: Annotated[Text, flag("--edges", _TABLES, "The edges table, if DATA lacks it.", "FILE")] = None
    resources: Annotated[Text, flag("--resources", _TABLES, "The resources table.", "FILE")] = None
    arrivals: Annotated[Text, flag("--arrivals", _TABLES, "The arrivals table.", "FILE")] = None
    interests: Annotated[Text, flag("--interests", _TABLES, "The interests table.", "FILE")] = None
    episodes: Annotated[Text, flag(
        "--episodes", _TABLES, "The episodes table: start, end and forecast.", "FILE")] = None
    travel: Annotated[Text, flag("--travel", _TABLES, "The travel table of dispatch.", "FILE")] = None
    served: Annotated[Text, flag(
        "--served", _TABLES, "Add what `matchwright served` wrote, each episode once.", "FOLDER")] = None
    columns: Annotated[Texts, flag(
        "--column", _TABLES, "Your name for a column: value=Bid, arrivals.type=Query.", "NAME=YOURS")] = None
    features: Annotated[Texts, flag(
        "--feature", _TABLES, "An extra numeric column for networks: arrivals.age.", "TABLE.COLUMN")] = None
    ignore: Annotated[Texts, flag("--ignore", _TABLES, "A column to leave out.", "COLUMN")] = None
    wide: Annotated[bool, flag("--wide", _TABLES, "The edges have a column per resource.")] = False
    no_header: Annotated[Texts, flag(
        "--no-header", _TABLES, "A table with no header; its columns are 1, 2, ...", "TABLE")] = None
    no_edge: Annotated[Texts, flag("--no-edge", _TABLES, "A value that means no edge.", "VALUE")] = None
    empty: Annotated[Texts, flag("--empty", _TABLES, "A word that stands for an empty id.", "WORD")] = None
    drop_bad_rows: Annotated[bool, flag(
        "--drop-bad-rows", _TABLES, "Leave out jobs and trips with a missing or impossible cell.")] = False

    separator: Annotated[Text, flag("--separator", _FORMAT, "A character, tab or space.", "MARK")] = None
    backslash_escapes: Annotated[bool, flag(
        "--backslash-escapes", _FORMAT, 'A quote within a cell is written \\".')] = False
    decimal: Annotated[Text, flag("--decimal", _FORMAT, "The decimal mark: '.' or ','.", "MARK")] = None
    encoding: Annotated[Text, flag("--encoding", _FORMAT, "Such as cp1250.", "NAME")] = None
    sheet: Annotated[Text, flag("--sheet", _FORMAT, "The sheet with the edges or trips.", "NAME")] = None
    date_format: Annotated[Text, flag(
        "--date-format", _FORMAT, "day-first, month-first, seconds, excel or a pattern.", "FORMAT")] = None
    duration_unit: Annotated[Text, flag(
        "--duration-unit", _FORMAT, "seconds (the default), minutes, hours or days.", "UNIT")] = None
    max_rows: Annotated[int | None, flag("--max-rows", _FORMAT, "The size limit.", "N")] = None

    cut: Annotated[Text, flag(
        "--cut", _EPISODES, "An episode per hour, day, week or file, or per N arrivals.", "EVERY")] = None
    time_zone: Annotated[Text, flag(
        "--time-zone", _EPISODES, "Such as Europe/Berlin; else the episodes table's, or UTC.", "ZONE")] = None
    window: Annotated[int | None, flag("--window", _EPISODES, "Keep only the latest days.", "DAYS")] = None
    since: Annotated[Text, flag("--since", _EPISODES, "The first day to keep.", "DATE")] = None
    until: Annotated[Text, flag("--until", _EPISODES, "The last day to keep.", "DATE")] = None
    keep_unfinished: Annotated[bool, flag(
        "--keep-unfinished", _EPISODES, "Keep today in a window or a glob of daily files.")] = False
    capacity: Annotated[float | None, flag(
        "--capacity", _EPISODES, "The capacity where the tables give none.", "N")] = None
    capacity_per_arrival: Annotated[bool, flag(
        "--capacity-per-arrival", _EPISODES, "Multiply capacities by an episode's arrivals.")] = False
    fleet: Annotated[int | None, flag(
        "--fleet", _EPISODES, "Dispatch: this many vehicles, placed where trips start.", "N")] = None
    speed: Annotated[float | None, flag(
        "--speed", _EPISODES, "Dispatch with coordinates; else it is fitted by hour.", "KM_PER_HOUR")] = None
    fare: Annotated[float | None, flag(
        "--fare", _EPISODES, "Dispatch: the value of every trip, if the log has none.", "N")] = None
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
