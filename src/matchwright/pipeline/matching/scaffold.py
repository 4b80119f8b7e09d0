"""Makes a matching project, from a log or from the ready settings of an example. See docs/examples.md."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matchwright.data import generators
from matchwright.errors import InputError, suggest
from matchwright.pipeline.matching.params import Params, default_params
from matchwright.pipeline.matching.snapshot import DataSource
from matchwright.pipeline.params import parse_params
from matchwright.pipeline.scaffold import check_place, params_text, templates, write_project
from matchwright.plugins import is_import_path
from matchwright.policies.guard import check_guard
from matchwright.problems import Problem
from matchwright.readers import LOGS
from matchwright.readers.notes import LeftOut

_REASONS_SHOWN = 3
_GMISSION = "the folder data/gMission of https://github.com/lyeskhalil/CORL"
_MOVIELENS = (
    "a MovieLens download from https://grouplens.org/datasets/movielens/, or a folder of typed tables"
)
_DISPLAY_ADS = "the folder with pub1-sample.txt of https://github.com/haihaolu/online_dual_mirror_descent"


def create_project(folder: Path, changes: Mapping[str, Any] | None = None) -> list[str]:
    """Make a matching project with `changes` to params.yaml by dotted key. Returns notes for the user."""
    text = params_text(folder, default_params(changes or {}), changes or {})
    params = parse_params(text)
    files = templates(params, folder)
    check_place(folder, files, params)
    if params.guard.rho:
        check_guard(params.problem.build())
    notes = _check_data(folder.resolve(), params)
    return notes + write_project(folder, files, text)


def _check_data(root: Path, params: Params) -> list[str]:
    """A mistake in the input flags is easier to mend now than in params.yaml. Returns notes for the user."""
    data, problem = params.data, params.problem.build()
    if data.tables.names_server_file:  # Reading it would write into a project that does not exist yet.
        data = data.model_copy(update={"tables": data.tables.model_copy(update={"served": None})})
    DataSource(params.model_copy(update={"data": data})).files(root)
    if data.is_log:
        return _notes_of_log(root, params)
    if not is_import_path(data.generator.name):  # A plug-in may have yet to be written.
        generators.check_generator(data.generator, problem, root, logs=LOGS)
    return []


def _notes_of_log(root: Path, params: Params) -> list[str]:
    from matchwright.data.travel import with_estimates
    from matchwright.evaluation.checking import doubtful_signs
    from matchwright.readers.reading import read_log

    problem = params.problem.build()
    episodes, notes = read_log(params.data.tables, problem, root)
    if episodes.estimated:
        episodes = with_estimates(episodes, episodes)
    warnings = [f"warning: {doubt.message}" for doubt in [*notes.doubts, *doubtful_signs(episodes, problem)]]
    rows = [entry for entry in notes.left_out if entry.what == "row"]
    return [_count_rows(rows), *warnings] if rows else warnings


def _count_rows(left_out: list[LeftOut]) -> str:
    """One line, with the commonest reasons."""
    ranked = sorted(left_out, key=lambda entry: -entry.count)
    counts = [f"{entry.count:,} since {entry.reason}" for entry in ranked[:_REASONS_SHOWN]]
    others = sum(entry.count for entry in ranked[_REASONS_SHOWN:])
    if others:
        counts.append(f"{others:,} for other reasons")
    return (
        f"Rows left out of the log: {sum(entry.count for entry in ranked):,} ({'; '.join(counts)}). "
        "`matchwright check` with the same input flags names them."
    )


@dataclass(frozen=True)
class _Example:
    about: str
    generator: dict[str, Any] = field(default_factory=dict)
    changes: dict[str, Any] = field(default_factory=dict)
    data: str | None = None  # what --data must name


_ADWORDS = {"problem.kind": "adwords"}
_COVERAGE = {"problem.kind": "coverage"}

_EXAMPLES = {
    "matching": _Example("Workers and tasks on a map; the default project"),
    "free-disposal": _Example(
        "A resource keeps its three best values", {"capacity": 3}, {"problem.free_disposal": True}
    ),
    "pooled": _Example("Pairs of resources count only their best match", {}, {"problem.pooled": True}),
    "assignment": _Example("Matches use uneven shares of a capacity", {"name": "er", "use": [0.5, 1.5]}),
    "adwords": _Example("Whole bids against budgets", {"name": "ba"}, _ADWORDS),
    "part-pay": _Example(
        "Bids against budgets; the last pays what is left",
        {"name": "ba"},
        _ADWORDS | {"problem.part_pay": True},
    ),
    "coverage": _Example("Items cover the topics that a type of user wants", {"name": "topics"}, _COVERAGE),
    "returning": _Example(
        "Ten couriers on shifts, busy until each delivery ends",
        {"name": "couriers", "resources": 10, "arrivals": 250},
        {"problem.returning": True},
    ),
    "dispatch": _Example(
        "Twenty taxis in a morning rush, in a city of twelve places",
        {"name": "city", "resources": 20, "arrivals": 300, "options": {"places": 12, "opens": 6, "hours": 4}},
        {"problem.kind": "dispatch", "problem.max_wait": 300},
    ),
    "large": _Example(
        "1,000 resources and 100,000 arrivals with 10 edges each",
        {"name": "er", "resources": 1000, "arrivals": 100_000, "capacity": [10, 90], "options": {"p": 0.01}},
    ),
    "gmission": _Example("gMission with CORL's ten workers", {"name": "gmission"}, data=_GMISSION),
    "gmission-var": _Example(
        "gMission with fresh workers in every episode",
        {"name": "gmission", "options": {"roster": "fresh"}},
        data=_GMISSION,
    ),
    "er": _Example("Random graphs, p = 0.5, 10x30", {"name": "er", "arrivals": 30, "options": {"p": 0.5}}),
    "triangular": _Example("The triangular worst case of adwords", {"name": "triangular"}, _ADWORDS),
    "thick-z": _Example("The thick-z worst case of adwords", {"name": "thick-z"}, _ADWORDS),
    "movielens": _Example("Films for users, as coverage", {"name": "movielens"}, _COVERAGE, _MOVIELENS),
    "display-ads": _Example(
        "Ten episodes of 10,000 impressions; the last three are the test",
        changes={
            "data.tables": {
                "wide": True,
                "no_header": ["edges", "resources"],
                "no_edge": ["0"],
                "columns": {"resource": "2", "capacity": "4"},
                "capacity_per_arrival": True,
                "cut": 10_000,
            },
            "data.split": {"validation": 1, "test": 3},
        },
        data=_DISPLAY_ADS,
    ),
    "corl": _Example(
        "CORL's inv-ff-hist with its published settings, on gMission",
        {"name": "gmission", "train": 20_000, "validation": 1000, "test": 1000},
        {
            "train.policy.network": "inv-ff-hist",
            "train.policy.anchor": False,
            # 0.97 an epoch, over 30 epochs of 20,000 episodes
            "train.optimizer": {"lr": 0.006, "decay": 0.401, "max_norm": 1.0},
            "train.learner": {
                "baseline": "average",
                "average": 0.8,
                "batch": 200,
                "entropy": 0.0006,
                "thinning": 0.0,
            },
            "tune": {"enabled": False, "epochs": 30, "steps": 20_000},
            "select.policy": "network",
        },
        _GMISSION,
    ),
    "lomar": _Example(
        "LOMAR's Table 1: MovieLens under the guard, rho = 0.4",
        {"name": "movielens"},
        _COVERAGE | {"guard.rho": 0.4, "select.policy": "network"},
        _MOVIELENS,
    ),
}


def describe_examples() -> str:
    """A line for each."""
    return "\n".join(
        f"{name:14} {example.about}{'; needs --data' if example.data else ''}"
        for name, example in _EXAMPLES.items()
    )


def problem_changes(problem: Problem) -> dict[str, Any]:
    """The changes that choose a generator which suits `problem`."""
    name = problem.kind
    if problem.returning:
        name = "returning"
    elif problem.free_disposal:
        name = "free-disposal"
    return example_changes(name, None, Path())


def example_changes(typed: str, data: str | None, root: Path) -> dict[str, Any]:
    """An example's values for params.yaml, by dotted key.

    The `typed` name may end in a size, as in gmission-10x30. `data` is absolute, or starts at `root`.
    """
    size = re.fullmatch(r"(.+)-(\d+)x(\d+)", typed)
    name = size[1] if size else typed
    if name not in _EXAMPLES:
        raise InputError(f"--example: {typed!r} is not an example. {suggest(name, _EXAMPLES)}")
    example = _EXAMPLES[name]
    if example.data and data is None:
        raise InputError(f"--example {typed} needs data. Add --data with {example.data}.")
    if data is not None and not example.data:
        raise InputError(
            f"--example {typed} reads no data, so {data} would be ignored. Leave out one of the two."
        )
    if name == "display-ads":
        if size:
            raise InputError(f"--example: {name} is a log, and has no size to choose. Leave out the size.")
        files = {
            "data.tables.path": f"{data}/pub1-sample.txt",
            "data.tables.resources": f"{data}/pub1-ads.txt",
        }
        return example.changes | files
    generator = example.generator | {"path": data}
    if size:
        generator |= {"resources": int(size[2]), "arrivals": int(size[3])}
    if generator.get("name") == "movielens" and any((root / str(data)).glob("interests*")):
        generator |= {"name": "types", "options": {"frequencies": "uniform"}}
    return {"data.generator": generator} | example.changes
