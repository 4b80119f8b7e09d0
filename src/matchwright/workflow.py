"""Runs a project of any task through DVC, Prefect and MLflow. It knows nothing of matching.

A project's flows/ and stages/ call only the names below, which docs/pipeline.md describes. Each is imported
on first use.
"""

from typing import TYPE_CHECKING

from matchwright.exports import on_first_use

if TYPE_CHECKING:
    from matchwright.pipeline.publishing import publish_run
    from matchwright.pipeline.run import Run
    from matchwright.pipeline.runner import open_run, run_stage
    from matchwright.pipeline.tuning import Tuning

__all__ = ["Run", "Tuning", "open_run", "publish_run", "run_stage"]

__getattr__ = on_first_use(__name__, __file__)
