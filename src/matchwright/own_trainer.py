"""The task of a project around a user's own trainer. See docs/trainer.md.

The files that such a project copies call only the names below. Each is imported on first use.
"""

from typing import TYPE_CHECKING

from matchwright.exports import on_first_use

if TYPE_CHECKING:
    from matchwright.pipeline.own_trainer.model import TunedModel, load_model
    from matchwright.pipeline.own_trainer.stages import evaluate_model, prepare_data, write_report

__all__ = ["TunedModel", "evaluate_model", "load_model", "prepare_data", "write_report"]

__getattr__ = on_first_use(__name__, __file__)
