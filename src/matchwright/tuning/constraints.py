"""Conditions across keys, and the caller's own check of a config."""

import ast
from collections.abc import Callable, Collection, Sequence

from pydantic import ValidationError

from matchwright.errors import suggest
from matchwright.tuning.configs import Config, find_function, flatten, function_name, is_import_path
from matchwright.tuning.errors import TuningError
from matchwright.tuning.settings import Function

Validator = Callable[[Config], object]
_FUNCTIONS = {"min": min, "max": max, "abs": abs}
_OPERATIONS = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant, ast.List, ast.Tuple)
_PARTS = (ast.Expression, ast.boolop, ast.operator, ast.unaryop, ast.cmpop, ast.Load)


class _KeyLookups(ast.NodeTransformer):
    """Turns dotted names into look-ups, and refuses all but arithmetic, comparisons and logic."""

    def __init__(self, keys: Collection[str], place: str) -> None:
        self._keys, self._place = keys, place

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Name | ast.Attribute):
            if (key := ast.unparse(node)) not in self._keys:
                raise TuningError(f"{self._place}: there is no key {key!r}. {suggest(key, self._keys)}")
            return ast.Subscript(ast.Name("values", ast.Load()), ast.Constant(key), ast.Load())
        if isinstance(node, ast.Call) and ast.unparse(node.func) in _FUNCTIONS and not node.keywords:
            node.args = [self.visit(argument) for argument in node.args]  # type: ignore[misc]
            return node
        if not isinstance(node, _OPERATIONS + _PARTS):
            raise TuningError(
                f"{self._place}: {ast.unparse(node)!r} is not allowed. Use keys, constants, arithmetic, "
                "comparisons, and, or, not, min, max and abs, or name a function as module:name."
            )
        return self.generic_visit(node)


def expression(text: str, keys: Collection[str], place: str, if_absent: bool) -> Validator:
    """The condition `text` on the dotted `keys`. It is `if_absent` for a config that lacks one of them."""
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except SyntaxError:
        raise TuningError(f"{place}: cannot read {text!r}. Write a condition like 'a.b * c <= 4'.") from None
    _KeyLookups(keys, place).visit(tree)
    code = compile(ast.fix_missing_locations(tree), place, "eval")

    def holds(config: Config) -> object:
        try:
            return eval(code, {"__builtins__": _FUNCTIONS, "values": flatten(config)})
        except KeyError:
            return if_absent
        except ArithmeticError:
            return False
        except TypeError as error:
            raise TuningError(
                f"{place}: {text!r} raised {error!r} on {config}. Make it true or false."
            ) from None

    return holds


class Constraints:
    """The settings' `given` constraints on the dotted `keys`, and the caller's own check, `valid`."""

    def __init__(self, given: Sequence[Function], keys: Collection[str], valid: Validator | None) -> None:
        self._valid = valid
        self._conditions: list[tuple[str, Validator]] = []
        for index, condition in enumerate(given):
            place = f"constraints[{index}]"
            if isinstance(condition, str) and not is_import_path(condition):
                self._conditions.append((condition, expression(condition, keys, place, if_absent=True)))
            else:
                name = condition if isinstance(condition, str) else function_name(condition)
                self._conditions.append((name, find_function(condition, place)))

    def fault(self, config: Config) -> str | None:
        """Why `config` is not valid, if it is not."""
        for index, (name, holds) in enumerate(self._conditions):
            try:
                if not holds(config):
                    return f"breaks {name}"
            except TuningError:
                raise
            except Exception as error:
                raise TuningError(
                    f"constraints[{index}]: {name!r} raised {error!r} on {config}. Make it true or false."
                ) from error
        try:
            verdict = self._valid(config) if self._valid else None
        except ValidationError as error:
            first = error.errors()[0]
            return f"invalid: {'.'.join(map(str, first['loc']))} {first['msg']}"
        except ValueError as error:
            return f"invalid: {error}"
        return "invalid" if verdict is not None and not verdict else None
