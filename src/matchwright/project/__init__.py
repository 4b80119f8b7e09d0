"""What the stages of a matching project call. See docs/pipeline.md."""

from typing import TYPE_CHECKING

from matchwright.exports import on_first_use

if TYPE_CHECKING:
    from matchwright.pipeline.matching.stages import (
        choose_on_validation,
        fit_rules,
        make_splits,
        run_backtest,
        solve_hindsight,
        store_reports,
        store_rivals,
        store_selection,
        store_splits,
        stored_candidates,
        stored_episodes,
        stored_selection,
        walk_forward,
        walks_forward,
    )
    from matchwright.pipeline.run import Run
    from matchwright.pipeline.runner import run_stage
    from matchwright.pipeline.tuning import Tuning

__all__ = [
    "Run", "Tuning", "choose_on_validation", "fit_rules", "make_splits", "run_backtest", "run_stage",
    "solve_hindsight", "store_reports", "store_rivals", "store_selection", "store_splits",
    "stored_candidates", "stored_episodes", "stored_selection", "walk_forward", "walks_forward",
]  # fmt: skip

__getattr__ = on_first_use(__name__, __file__)
