"""Runs a project of any task through DVC, Prefect and MLflow. It knows nothing of matching.

A project's flows/ and stages/ call only the names below, which docs/pipeline.md describes. Each is imported
on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.pipeline.operations.outcome import publish_run
    from matchwright.pipeline.run import Run
    from matchwright.pipeline.runner import open_run, run_stage
    from matchwright.pipeline.tuning import Tuning

__all__ = ["Run", "Tuning", "open_run", "publish_run", "run_stage"]

_MODULES = {
    "Run": "run",
    "Tuning": "tuning",
    "open_run": "runner",
    "publish_run": "operations.outcome",
    "run_stage": "runner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"matchwright.pipeline.{_MODULES[name]}"), name)
