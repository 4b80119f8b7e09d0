"""A short result and its wording, shown alike in a terminal, in a notebook and as a page of its own."""

import base64
import io
import math
import textwrap
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rich.table
from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.text import Text

from matchwright.evaluation.statistics import Estimate
from matchwright.files import write_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OWN, OTHER, OPTIMUM, FAINT = "#1f62b4", "#d9730d", "#39434f", "#b4bcc6"

_PRINTED_WIDTH = 110
_MOST_INTERVALS, _WIDEST_FIGURE = 15, 11
_STYLE = {
    # Text stays text: the browser draws it, in any script, and `$` starts no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "matchwright",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a0",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ed",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
}


@dataclass(frozen=True)
class TextTable:
    """Cells that are ready to show."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    marked: Collection[int] = ()  # rows to stand out

    @staticmethod
    def of(rows: Sequence[Mapping[str, str]], marked: Collection[int]) -> "TextTable":
        """From each row's cells by heading. A row may lack some."""
        headings = list(dict.fromkeys(heading for row in sorted(rows, key=len)[::-1] for heading in row))
        return TextTable(headings, [[row.get(heading, "") for heading in headings] for row in rows], marked)


@dataclass
class Brief:
    """All of it is plain text, which may hold a user's names: each way of showing it escapes them."""

    scope: str
    headline: str
    points: Mapping[str, str] = field(default_factory=dict)  # labels and answers; empty ones are dropped
    tables: Sequence[TextTable] = ()
    charts: Mapping[str, Callable[["Axes"], bool]] = field(default_factory=dict)  # by title
    tone: str = "doubt"  # a class of the style sheet: win, rule or doubt
    sections: Mapping[str, Sequence[tuple[str, str]]] = field(
        default_factory=dict
    )  # further points, by title

    def __post_init__(self) -> None:
        self.scope, self.headline = printable(self.scope), printable(self.headline)
        self.points = {printable(label): printable(text) for label, text in self.points.items() if text}
        self.sections = {title: rows for title, rows in self.sections.items() if rows}

    def __str__(self) -> str:
        return " ".join([self.headline, *self.points.values()])

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        parts: list[RenderableType] = [Text(self.scope, "dim")]
        for title, rows in self.sections.items():
            parts += [Text(title, "bold"), Padding.indent(_labelled(rows), 2), Text()]
        for table in self.tables:
            parts += [_for_terminal(table), Text()]
        parts += [Text(self.headline, "bold"), _labelled(self.points.items())]
        encoding = console.encoding  # which may lack the letters of a user's names
        for segment in console.render(Group(*parts), options):
            yield segment._replace(text=segment.text.encode(encoding, "backslashreplace").decode(encoding))

    def for_notebook(self) -> str:
        """HTML for a notebook's cell."""
        return render("brief_cell.html", brief=self, pictures=self._pictures())

    def write_page(self, file: str | PathLike[str], title: str) -> None:
        """A whole page, which needs no network and no script."""
        page = render("brief_page.html", brief=self, pictures=self._pictures(), title=title)
        write_bytes(Path(file), page.encode())

    def _pictures(self) -> dict[str, str]:
        drawn = {title: draw_picture(draw) for title, draw in self.charts.items()}
        return {title: base64.b64encode(svg).decode() for title, svg in drawn.items() if svg}


def render(template: str, filters: Mapping[str, Callable[..., str]] | None = None, **context: Any) -> str:
    """A template as HTML, with all text escaped. Its filters are the wordings below, and these."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({one.__name__: one for one in (amount, counted, p_value, percent, printable)})
    environment.filters.update(filters or {})
    return environment.get_template(template).render(context)


class Shown(ABC):
    """A result that prints its summary, and shows it with its charts in a notebook."""

    @abstractmethod
    def _brief(self) -> Brief: ...

    def __rich__(self) -> RenderableType:
        return self._brief()

    def __repr__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=_PRINTED_WIDTH, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        return self._brief().for_notebook()


def _text(text: str) -> Text:
    """Rich would read a plain string as markup."""
    return Text(printable(text))


def _labelled(rows: Iterable[tuple[str, str]]) -> rich.table.Table:
    grid = rich.table.Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*map(_text, row))
    return grid


def _for_terminal(table: TextTable) -> rich.table.Table:
    shown = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, heading in enumerate(table.headings):
        # A column of figures is never folded, and its heading goes on two lines.
        widest = max((len(row[column]) for row in table.rows), default=0)
        are_figures = column > 0 and widest <= _WIDEST_FIGURE and len(heading) <= 2 * _WIDEST_FIGURE
        lines = textwrap.wrap(printable(heading), max(widest, 8), break_long_words=False)
        title = Text("\n".join(lines)) if are_figures else _text(heading)
        shown.add_column(title, justify="right" if column else "left", overflow="fold", no_wrap=are_figures)
    for row, cells in enumerate(table.rows):
        shown.add_row(*map(_text, cells), style="bold" if row in table.marked else None)
    return shown


def draw_picture(draw: Callable[["Axes"], bool]) -> bytes | None:
    """None if `draw` finds nothing to show."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # A user's matplotlibrc must not change a DVC output.
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        # Small enough to read on a phone; fixed margins spare a second pass of layout.
        figure = Figure(figsize=(4.6, 2.9))
        axes = figure.add_axes((0.16, 0.17, 0.81, 0.7))
        axes.locator_params(nbins=5)
        if not draw(axes):
            return None
        # Given explicitly, because a legend leaves out labels that start with an underscore.
        if drawn := [*axes.lines, *axes.patches]:
            figure.legend(drawn, [str(artist.get_label()) for artist in drawn], loc="upper center", ncols=3)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return svg.getvalue()


def draw_intervals(axes: "Axes", estimates: Mapping[str, Estimate], legend: str) -> None:
    """A row for each of the first estimates: a dot for the mean, on a line for its interval."""
    names = list(estimates)[:_MOST_INTERVALS]
    for row, name in enumerate(names):
        low, high = estimates[name].low, estimates[name].high
        if low is not None and high is not None:
            axes.hlines(row, low, high, color=OWN)
    axes.plot([estimates[name].mean for name in names], range(len(names)), "o", color=OWN, label=legend)
    axes.set_yticks(range(len(names)), [shortened(name, 18) for name in names], fontsize=8)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_position((0.3, 0.17, 0.66, 0.7))


def amount(number: float, unit: str = "", *, like: float | None = None, signed: bool = False) -> str:
    """Four significant digits and every whole one, or as many decimals as `like` would get."""
    scale = abs(like or number)
    decimals = max(0, 3 - math.floor(math.log10(scale))) if scale else 0
    if number and abs(number) < 10.0**-decimals:
        decimals = -math.floor(math.log10(abs(number)))  # A real difference must not read as 0.
    sign = "+" if signed and number else ""
    is_plain = decimals <= 9 and scale < 1e15
    text = f"{number:{sign},.{decimals}f}" if is_plain else f"{number:{sign}.3g}"
    return f"{text} {unit}" if unit else text


def percent(share: float) -> str:
    return f"{share:.2%}" if 0 < abs(share) < 0.01 else f"{share:.1%}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def printable(text: str) -> str:
    """Spell out control characters, which could steer a terminal or break an SVG file."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shortened(text: str, most: int = 22) -> str:
    """A name that fits in a plot. The end of a path says more than its start."""
    text = printable(text)
    return text if len(text) <= most else f"…{text[1 - most :]}"
