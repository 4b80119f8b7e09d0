"""`matchwright what-if`: replay the same days with other capacities, fleet or demand."""

import json
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from matchwright.cli.input_options import DATA_HELP, InputOptions, with_input_options
from matchwright.errors import InputError


def _flag(name: str, panel: str, metavar: str | None, text: str, **limits: Any) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=panel, show_default=False, **limits)


_CHANGES, _POLICY, _OUTPUT = "Changes. Write FROM:TO:STEP for one N to sweep it", "Policy", "Output"
_Text = str | None
_Texts = list[str] | None


# fmt: off
@with_input_options
def command(
    inputs: InputOptions,
    data: Annotated[_Text, typer.Argument(
        metavar="DATA", help=f"{DATA_HELP} The default is the project's test split.")] = None,
    project: Annotated[Path | None, typer.Option(
        "-C", metavar="DIR", help="Work as if started in this project, and ask about its policy.")] = None,
    set_capacity: Annotated[_Texts, _flag(
        "--set-capacity", _CHANGES, "NAME=N", "A resource's capacity in every episode; repeat it.")] = None,
    add_capacity: Annotated[_Texts, _flag(
        "--add-capacity", _CHANGES, "NAME=N", "Add to a resource's capacity, or take from it.")] = None,
    scale_capacity: Annotated[_Texts, _flag(
        "--scale-capacity", _CHANGES, "N", "Multiply every capacity.")] = None,
    set_fleet: Annotated[_Texts, _flag("--set-fleet", _CHANGES, "N", "Dispatch: this many vehicles.")] = None,
    scale_demand: Annotated[_Texts, _flag(
        "--scale-demand", _CHANGES, "N", "Drop arrivals, or add other days': 1.2 is a fifth more.")] = None,
    rank: Annotated[bool, _flag(
        "--rank", _CHANGES, None, "Rank resources by one more unit, or places by one more vehicle.")] = False,
    policies: Annotated[_Texts, _flag(
        "--policy", _POLICY, "NAME_OR_FOLDER",
        "A rule or a policy folder. The default is the project's, or else greedy.")] = None,
    fit: Annotated[_Text, _flag(
        "--fit", _POLICY, "DATA", "Earlier episodes, to fit the rule on: as they were, and changed.")] = None,
    no_refit: Annotated[bool, _flag(
        "--no-refit", _POLICY, None, "Fit the rule only on the episodes as they were.")] = False,
    seed: Annotated[int, _flag("--seed", _POLICY, "N", "For random draws. The default is 0.")] = 0,
    ties: Annotated[Literal["first", "random"], _flag(
        "--ties", _POLICY, None, "How a rule breaks ties. The default is the first resource.")] = "first",
    forecast: Annotated[str, _flag(
        "--forecast", _POLICY, "N",
        "The count that the policy is told: learned (none, the default), exact, mean (of --fit) or a number."
    )] = "learned",
    as_json: Annotated[bool, _flag("--json", _OUTPUT, None, "Print one JSON object.")] = False,
    report: Annotated[Path | None, _flag(
        "--report", _OUTPUT, "FILE.html", "Write a page, with the plot.")] = None,
    unit: Annotated[str, _flag("--unit", _OUTPUT, "NAME", "What values are counted in: EUR, clicks.")] = "",
) -> None:
    # fmt: on
    """Replay DATA with other capacities, fleet or demand, and show what the policy gains or loses."""
    from rich.console import Console

    from matchwright.evaluation.what_if import what_if

    if project and not project.is_dir():
        raise InputError(f"-C: there is no folder {str(project)!r}. Name a project.")
    with chdir(project or Path()):
        answer = what_if(
            data,
            _one("--policy", policies),
            project=Path() if project or data is None else None,
            set_capacity=set_capacity,
            add_capacity=add_capacity,
            scale_capacity=_one("--scale-capacity", scale_capacity),
            set_fleet=_one("--set-fleet", set_fleet),
            scale_demand=_one("--scale-demand", scale_demand),
            rank=rank,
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
    if as_json:
        print(json.dumps(answer.to_dict()))
    else:
        Console().print(answer)
    if report:
        typer.echo(f"Wrote {(project or Path()) / report}", err=True)


def _one(flag: str, given: list[str] | None) -> str | None:
    """A flag that is repeated would otherwise keep its last value, and say nothing."""
    if given and len(given) > 1:
        raise InputError(f"{flag} is given {len(given)} times. Give it once.")
    return given[0] if given else None
