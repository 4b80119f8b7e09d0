"""The select stage: the policy with the best held-out ratio, guarded if params.yaml says so."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from matchwright.data.arrays import Splits
from matchwright.evaluation import selection as walk
from matchwright.evaluation.selection import Selection, choose, read_record, read_selection, write_selection
from matchwright.files import atomic_folder
from matchwright.layout import JOURNAL, NETWORK
from matchwright.pipeline.matching.run import Run
from matchwright.pipeline.matching.steps.rivals import guard_for
from matchwright.pipeline.matching.steps.stored import stored_blocks, stored_episodes, stored_optima
from matchwright.policies.policy import Policy
from matchwright.policies.sets import read_policies
from matchwright.policies.store import read_policy
from matchwright.training.settings import TrainingConfig
from matchwright.tuning import read_journal


def stored_candidates(run: Run) -> dict[str, Policy]:
    """The rivals and the tuned network. The rules come first, so that a tie goes to the simpler policy."""
    return read_policies(run.layout.rivals) | {NETWORK: read_policy(run.layout.tuned)}


def walks_forward(run: Run) -> bool:
    """Whether generate split the log for a walk."""
    return bool(stored_blocks(run.layout))


def choose_on_validation(run: Run, candidates: Mapping[str, Policy]) -> Selection:
    params = run.params
    return choose(
        candidates,
        stored_episodes(run, "validation"),
        stored_optima(run, "validation").value,
        wanted=params.select.policy,
        guard=guard_for(params, stored_episodes(run, "train")) if params.guard.rho else None,
        seed=params.seed,
        mapper=run.workers.map,
    )


def walk_forward(run: Run, candidates: Mapping[str, Policy]) -> Selection:
    """Refit and choose before each block of the test, then refit the leader on the whole log."""
    train, validation, test = (stored_episodes(run, name) for name in ("train", "validation", "test"))
    training = None
    if not all(policy.is_rule for policy in candidates.values()):
        winner = read_journal(run.layout.tuned / JOURNAL).schedule()[-1]
        steps = max(1, round(walk.SHARE_OF_TUNING * winner.stop))
        training = walk.FurtherTraining(TrainingConfig.model_validate(winner.config), steps)
    return walk.walk_forward(
        candidates,
        Splits(train, validation, test, stored_blocks(run.layout)),
        stored_optima(run, "validation").value,
        stored_optima(run, "test").value,
        training=training,
        wanted=run.params.select.policy,
        make_guard=partial(guard_for, run.params),
        seed=run.params.seed,
        mapper=run.workers.map,
    )


def store_selection(run: Run, selection: Selection) -> None:
    """Write the policy to models/policy, with every candidate's ratio in selection.json."""
    with atomic_folder(run.layout.policy) as draft:
        write_selection(selection, draft)
    where = "on validation"
    if selection.blocks:
        where = f"walking forward; refitted on all {selection.refitted_on:,} episodes"
    guard = ", guarded" if selection.policy.guard else ""
    run.note(f"{selection.name}{guard}, {selection.ratios[selection.name]:.4f} {where}")


def stored_selection(run: Run) -> Selection:
    return read_selection(run.layout.policy)


def selected_name(folder: Path) -> str:
    return str(read_record(folder)["selected"])
