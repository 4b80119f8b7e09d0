"""`matchwright compare`: backtest rules and saved policies on a log, with no project."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from matchwright.cli.input_options import DATA_HELP, InputOptions, with_input_options


def _flag(name: str, panel: str, metavar: str | None, text: str, **limits: Any) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=panel, show_default=False, **limits)


_POLICIES, _GUARD, _OUTPUT = "Policies", "Guard", "Output"
_Text = str | None
_File = Path | None


# fmt: off
@with_input_options
def command(
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    inputs: InputOptions,
    typed: Annotated[list[str] | None, _flag(
        "--policy", _POLICIES, "NAME_OR_FOLDER",
        "A rule, a policy folder or chosen; repeat it. The default is the rules that suit.")] = None,
    fit: Annotated[_Text, _flag("--fit", _POLICIES, "DATA", "Earlier episodes, to fit rules on.")] = None,
    against: Annotated[_Text, _flag(
        "--against", _POLICIES, "NAME_OR_FOLDER",
        "Test each policy against this one; chosen is what your log did.")] = None,
    seed: Annotated[int, _flag(
        "--seed", _POLICIES, "N", "For rules that draw lots. The default is 0.", min=0, max=2**32 - 1)] = 0,
    ties: Annotated[Literal["first", "random"], _flag(
        "--ties", _POLICIES, None, "How rules break ties. The default is the first resource.")] = "first",
    forecast: Annotated[str, _flag(
        "--forecast", _POLICIES, "N",
        "The count that policies are told: learned (none, the default), exact, mean (of --fit) or a number."
    )] = "learned",
    rho: Annotated[float | None, _flag(
        "--rho", _GUARD, "0..1",
        "Guard each policy to earn this share of the expert's value; 0 removes a saved guard.")] = None,
    slack: Annotated[float | None, _flag(
        "--slack", _GUARD, "VALUE", "What an episode may fall short by. The default is 0.")] = None,
    expert: Annotated[_Text, _flag("--expert", _GUARD, "RULE", "The default is greedy.")] = None,
    as_json: Annotated[bool, _flag("--json", _OUTPUT, None, "Print one JSON object.")] = False,
    decisions: Annotated[_File, _flag(
        "--decisions", _OUTPUT, "FILE", "Write every decision, as .csv, .xlsx or .parquet.")] = None,
    results: Annotated[_File, _flag(
        "--results", _OUTPUT, "FILE", "Write each episode's result, as .csv, .xlsx or .parquet.")] = None,
    report: Annotated[_File, _flag(
        "--report", _OUTPUT, "FILE.html", "Write the full report, with stress tests.")] = None,
    unit: Annotated[str, _flag("--unit", _OUTPUT, "NAME", "What values are counted in: EUR, clicks.")] = "",
    audit: Annotated[int | None, _flag(
        "--audit", _OUTPUT, "N", "The most episodes to audit. The default is 20.", min=0)] = None,
    effort: Annotated[float, _flag(
        "--effort", _OUTPUT, "N",
        "Search N times as hard for an exact optimum, where only a bound was found. The default is 1.")] = 1,
) -> None:
    # fmt: on
    """Backtest rules and saved policies on DATA, against the hindsight optimum."""
    from matchwright.evaluation.comparison import compare

    result = compare(
        data,
        typed,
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
        results=results,
        report=report,
        **inputs.keywords(),
    )
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        from rich.console import Console

        Console().print(result)
    for file in filter(None, (decisions, results, report)):
        typer.echo(f"Wrote {file}", err=True)
