"""MLflow tracking: a parent run per pipeline run, and a nested run per trial. See docs/tracking.md."""
