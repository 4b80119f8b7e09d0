"""MLflow tracking: a parent run per pipeline run, and a nested run per trial. See docs/tracking.md."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.pipeline.tracking.listener import MlflowListener

__all__ = ["MlflowListener"]


def __getattr__(name: str) -> Any:
    # Params import our settings and the listener imports params, so it is loaded on first use.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from matchwright.pipeline.tracking.listener import MlflowListener

    return MlflowListener
