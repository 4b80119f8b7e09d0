"""`check`: what a log is understood to say, before any training."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from matchwright.data.travel import describe_estimates, with_estimates
from matchwright.evaluation.diagnosis import Sizes, Spread, doubtful_signs, measure
from matchwright.evaluation.headroom import Headroom, find_headroom
from matchwright.evaluation.wording import amount, counted, percent, printable
from matchwright.inputs import Inputs
from matchwright.problems import Problem
from matchwright.problems.contracts import NO_LIMIT
from matchwright.readers.notes import LeftOut, Notes
from matchwright.readers.reading import read_log

if TYPE_CHECKING:
    import polars as pl
    from rich.console import Console, ConsoleOptions, RenderResult

_Rows = Iterator[tuple[str, str]]

_LITTLE_HEADROOM = 0.01
_PLACES_SHOWN = 5


def check(data: object = None, *, no_headroom: bool = False, **flags: Any) -> "LogCheck":
    """How a log is understood, what looks doubtful in it, and how much a policy could gain.

    Args:
        data: A path, a glob, or a pandas, Polars or Arrow frame.
        no_headroom: Only read the log: play no rules, and solve no optimum.
        **flags: Those of `matchwright check`, with _ for -, as in `cut="day"`.

    Raises:
        InputError: With the place, the value and the fix, if the log is refused.
    """
    inputs = Inputs.from_keywords(**flags)
    problem = inputs.problem_in(data)
    episodes, notes = read_log(inputs.source(data), problem)
    if episodes.estimated:
        episodes = with_estimates(episodes, episodes)
        notes.understood += describe_estimates(episodes)
    notes.doubts += doubtful_signs(episodes, problem)
    headroom = None if no_headroom else find_headroom(episodes, problem)
    return LogCheck(problem, notes, measure(episodes, problem), headroom)


@dataclass(frozen=True, repr=False)
class LogCheck:
    """What `check` found. It prints as the command's summary, and shows as tables in a notebook.

    Attributes:
        problem: What the log was read for.
        notes: What was understood, left out and doubted.
        sizes: Its episodes, resources, arrivals and values.
        headroom: The gap between the best rule and the optimum, or None if it was not measured.
    """

    problem: Problem
    notes: Notes
    sizes: Sizes
    headroom: Headroom | None

    def to_dict(self) -> dict[str, Any]:
        """As `matchwright check --json` prints it."""
        return {
            "problem": self.problem.as_json(),
            **asdict(self.notes),
            "sizes": asdict(self.sizes),
            "headroom": None if self.headroom is None else asdict(self.headroom),
        }

    def left_out(self) -> "pl.DataFrame":
        """A row for each file, row and column that is named as left out, with the reason."""
        import polars as pl

        rows = [(entry.what, place, entry.reason) for entry in self.notes.left_out for place in entry.places]
        return pl.DataFrame(rows, dict.fromkeys(("what", "place", "reason"), pl.String), orient="row")

    def _sections(self) -> dict[str, list[tuple[str, str]]]:
        doubts = [(doubt.sign, doubt.message) for doubt in self.notes.doubts]
        sections = {
            "Understood": [("problem", str(self.problem)), *_understood(self.notes)],
            "Left out": [_left_out(entry) for entry in self.notes.left_out],
            "Sizes": list(_sizes(self.sizes)),
            "Doubtful signs": doubts or [("", "None found.")],
            "Headroom": list(_headroom(self.headroom)) if self.headroom else [],
        }
        return {
            title: [(label, printable(text)) for label, text in rows]
            for title, rows in sections.items()
            if rows
        }

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        """Everything goes through Text, so that a user's names are never read as markup."""
        from rich.table import Table
        from rich.text import Text

        for title, rows in self._sections().items():
            table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
            table.add_column(style="dim", no_wrap=True, min_width=11)
            table.add_column(overflow="fold")
            for label, text in rows:
                encoded = text.encode(console.encoding, "backslashreplace")
                table.add_row(label, Text(encoded.decode(console.encoding)))
            yield from (Text(title, "bold"), table, "")

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join([title, *(f"  {label:<11}  {text}" for label, text in rows)])
            for title, rows in self._sections().items()
        )

    def _repr_html_(self) -> str:
        cell = 'style="text-align: left; vertical-align: top"'
        html = []
        for title, rows in self._sections().items():
            lines = (
                f"<tr><th {cell}>{escape(label)}</th><td {cell}>{escape(text)}</td></tr>"
                for label, text in rows
            )
            # The classes keep a notebook from reading a user's $ signs as mathematics.
            html.append(
                f'<h4>{title}</h4><table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'
            )
        return "\n".join(html)


def _left_out(entry: LeftOut) -> tuple[str, str]:
    """Places in one file share its name, as in "log.csv, line 3, line 9". --json names up to 1,000."""
    shown = entry.places if entry.what == "column" else entry.places[:_PLACES_SHOWN]
    files = [place.rpartition(f", {'column' if entry.what == 'column' else ''}")[0] for place in shown]
    names = [
        place.removeprefix(f"{file}, ") if file and file == before else place
        for place, file, before in zip(shown, files, ["", *files], strict=False)
    ]
    more = f" and {entry.count - len(shown):,} more" if entry.count > len(shown) else ""
    return counted(entry.count, entry.what), f"{entry.reason}: {', '.join(names)}{more}"


def _understood(notes: Notes) -> _Rows:
    for table in notes.tables:
        first, last = table.files[0], table.files[-1]
        files = first if len(table.files) == 1 else f"{len(table.files):,} files, {first} to {last}"
        yield table.table, f"{files} ({table.format}; {counted(table.rows, 'row')})"
        columns = [
            ours if ours == theirs else f"{ours} = {theirs!r}" for ours, theirs in table.columns.items()
        ]
        if columns:
            yield "", f"columns: {', '.join(columns)}"
    for index, fact in enumerate(notes.understood):
        yield "" if index else "reading", fact


def _sizes(sizes: Sizes) -> _Rows:
    def spread(numbers: Spread) -> str:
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
    if sizes.places:
        yield "places", f"{sizes.places:,}"
    else:
        yield "edges", f"{sizes.edges:,}; {spread(sizes.edges_per_arrival)} an arrival"
        yield "capacity", spread(sizes.capacity).replace(f"{NO_LIMIT:g}", "no limit")
    if sizes.duration:
        yield "duration", f"{spread(sizes.duration)} seconds"
    if sizes.value:
        yield "value", spread(sizes.value)


def _headroom(found: Headroom) -> _Rows:
    fitting = "with rules fitted on earlier ones" if found.fitted else "too few to fit rules on"
    yield (
        "scored on",
        f"{counted(found.arrivals, 'arrival')} in {counted(found.episodes, 'episode')}, {fitting}",
    )
    yield "optimum", f"{amount(found.optimum)} an episode{'' if found.exact else ' (an upper bound)'}"
    shown = dict.fromkeys([*list(found.ratios)[:3], "greedy"])
    scale = found.gap_scale

    def figure(ratio: float) -> str:
        return f"{amount((1 - ratio) * scale)} below it" if scale else f"{ratio:.3f}"

    yield "rules" if scale else "ratios", ", ".join(f"{name} {figure(found.ratios[name])}" for name in shown)
    yield "they knew", found.told
    if found.stranding:
        yield "stranded", found.stranding
    if found.chosen is not None:
        yield "your log", figure(found.chosen)
    gap = amount(found.headroom * scale) if scale else percent(found.headroom)
    verdict = f"{gap} lies between the best rule, {found.best_rule}, and the optimum."
    if found.headroom < _LITTLE_HEADROOM:
        verdict += " Training can add little."
    elif found.best_online is not None:
        verdict += f" With independent arrivals, the best online policy reaches {found.best_online:.3f}."
    else:
        verdict += " The optimum knows the future, so a policy can win only a part of that."
    yield "headroom", verdict
