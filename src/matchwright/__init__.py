"""Matchwright learns, backtests and serves online matching policies."""

import importlib
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError

if TYPE_CHECKING:
    from matchwright.evaluation.checking import check
    from matchwright.evaluation.comparison import compare
    from matchwright.evaluation.what_if import what_if
    from matchwright.pipeline.fit import fit
    from matchwright.policies.own_rules import Offer, Request
    from matchwright.serving.live import LiveEpisode, LivePolicy, load_policy
    from matchwright.serving.results import Decision, Status
    from matchwright.training.grads import Grads

__version__ = "0.1.0"
__all__ = [
    "Decision", "Grads", "InputError", "LiveEpisode", "LivePolicy", "Offer", "Request", "Status",
    "__version__", "check", "compare", "fit", "load_policy", "what_if",
]  # fmt: skip

# Imported on first use, so that the command line starts without NumPy, Numba or torch.
_HOMES = {
    "Decision": "serving.results",
    "Grads": "training.grads",
    "LiveEpisode": "serving.live",
    "LivePolicy": "serving.live",
    "Offer": "policies.own_rules",
    "Request": "policies.own_rules",
    "Status": "serving.results",
    "check": "evaluation.checking",
    "compare": "evaluation.comparison",
    "fit": "pipeline.fit",
    "load_policy": "serving.live",
    "what_if": "evaluation.what_if",
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'matchwright' has no attribute {name!r}")
        return getattr(importlib.import_module(f"matchwright.{_HOMES[name]}"), name)
