"""The matching task: a project's params, checks and stages.

A project's flows/ and stages/ do not upgrade with the library, so they call only the names below, which
docs/pipeline.md describes.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.project.run import Run
    from matchwright.project.steps.evaluate import evaluate_policies, run_backtest, store_reports
    from matchwright.project.steps.generate import make_splits, solve_hindsight, store_splits
    from matchwright.project.steps.rivals import fit_rivals, fit_rules, store_rivals
    from matchwright.project.steps.select import (
        choose_on_validation,
        select_policy,
        store_selection,
        stored_candidates,
        stored_selection,
        walk_forward,
        walks_forward,
    )
    from matchwright.project.steps.stored import stored_episodes
    from matchwright.workflow.run import current_run
    from matchwright.workflow.runner import run_stage
    from matchwright.workflow.tuning import Tuning

__all__ = [
    "Run",
    "Tuning",
    "choose_on_validation",
    "current_run",
    "evaluate_policies",
    "fit_rivals",
    "fit_rules",
    "make_splits",
    "run_backtest",
    "run_stage",
    "select_policy",
    "solve_hindsight",
    "store_reports",
    "store_rivals",
    "store_selection",
    "store_splits",
    "stored_candidates",
    "stored_episodes",
    "stored_selection",
    "walk_forward",
    "walks_forward",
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
    "choose_on_validation": "project.steps.select",
    "fit_rules": "project.steps.rivals",
    "run_backtest": "project.steps.evaluate",
    "solve_hindsight": "project.steps.generate",
    "store_reports": "project.steps.evaluate",
    "store_rivals": "project.steps.rivals",
    "store_selection": "project.steps.select",
    "stored_candidates": "project.steps.select",
    "stored_episodes": "project.steps.stored",
    "stored_selection": "project.steps.select",
    "walk_forward": "project.steps.select",
    "walks_forward": "project.steps.select",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"matchwright.{_MODULES[name]}"), name)
