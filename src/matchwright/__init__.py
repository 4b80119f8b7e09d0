"""Matchwright learns, backtests and serves online matching policies."""

from typing import TYPE_CHECKING

from matchwright.errors import InputError
from matchwright.exports import on_first_use

if TYPE_CHECKING:
    from matchwright.evaluation.checking import check
    from matchwright.evaluation.comparison import compare
    from matchwright.evaluation.what_if import what_if
    from matchwright.pipeline.matching.fit import fit
    from matchwright.policies.own_rules import Offer, Request
    from matchwright.readers.bookings import Hotel
    from matchwright.serving.episode import LiveEpisode
    from matchwright.serving.live import LivePolicy, load_policy
    from matchwright.serving.results import Decision, Status
    from matchwright.training.grads import Grads

__version__ = "0.1.0"
__all__ = [
    "Decision", "Grads", "Hotel", "InputError", "LiveEpisode", "LivePolicy", "Offer", "Request", "Status",
    "__version__", "check", "compare", "fit", "load_policy", "what_if",
]  # fmt: skip


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these
    __getattr__ = on_first_use(__name__, __file__)
