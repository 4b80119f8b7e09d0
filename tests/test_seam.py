"""Outside the environments' own modules, code asks the `Environment`, a table or a trait, and never which."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "matchwright"
NAMES = {"'dispatch'", "DISPATCH", "Trait.PLACES"}


def lines_that_ask(code):
    """Those that compare with a name of dispatch, or ask a problem whether it has places."""

    def asks(node):
        is_question = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("has", "lacks")
        return is_question or isinstance(node, ast.Compare | ast.MatchValue)

    def names_dispatch(node):
        parts = (one for one in ast.walk(node) if isinstance(one, ast.Constant | ast.Name | ast.Attribute))
        return any(ast.unparse(part) in NAMES for part in parts)

    return [node.lineno for node in ast.walk(ast.parse(code)) if asks(node) and names_dispatch(node)]


@pytest.mark.parametrize(
    "code",
    ["problem.has(Trait.PLACES)", 'kind == "dispatch"', 'kind in ("a", "dispatch")', "spec is DISPATCH"],
)
def test_a_question_is_found(code):
    assert lines_that_ask(code) == [1]


def test_nothing_outside_dispatch_asks_for_it():
    texts = {path.relative_to(SOURCE): path.read_text() for path in SOURCE.rglob("*.py")}
    found = [
        f"{path}:{line}"
        for path, text in texts.items()
        if path.parts[0] != "problems" and "dispatch" not in path.with_suffix("").parts
        if any(name.strip("'") in text for name in NAMES)
        for line in lines_that_ask(text)
    ]
    assert found == []
