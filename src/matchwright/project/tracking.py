"""MLflow tracking for `tune` used on its own. See docs/tracking.md."""

from matchwright.pipeline.tracking.listener import MlflowListener

__all__ = ["MlflowListener"]
