"""`check`: what a log is understood to say, before any training."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from matchwright.data.travel import describe_estimates, with_estimates
from matchwright.evaluation.diagnosis import Headroom, Sizes, Spread, doubtful_signs, find_headroom, measure
from matchwright.evaluation.environments import specifics
from matchwright.evaluation.report.brief import Brief, Shown
from matchwright.evaluation.wording import amount, counted, percent
from matchwright.inputs import Inputs
from matchwright.problems import Problem
from matchwright.problems.contracts import NO_LIMIT
from matchwright.readers.notes import LeftOut, Notes
from matchwright.readers.reading import read_log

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
class LogCheck(Shown):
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

    def left_out(self) -> pl.DataFrame:
        """A row for each file, row and column that is named as left out, with the reason."""
        rows = [(entry.what, place, entry.reason) for entry in self.notes.left_out for place in entry.places]
        return pl.DataFrame(rows, dict.fromkeys(("what", "place", "reason"), pl.String), orient="row")

    def _brief(self) -> Brief:
        notes = self.notes
        sections = {
            "Understood": list(_understood(notes)),
            "Left out": [_left_out(entry) for entry in notes.left_out],
            "Sizes": list(_sizes(self.sizes, self.problem)),
            "Doubtful signs": [(doubt.sign, doubt.message) for doubt in notes.doubts],
            "Headroom": list(_headroom(self.headroom)) if self.headroom else [],
        }
        doubts = counted(len(notes.doubts), "doubtful sign") if notes.doubts else "no doubtful sign"
        return Brief(f"Read as {self.problem}", f"The log has {doubts}.", sections=sections)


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
        columns = [ours if ours == its else f"{ours} = {its!r}" for ours, its in table.columns.items()]
        if columns:
            yield "", f"columns: {', '.join(columns)}"
    for index, fact in enumerate(notes.understood):
        yield "" if index else "reading", fact


def _sizes(sizes: Sizes, problem: Problem) -> _Rows:
    def spread(numbers: Spread) -> str:
        least, median, most = (f"{number:,.8g}" for number in (numbers.least, numbers.median, numbers.most))
        return least if least == most else f"{least} to {most} (median {median})"

    span = f", from {sizes.first_time} to {sizes.last_time}" if sizes.first_time else ""
    roster = f"{spread(sizes.resources_per_episode)} an episode"
    yield "episodes", f"{sizes.episodes:,}{span}"
    yield "resources", f"{sizes.resources:,}; {'the same in every episode' if sizes.fixed_roster else roster}"
    yield "arrivals", f"{sizes.arrivals:,}; {spread(sizes.arrivals_per_episode)} an episode"
    rows = {
        "places": f"{sizes.places:,}",
        "edges": f"{sizes.edges:,}; {spread(sizes.edges_per_arrival)} an arrival",
        "capacity": spread(sizes.capacity).replace(f"{NO_LIMIT:g}", "no limit"),
    }
    yield from ((label, rows[label]) for label in specifics(problem).SIZES)
    if sizes.duration:
        yield "duration", f"{spread(sizes.duration)} seconds"
    if sizes.value:
        yield "value", spread(sizes.value)


def _headroom(found: Headroom) -> _Rows:
    fitting = "with rules fitted on earlier ones" if found.fitted else "too few to fit rules on"
    scope = f"{counted(found.arrivals, 'arrival')} in {counted(found.episodes, 'episode')}"
    yield "scored on", f"{scope}, {fitting}"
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
