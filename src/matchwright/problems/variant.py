"""A scoring or a mechanic, as a change to plain matching. docs/architecture.md shows how to add one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from matchwright.problems.environment import EnvironmentSpec
from matchwright.problems.traits import Trait

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes
    from matchwright.problems.problem import Problem


@dataclass(frozen=True, eq=False)
class Variant:
    kind: str | None = None  # `--problem KIND` turns it on
    is_on: Callable[["Problem"], bool] | None = None  # or else these flags do
    adds: tuple[Trait, ...] = ()
    removes: tuple[Trait, ...] = ()
    environment: EnvironmentSpec | None = None  # in place of matching's
    check: Callable[["Episodes"], None] | None = None  # raises InputError if a column is missing

    # Numba compiles the hooks into the engine. They read a Stream and an Account, from simulator/.
    state: tuple[str, ...] = ()  # numbers to keep on each resource, which start at 0
    allows: Callable[[Any, Any, int], bool] | None = None  # (stream, account, edge): is the match legal?
    on_match: Callable[[Any, Any, Any], None] | None = None  # (stream, account, offer)

    # `allows` again, in plain Python. It takes the episodes, this episode's choices up to and including the
    # match, the arrival and the resource's roster row. It returns an objection or None.
    audit: Callable[["Episodes", Any, int, int], str | None] | None = None
    is_in_optimum: bool = False  # the solvers know of `allows`; if not, their result is an upper bound
