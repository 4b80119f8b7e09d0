"""The verbs that need only a log: `check`, `compare` and `what-if`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from matchwright.cli.options import (
    DATA_HELP,
    AsJson,
    InputOptions,
    Text,
    Texts,
    flag,
    json_flag,
    show,
    with_input_options,
    working_in,
)
from matchwright.errors import InputError

_POLICIES, _GUARD, _OUTPUT = "Policies", "Guard", "Output"
_CHANGES = "Changes. Write FROM:TO:STEP for one N to sweep it"

# fmt: off
_File = Path | None
_Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]
_Seed = Annotated[int, flag(
    "--seed", _POLICIES, "For random draws. The default is 0.", "N", min=0, max=2**32 - 1)]
_Ties = Annotated[Literal["first", "random"], flag(
    "--ties", _POLICIES, "How rules break ties. The default is the first resource.")]
_Forecast = Annotated[str, flag(
    "--forecast", _POLICIES,
    "The count that policies are told: learned (none, the default), exact, mean (of --fit) or a number.",
    "N")]
_Unit = Annotated[str, flag("--unit", _OUTPUT, "What values are counted in: EUR, clicks.", "NAME")]


@with_input_options
def check(
    data: _Data,
    inputs: InputOptions,
    as_json: AsJson = False,
    no_headroom: Annotated[bool, flag(
        "--no-headroom", None, "Only read the log: play no rules, and solve no optimum.")] = False,
) -> None:
    """Show how DATA is understood, what looks doubtful, and how much a policy could gain."""
    from matchwright.evaluation import checking

    show(checking.check(data, no_headroom=no_headroom, **inputs.keywords()), as_json)


@with_input_options
def compare(
    data: _Data,
    inputs: InputOptions,
    policies: Annotated[Texts, flag(
        "--policy", _POLICIES, "A rule, a policy folder or chosen; repeat it. The default is all that suit.",
        "NAME_OR_FOLDER")] = None,
    fit: Annotated[Text, flag("--fit", _POLICIES, "Earlier episodes, to fit rules on.", "DATA")] = None,
    against: Annotated[Text, flag(
        "--against", _POLICIES, "Test each policy against this one; chosen is what your log did.",
        "NAME_OR_FOLDER")] = None,
    seed: _Seed = 0,
    ties: _Ties = "first",
    forecast: _Forecast = "learned",
    rho: Annotated[float | None, flag(
        "--rho", _GUARD, "Guard each policy to earn this share of the expert's value; 0 removes a guard.",
        "0..1")] = None,
    slack: Annotated[float | None, flag(
        "--slack", _GUARD, "What an episode may fall short by. The default is 0.", "VALUE")] = None,
    expert: Annotated[Text, flag("--expert", _GUARD, "The default is greedy.", "RULE")] = None,
    as_json: Annotated[bool, json_flag(
        "episodes, forecast, told, optimum, and policies with name, value, ratio and worst_ratio. Where they "
        "apply: days, caution, no_verdict, against, and a policy's test, served, wait, guard and refused")
    ] = False,
    decisions: Annotated[_File, flag(
        "--decisions", _OUTPUT, "Write every decision as .csv, .xlsx or .parquet: policy, episode, arrival "
        "and resource, which a skip lacks.", "FILE")] = None,
    moves_file: Annotated[_File, flag(
        "--moves-file", _OUTPUT, "Write every move of an idle vehicle, in the same formats.", "FILE")] = None,
    results: Annotated[_File, flag(
        "--results", _OUTPUT, "Write each episode's result, in the same formats: policy, episode, value, "
        "optimum, exact, ratio, arrivals, matched, overridden, outside, and refused, which counts illegal "
        "choices that were played as skips.", "FILE")] = None,
    report: Annotated[_File, flag(
        "--report", _OUTPUT, "Write the full report, with stress tests.", "FILE.html")] = None,
    unit: _Unit = "",
    audit: Annotated[int | None, flag(
        "--audit", _OUTPUT, "The most episodes to audit. The default is 20.", "N", min=0)] = None,
    effort: Annotated[float, flag(
        "--effort", _OUTPUT,
        "Search N times as hard for an exact optimum, where only a bound was found. The default is 1.",
        "N")] = 1,
) -> None:
    """Backtest rules and saved policies on DATA, against the hindsight optimum."""
    from matchwright.evaluation import comparison

    result = comparison.compare(
        data,
        policies,
        fit=fit or None,
        against=against,
        seed=seed,
        ties=ties,
        forecast=forecast,
        rho=rho,
        slack=slack,
        expert=expert,
        unit=unit,
        audit=audit,
        effort=effort,
        decisions=decisions,
        moves_file=moves_file,
        results=results,
        report=report,
        **inputs.keywords(),
    )
    show(result, as_json, decisions, moves_file, results, report)


@with_input_options
def what_if(
    inputs: InputOptions,
    data: Annotated[Text, typer.Argument(
        metavar="DATA", help=f"{DATA_HELP} The default is the project's test split.")] = None,
    project: Annotated[_File, flag(
        "-C", None, "Work as if started in this project, and ask about its policy.", "DIR")] = None,
    set_capacity: Annotated[Texts, flag(
        "--set-capacity", _CHANGES, "A resource's capacity in every episode; repeat it.", "NAME=N")] = None,
    add_capacity: Annotated[Texts, flag(
        "--add-capacity", _CHANGES, "Add to a resource's capacity, or take from it.", "NAME=N")] = None,
    scale_capacity: Annotated[Texts, flag(
        "--scale-capacity", _CHANGES, "Multiply every capacity, before any is set or added to.", "N")] = None,
    set_fleet: Annotated[Texts, flag(
        "--set-fleet", _CHANGES, "Dispatch: this many vehicles. From 24 to 18, every fourth goes; to 30, it "
        "gets a twin.", "N")] = None,
    scale_demand: Annotated[Texts, flag(
        "--scale-demand", _CHANGES, "0.8 drops a fifth of the arrivals, and 1.2 adds a similar day's fifth.",
        "N")] = None,
    rank: Annotated[bool, flag(
        "--rank", _CHANGES, "Rank resources by one more unit, or places by one more vehicle.")] = False,
    cost: Annotated[float | None, flag(
        "--cost", _CHANGES, "What one vehicle or unit costs an episode. A sweep then gives the best size.",
        "VALUE")] = None,
    policies: Annotated[Texts, flag(
        "--policy", _POLICIES, "A rule or a folder. The default is the project's, greedy, or planned.",
        "NAME_OR_FOLDER")] = None,
    fit: Annotated[Text, flag(
        "--fit", _POLICIES, "Earlier episodes, to fit the rule on: as they were, and changed.",
        "DATA")] = None,
    no_refit: Annotated[bool, flag(
        "--no-refit", _POLICIES, "Fit the rule only on the episodes as they were.")] = False,
    seed: _Seed = 0,
    ties: _Ties = "first",
    forecast: _Forecast = "learned",
    as_json: Annotated[bool, json_flag(
        "policy, refitted, episodes and unchanged. One change adds change, changed, difference, low, high, "
        "p, wins, losses and ties, and where resources come back served and wait. --rank lists those under "
        "ranking, and a sweep under sweep, with one_more. --cost adds net and best")] = False,
    report: Annotated[_File, flag("--report", _OUTPUT, "Write a page, with the plot.", "FILE.html")] = None,
    unit: _Unit = "",
) -> None:
    """Replay DATA with other capacities, fleet or demand, and show what the policy gains or loses."""
    from rich.console import Console

    from matchwright.evaluation.what_if import what_if as ask

    with working_in(project or Path()):
        answer = ask(
            data,
            _one("--policy", policies),
            project=Path() if project or data is None else None,
            set_capacity=set_capacity,
            add_capacity=add_capacity,
            scale_capacity=_one("--scale-capacity", scale_capacity),
            set_fleet=_one("--set-fleet", set_fleet),
            scale_demand=_one("--scale-demand", scale_demand),
            rank=rank,
            cost=cost,
            fit=fit or None,
            no_refit=no_refit,
            seed=seed,
            ties=ties,
            forecast=forecast,
            unit=unit,
            report=report,
            progress=Console(stderr=True).is_terminal,
            **inputs.keywords(),
        )
    show(answer, as_json, report and (project or Path()) / report)
# fmt: on


def _one(name: str, given: Texts) -> Text:
    """A flag that is repeated would otherwise keep its last value, and say nothing."""
    if given and len(given) > 1:
        raise InputError(f"{name} is given {len(given)} times. Give it once.")
    return given[0] if given else None
