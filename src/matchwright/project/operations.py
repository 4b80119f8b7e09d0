"""Running a project over time: the registry, schedules, reruns, sweeps and pruning."""

from typing import TYPE_CHECKING

from matchwright.exports import on_first_use

if TYPE_CHECKING:
    from matchwright.pipeline.operations.ticks import Tick

__all__ = ["Tick"]

__getattr__ = on_first_use(__name__, __file__)
