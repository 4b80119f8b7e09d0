"""The task of a project around a user's own trainer. See docs/trainer.md.

The files that such a project copies call only the names below. Each is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.pipeline.own_trainer.evaluation import evaluate_model
    from matchwright.pipeline.own_trainer.model import TunedModel, load_model
    from matchwright.pipeline.own_trainer.report import write_report
    from matchwright.pipeline.own_trainer.source import prepare_data

__all__ = ["TunedModel", "evaluate_model", "load_model", "prepare_data", "write_report"]

_MODULES = {
    "TunedModel": "model",
    "evaluate_model": "evaluation",
    "load_model": "model",
    "prepare_data": "source",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"matchwright.pipeline.own_trainer.{_MODULES[name]}"), name)
