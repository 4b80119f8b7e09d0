"""`matchwright check`: what a log is understood to say, before any training."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from matchwright.cli.input_options import DATA_HELP, InputOptions, with_input_options

if TYPE_CHECKING:
    from matchwright.backtest.diagnosis import Headroom, Sizes, Spread
    from matchwright.episodes.tables.notes import Notes

_Rows = Iterator[tuple[str, str]]

_LITTLE_HEADROOM = 0.01


@with_input_options
def command(
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    inputs: InputOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    skip_headroom: Annotated[
        bool, typer.Option("--no-headroom", help="Only read the log: play no rules, and solve no optimum.")
    ] = False,
) -> None:
    """Show how DATA is understood, what looks doubtful, and how much a policy could gain."""
    from matchwright.backtest.diagnosis import doubtful_signs, find_headroom, measure
    from matchwright.episodes.tables.reading import read_log

    problem = inputs.problem()
    episodes, notes = read_log(inputs.source(data), problem)
    notes.doubts += doubtful_signs(episodes, problem)
    sizes = measure(episodes, problem)
    if as_json:
        headroom = None if skip_headroom else asdict(find_headroom(episodes, problem))
        print(
            json.dumps(
                {"problem": problem.as_json(), **asdict(notes), "sizes": asdict(sizes), "headroom": headroom}
            )
        )
        return
    _show("Understood", [("problem", str(problem)), *_understood(notes)])
    _show("Sizes", _sizes(sizes))
    _show("Doubtful signs", [(doubt.sign, doubt.message) for doubt in notes.doubts] or [("", "None found.")])
    if not skip_headroom:
        _show("Headroom", _headroom(find_headroom(episodes, problem)))


def _show(title: str, rows: Iterable[tuple[str, str]]) -> None:
    """Everything goes through Text, so that a user's names are never read as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from matchwright.backtest.wording import printable

    console = Console()
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    table.add_column(style="dim", no_wrap=True, min_width=11)
    table.add_column(overflow="fold")
    for label, text in rows:
        table.add_row(
            label, Text(printable(text).encode(console.encoding, "backslashreplace").decode(console.encoding))
        )
    console.print(Text(title, "bold"), table, "")


def _understood(notes: "Notes") -> _Rows:
    from matchwright.backtest.wording import counted

    for table in notes.tables:
        first, last = table.files[0], table.files[-1]
        files = first if len(table.files) == 1 else f"{len(table.files):,} files, {first} to {last}"
        yield table.table, f"{files} ({table.format}; {counted(table.rows, 'row')})"
        columns = [
            ours if ours == theirs else f"{ours} = {theirs!r}" for ours, theirs in table.columns.items()
        ]
        if columns:
            yield "", f"columns: {', '.join(columns)}"
        if table.unused:
            more = f" and {len(table.unused) - 12:,} more" if len(table.unused) > 12 else ""
            yield "", f"not used: {', '.join(map(repr, table.unused[:12]))}{more}"
    for index, fact in enumerate(notes.understood):
        yield "" if index else "reading", fact


def _sizes(sizes: "Sizes") -> _Rows:
    def spread(numbers: "Spread") -> str:
        least, median, most = (f"{number:,.8g}" for number in (numbers.least, numbers.median, numbers.most))
        return least if least == most else f"{least} to {most} (median {median})"

    span = f", from {sizes.first_time} to {sizes.last_time}" if sizes.first_time else ""
    roster = (
        "the same in every episode"
        if sizes.fixed_roster
        else f"{spread(sizes.resources_per_episode)} an episode"
    )
    yield "episodes", f"{sizes.episodes:,}{span}"
    yield "resources", f"{sizes.resources:,}; {roster}"
    yield "arrivals", f"{sizes.arrivals:,}; {spread(sizes.arrivals_per_episode)} an episode"
    yield "edges", f"{sizes.edges:,}; {spread(sizes.edges_per_arrival)} an arrival"
    yield "capacity", spread(sizes.capacity)
    if sizes.value:
        yield "value", spread(sizes.value)


def _headroom(found: "Headroom") -> _Rows:
    from matchwright.backtest.wording import amount, counted, percent

    fitting = "with rules fitted on earlier ones" if found.fitted else "too few to fit rules on"
    yield (
        "scored on",
        f"{counted(found.arrivals, 'arrival')} in {counted(found.episodes, 'episode')}, {fitting}",
    )
    yield "optimum", f"{amount(found.optimum)} an episode{'' if found.exact else ' (an upper bound)'}"
    shown = dict.fromkeys([*list(found.ratios)[:3], "greedy"])
    yield "ratios", ", ".join(f"{name} {found.ratios[name]:.3f}" for name in shown)
    if found.chosen is not None:
        yield "your log", f"{found.chosen:.3f}"
    verdict = f"{percent(found.headroom)} lies between the best rule, {found.best_rule}, and the optimum."
    if found.headroom < _LITTLE_HEADROOM:
        verdict += " Training can add little."
    elif found.best_online is not None:
        verdict += f" With independent arrivals, the best online policy reaches {found.best_online:.3f}."
    else:
        verdict += " The optimum knows the future, so a policy can win only a part of that."
    yield "headroom", verdict
