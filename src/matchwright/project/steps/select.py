"""The select stage: the policy with the best mean ratio on validation, guarded if params.yaml says so."""

import json
from pathlib import Path

from matchwright.backtest.statistics import ratios
from matchwright.errors import InputError
from matchwright.files import atomic_folder, write_json
from matchwright.policies.guard import guarded
from matchwright.policies.play import play
from matchwright.policies.policy import Policy
from matchwright.policies.store import read_policy, save_policy
from matchwright.project.steps.guarding import project_guard
from matchwright.project.steps.rivals import read_rivals
from matchwright.project.steps.stored import stored_episodes, stored_optima
from matchwright.workflow.layout import NETWORK
from matchwright.workflow.run import Run

VERSION = 1
_SELECTION = "selection.json"
_YARDSTICK = "best-online"


def candidates(run: Run) -> dict[str, Policy]:
    """The rules come first, so that a tie goes to the simpler policy."""
    return read_rivals(run._layout.rivals) | {NETWORK: read_policy(run._layout.tuned)}


def select_policy(run: Run) -> None:
    """Write the choice to models/policy, with every candidate's ratio in selection.json."""
    wanted = run.params.select.policy
    policies = {
        name: policy
        for name, policy in candidates(run).items()
        if name == wanted or (wanted == "best" and name != _YARDSTICK)
    }
    if run.params.guard.rho:
        guard = project_guard(run, stored_episodes(run, "train"))
        policies = {name: guarded(policy, guard) for name, policy in policies.items()}
    validation, optimum = stored_episodes(run, "validation"), stored_optima(run, "validation").value
    scores = {
        name: float(ratios(play(policy, validation, run.params.seed).value, optimum).mean())
        for name, policy in policies.items()
    }
    chosen = max(scores, key=scores.__getitem__)
    with atomic_folder(run._layout.policy) as draft:
        save_policy(policies[chosen], draft)
        write_json(draft / _SELECTION, {"version": VERSION, "selected": chosen, "validation_ratio": scores})
    run._note(f"{chosen}{', guarded' if policies[chosen].guard else ''}, {scores[chosen]:.4f} on validation")


def selected_name(folder: Path) -> str:
    selection = json.loads((folder / _SELECTION).read_bytes())
    if selection["version"] > VERSION:
        raise InputError(
            f"{folder / _SELECTION}: version {selection['version']} is too new. Upgrade Matchwright."
        )
    return str(selection["selected"])
