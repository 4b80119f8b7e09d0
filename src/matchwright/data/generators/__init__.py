"""Random episodes; docs/generators.md describes each generator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.data.generators.draw import (
        check_generator,
        generate,
        generate_splits,
        generator_files,
        pilot_count,
    )

__all__ = ["check_generator", "generate", "generate_splits", "generator_files", "pilot_count"]


def __getattr__(name: str) -> Any:
    # Deferred, so that reading the settings does not import NumPy.
    if name in __all__:
        return getattr(import_module(f"{__name__}.draw"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
