"""The closing table of a run or a comparison."""

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from matchwright.evaluation.summary import Score, Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.evaluation.wording import amount, counted, percent, printable


def closing_table(summary: Summary) -> Group:
    """Everything goes through Text, so that a user's names are never read as markup."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    headings, rows = score_table(summary)
    for heading in headings:
        if heading == "policy" or heading.startswith("against"):
            table.add_column(Text(heading), overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    styles = ["bold" if score.name == summary.selected else None for score in summary.shown_scores]
    for cells, style in zip(rows, [*styles, "dim"], strict=True):
        table.add_row(*map(Text, cells), style=style)

    verdict = reach_verdict(summary)
    points = Table.grid(padding=(0, 2))
    points.add_column(style="dim", no_wrap=True)
    points.add_column(overflow="fold")
    for label, answer in verdict.points.items():
        points.add_row(label, Text(answer))
    return Group(Text(describe_scope(summary), "dim"), table, Text(), Text(verdict.headline, "bold"), points)


def describe_scope(summary: Summary) -> str:
    scope = (
        f"{counted(summary.episodes, 'episode')} of {summary.problem}, {counted(summary.arrivals, 'arrival')}"
    )
    if summary.empty_episodes:
        scope += f"; {summary.empty_episodes:,} with an optimum of 0, counted as ratio 1"
    return scope


def score_table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    """Headings, then a row for each policy and one for the optimum."""
    service = _service_columns(summary)
    headings = ["policy", "value", "ratio" if summary.exact else "ratio to\nbound", "±", "worst", *service]
    if summary.rival:
        headings.append(f"against {printable(summary.rival)}")
    optimum = "hindsight optimum" if summary.exact else "optimum (upper bound)"
    rows = [_cells(summary, score, service) for score in summary.shown_scores]
    return headings, [*rows, [optimum, amount(summary.optimum)]]


def _service_columns(summary: Summary) -> list[str]:
    return [
        name for name in ("served", "wait") if any(getattr(one, name) is not None for one in summary.scores)
    ]


def _cells(summary: Summary, score: Score, service: list[str]) -> list[str]:
    note = {"yardstick": " (yardstick)", "log": " (your log)"}.get(score.role, "")
    if score.guard:
        note += f" (rho {score.guard.rho:g})"
    cells = [
        printable(score.name) + note,
        amount(score.value.mean, like=summary.optimum),
        f"{score.ratio.mean:.4f}",
        "" if score.ratio.high is None else f"{score.ratio.high - score.ratio.mean:.4f}",
        f"{score.worst_ratio:.3f}",
    ]
    if "served" in service:
        cells.append(percent(score.served or 0))
    if "wait" in service:
        cells.append("" if score.wait is None else f"{score.wait:,.0f} s")
    test = summary.test(score.name, summary.rival)
    if test:
        cells.append(f"{amount(test.difference, like=summary.optimum, signed=True)} {test.finding}")
    return cells
