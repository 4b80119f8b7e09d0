"""Writes docs/reference from the code's own descriptions. `make docs` runs it."""

import importlib
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin
from unittest.mock import MagicMock

import griffe
import typer
from fastapi.testclient import TestClient
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from matchwright.cli import build_app
from matchwright.data.generators.draw import GENERATORS
from matchwright.pipeline.matching.params import Params as MatchingParams
from matchwright.pipeline.own_trainer.params import Params as TrainerParams
from matchwright.serving.routes import make_app

FOLDER = Path(__file__).parent / "reference"
MODULES = (
    "matchwright",
    "matchwright.tuning",
    "matchwright.project",
    "matchwright.workflow",
    "matchwright.own_trainer",
    "matchwright.project.operations",
    "matchwright.project.tracking",
)
_Row = tuple[str, ...]


def _table(header: _Row, rows: Iterable[_Row]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells) if len(lines) > 2 else ""


def _setting_rows(model: type[BaseModel], prefix: str = "") -> Iterator[_Row]:
    for name, field in model.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel):
            yield from _setting_rows(field.annotation, f"{prefix}{name}.")
        else:
            default = field.get_default(call_default_factory=True)
            shown = "" if field.is_required() else f"`{json.dumps(to_jsonable_python(default))}`"
            yield f"`{prefix}{name}`", shown, field.description or ""


def settings() -> Iterator[str]:
    header, rows = ("Key", "Default", "Meaning"), list(_setting_rows(MatchingParams))
    yield "# Settings"
    yield "Every key of `params.yaml`. Add one to the file, or set it with `-S KEY=VALUE`."
    yield _table(header, (row for row in rows if "." not in row[0]))
    for name, field in MatchingParams.model_fields.items():
        if section := _table(header, (row for row in rows if row[0].startswith(f"`{name}."))):
            yield from (f"## {name}", field.description or "", section)
    yield "## A trainer of your own"
    yield "Such a project has `version`, `seed`, `tune`, `workers` and `tracking` as above, apart from these."
    yield _table(header, (row for row in _setting_rows(TrainerParams) if row not in rows))


def _flag_row(parameter: Any) -> _Row:
    kind = parameter.type_descriptor.annotation
    value = parameter.metavar or ("|".join(get_args(kind)) if get_origin(kind) is Literal else "")
    if parameter.param_type_name == "argument":
        return f"`{value or parameter.name.upper()}`", parameter.help or ""
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return f"`{names}`" if parameter.is_flag or not value else f"`{names} {value}`", parameter.help or ""


def generators() -> Iterator[str]:
    yield "# Generator options"
    yield "The keys of `data.generator.options` for each [generator](../generators.md)."
    for name, generator in GENERATORS.items():
        if options := _table(("Key", "Default", "Meaning"), _setting_rows(generator.options)):
            yield from (f"## {name}", options)


def commands() -> Iterator[str]:
    header = ("Argument", "Meaning")
    group: Any = typer.main.get_command(build_app([]))
    rows = {verb: [_flag_row(one) for one in command.params] for verb, command in group.commands.items()}
    shared = [row for row in rows["check"] if row in rows["compare"] and row in rows["init"]]
    yield "# Commands"
    for verb, command in group.commands.items():
        reads_a_log = set(shared) <= set(rows[verb])
        yield from (f"## {verb}", inspect.cleandoc(command.help or ""))
        yield _table(header, (row for row in rows[verb] if not (reads_a_log and row in shared)))
        if reads_a_log:
            yield "It also takes the [flags that say how to read a log](#reading-a-log)."
    yield from ("## Reading a log", _table(header, shared))


def _bodies_in(schema: object) -> str:
    names = dict.fromkeys(re.findall(r"schemas/([\w-]+)", json.dumps(schema)))
    return ", ".join(f"[{name}](#{name.lower()})" for name in names)


def routes() -> Iterator[str]:
    client = TestClient(make_app(MagicMock(), None, 1), base_url="http://localhost")
    api = client.get("/openapi.json").raise_for_status().json()
    yield "# Routes"
    yield "The routes of `matchwright serve`. A running server lets you try them at `/docs`."
    yield _table(
        ("Route", "Does", "Takes", "Gives"),
        (
            (
                f"`{method.upper()} {path}`",
                route.get("description") or route["summary"],
                _bodies_in(route.get("requestBody")),
                _bodies_in([reply for status, reply in route["responses"].items() if status < "3"]),
            )
            for path, methods in api["paths"].items()
            for method, route in methods.items()
        ),
    )
    for name, body in api["components"]["schemas"].items():
        yield from (f"## {name}", body.get("description", "").partition("\n\n")[0])
        yield _table(
            ("Field", "Meaning"),
            (
                (
                    f"`{key}`" + (" (required)" if key in body.get("required", ()) else ""),
                    f"{field.get('description', '')} {_bodies_in(field)}",
                )
                for key, field in body.get("properties", {}).items()
            ),
        )


def _signature(function: Any) -> str:
    parameters: Sequence[inspect.Parameter] = [
        one.replace(annotation=one.empty, default=one.empty if callable(one.default) else one.default)
        for one in inspect.signature(function).parameters.values()
        if one.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters, __validate_parameters__=False))


def _docstring(documented: object) -> Iterator[str]:
    for section in griffe.Docstring(documented.__doc__ or "").parse("google", warnings=False):
        if isinstance(section.value, str):
            yield section.value
        else:
            yield "\n".join(
                f"- `{getattr(one, 'name', '') or section.kind.value}`: {' '.join(one.description.split())}"
                for one in section.value
            )


def _python_name(name: str, named: Any) -> Iterator[str]:
    yield f"### {name}"
    if inspect.isfunction(named):
        yield f"`{name}{_signature(named)}`"
    yield from _docstring(named)
    members = vars(named).items() if inspect.isclass(named) else ()
    for key, member in members:
        if not key.startswith("_") and member.__doc__:
            if inspect.isfunction(member):
                yield from (f"**`{name}.{key}{_signature(member)}`**", *_docstring(member))
            elif isinstance(member, property):
                yield from (f"**`{name}.{key}`**", *_docstring(member))


def python() -> Iterator[str]:
    yield "# Python"
    yield "[Promises](../api.md) says which of these keep working in later releases."
    homes: dict[object, str] = {}
    for path in MODULES:
        module = importlib.import_module(path)
        yield f"## {path}"
        for name in sorted(set(module.__all__) - {"__version__"}, key=str.lower):
            home = homes.setdefault(getattr(module, name), path)
            if home == path:
                yield from _python_name(name, getattr(module, name))
            else:
                yield f"`{name}` is that of `{home}`."


def pages() -> dict[Path, str]:
    """The text that each page of the reference should have."""
    note = "<!-- Generated by `make docs`. Change the code, not this page. -->"
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join(filter(None, [note, *page()])) + "\n"
        for page in (settings, generators, commands, routes, python)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
