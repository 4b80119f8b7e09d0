"""The select stage: the policy with the best held-out ratio, guarded if params.yaml says so."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from matchwright.data.arrays import Splits
from matchwright.evaluation.selection import (
    Criteria,
    FurtherTraining,
    Selection,
    choose,
    read_selection,
    write_selection,
)
from matchwright.evaluation.selection import walk_forward as walk
from matchwright.files import atomic_folder
from matchwright.layout import JOURNAL, NETWORK, SPLITS
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.rivals import guard_for
from matchwright.pipeline.matching.stored import seen_in, stored_blocks, stored_episodes, stored_optima
from matchwright.pipeline.run import Run
from matchwright.policies.policy import Policy
from matchwright.policies.store import read_policies, read_policy
from matchwright.training.settings import TrainingConfig, share_of_tuning
from matchwright.tuning import Journal, read_journal


def stored_candidates(run: Run[Params]) -> dict[str, Policy]:
    """The rivals and the tuned network. The rules come first, so that a tie goes to the simpler policy."""
    return read_policies(run.layout.rivals) | {NETWORK: read_policy(run.layout.tuned)}


def walks_forward(run: Run[Params]) -> bool:
    """Whether generate split the log for a walk."""
    return bool(stored_blocks(run.layout))


def criteria_for(params: Params, tuning: Journal | None = None) -> Criteria:
    """How to choose, for a project and for `fit` alike.

    Args:
        params: A project's settings.
        tuning: In a walk the network trains on with its winner's last config.
    """
    training = None
    if tuning is not None:
        winner = tuning.schedule()[-1]
        steps = max(1, round(share_of_tuning(params.problem.build()) * winner.stop))
        training = FurtherTraining(TrainingConfig.model_validate(winner.config), steps)
    return Criteria(params.select.policy, params.seed, partial(guard_for, params), training)


def choose_on_validation(run: Run[Params], candidates: Mapping[str, Policy]) -> Selection:
    """Choose among the `candidates` once, and leave the test unread."""
    train, validation = stored_episodes(run, "train"), stored_episodes(run, "validation")
    optimum = stored_optima(run, "validation").value
    return choose(candidates, train, validation, optimum, criteria_for(run.params), run.workers.map)


def walk_forward(run: Run[Params], candidates: Mapping[str, Policy]) -> Selection:
    """Refit and choose among the `candidates` before each block of the test, then refit on the whole log."""
    train, validation, test = (stored_episodes(run, name) for name in SPLITS)
    splits = Splits(train, validation, test, stored_blocks(run.layout))
    optimum = np.concatenate([stored_optima(run, name).value for name in SPLITS[1:]])
    has_network = not all(policy.is_rule for policy in candidates.values())
    criteria = criteria_for(run.params, read_journal(run.layout.tuned / JOURNAL) if has_network else None)
    return walk(candidates, splits, optimum, criteria, run.workers.map)


def store_selection(run: Run[Params], selection: Selection) -> None:
    """Write the policy to models/policy, with every candidate's ratio and what it has learned from."""
    with atomic_folder(run.layout.policy) as draft:
        write_selection(selection, draft)
        seen_in(run, SPLITS if selection.blocks else SPLITS[:2]).save(draft)
    where = "on validation"
    if selection.blocks:
        where = f"walking forward; refitted on all {selection.refitted_on:,} episodes"
    guard = ", guarded" if selection.policy.guard else ""
    run.note(f"{selection.name}{guard}, {selection.ratios[selection.name]:.4f} {where}")
    for name, test in selection.passed_over.items():
        run.note(f"{name} earns as much, but collapses in the stress test {test!r}")


def stored_selection(run: Run[Params]) -> Selection:
    """What the select stage wrote."""
    return read_selection(run.layout.policy)
