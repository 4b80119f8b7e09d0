"""Matchwright learns, backtests and serves online matching policies."""

import importlib
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError

if TYPE_CHECKING:
    from matchwright.analysis.fitting import fit
    from matchwright.analysis.replay import what_if
    from matchwright.backtest.checking import check
    from matchwright.backtest.comparison import compare
    from matchwright.learning.grads import Grads
    from matchwright.policies.rules.custom import Offer, Request
    from matchwright.serving.live import LiveEpisode, LivePolicy, load_policy
    from matchwright.serving.results import Decision, Status

__version__ = "0.1.0"
__all__ = [
    "Decision", "Grads", "InputError", "LiveEpisode", "LivePolicy", "Offer", "Request", "Status",
    "__version__", "check", "compare", "fit", "load_policy", "what_if",
]  # fmt: skip

# Imported on first use, so that the command line starts without NumPy, Numba or torch.
_HOMES = {
    "Decision": "serving.results",
    "Grads": "learning.grads",
    "LiveEpisode": "serving.live",
    "LivePolicy": "serving.live",
    "Offer": "policies.rules.custom",
    "Request": "policies.rules.custom",
    "Status": "serving.results",
    "check": "backtest.checking",
    "compare": "backtest.comparison",
    "fit": "analysis.fitting",
    "load_policy": "serving.live",
    "what_if": "analysis.replay",
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'matchwright' has no attribute {name!r}")
        return getattr(importlib.import_module(f"matchwright.{_HOMES[name]}"), name)
