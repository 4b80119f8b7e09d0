"""The matching task: a project's params, checks and stages.

A project's flows/ and stages/ call only the names below, which
docs/pipeline.md describes.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.pipeline.matching.run import Run
    from matchwright.pipeline.matching.steps.evaluate import run_backtest, store_reports
    from matchwright.pipeline.matching.steps.generate import make_splits, solve_hindsight, store_splits
    from matchwright.pipeline.matching.steps.rivals import fit_rules, store_rivals
    from matchwright.pipeline.matching.steps.select import (
        choose_on_validation,
        store_selection,
        stored_candidates,
        stored_selection,
        walk_forward,
        walks_forward,
    )
    from matchwright.pipeline.matching.steps.stored import stored_episodes
    from matchwright.pipeline.runner import run_stage
    from matchwright.pipeline.tuning import Tuning

__all__ = [
    "Run",
    "Tuning",
    "choose_on_validation",
    "fit_rules",
    "make_splits",
    "run_backtest",
    "run_stage",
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
    "Run": "pipeline.matching.run",
    "Tuning": "pipeline.tuning",
    "make_splits": "pipeline.matching.steps.generate",
    "run_stage": "pipeline.runner",
    "store_splits": "pipeline.matching.steps.generate",
    "choose_on_validation": "pipeline.matching.steps.select",
    "fit_rules": "pipeline.matching.steps.rivals",
    "run_backtest": "pipeline.matching.steps.evaluate",
    "solve_hindsight": "pipeline.matching.steps.generate",
    "store_reports": "pipeline.matching.steps.evaluate",
    "store_rivals": "pipeline.matching.steps.rivals",
    "store_selection": "pipeline.matching.steps.select",
    "stored_candidates": "pipeline.matching.steps.select",
    "stored_episodes": "pipeline.matching.steps.stored",
    "stored_selection": "pipeline.matching.steps.select",
    "walk_forward": "pipeline.matching.steps.select",
    "walks_forward": "pipeline.matching.steps.select",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"matchwright.{_MODULES[name]}"), name)
