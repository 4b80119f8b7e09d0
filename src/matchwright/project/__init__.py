"""The matching task: a project's params, checks and stages.

A project's flows/ and stages/ do not upgrade with the library, so they call only the names below, which
docs/pipeline.md describes.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.project.run import Run
    from matchwright.project.steps.evaluate import evaluate_policies
    from matchwright.project.steps.generate import make_splits, store_splits
    from matchwright.project.steps.rivals import fit_rivals
    from matchwright.project.steps.select import select_policy
    from matchwright.workflow.run import current_run
    from matchwright.workflow.runner import run_stage
    from matchwright.workflow.tuning import Tuning

__all__ = [
    "Run",
    "Tuning",
    "current_run",
    "evaluate_policies",
    "fit_rivals",
    "make_splits",
    "run_stage",
    "select_policy",
    "store_splits",
]

_MODULES = {
    "Run": "project.run",
    "Tuning": "workflow.tuning",
    "current_run": "workflow.run",
    "evaluate_policies": "project.steps.evaluate",
    "fit_rivals": "project.steps.rivals",
    "make_splits": "project.steps.generate",
    "run_stage": "workflow.runner",
    "select_policy": "project.steps.select",
    "store_splits": "project.steps.generate",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"matchwright.{_MODULES[name]}"), name)
