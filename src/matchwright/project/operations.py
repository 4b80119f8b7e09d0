"""Running a project over time: the registry, schedules, reruns, sweeps and pruning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.pipeline.operations.ticks import Tick

__all__ = ["Tick"]


def __getattr__(name: str) -> Any:
    if name != "Tick":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from matchwright.pipeline.operations.ticks import Tick

    return Tick
