"""Charts as SVG files whose bytes depend on their data alone."""

import io
import warnings
from collections.abc import Callable
from functools import partial

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from matchwright.evaluation.report.activity_charts import ACTIVITY_CHARTS
from matchwright.evaluation.report.charts import CHARTS
from matchwright.evaluation.report.study import Study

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


def draw_pictures(study: Study) -> dict[str, bytes]:
    charts = CHARTS | ACTIVITY_CHARTS if study.activity else CHARTS
    pictures = {name: draw_picture(partial(_on_axes, draw, study)) for name, draw in charts.items()}
    return {name: picture for name, picture in pictures.items() if picture}


def _on_axes(draw: Callable[[Axes, Study], bool], study: Study, axes: Axes) -> bool:
    return draw(axes, study)


def draw_picture(draw: Callable[[Axes], bool]) -> bytes | None:
    """None if `draw` finds nothing to show."""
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
        drawn = [*axes.lines, *axes.patches]
        figure.legend(drawn, [str(artist.get_label()) for artist in drawn], loc="upper center", ncols=3)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return svg.getvalue()
