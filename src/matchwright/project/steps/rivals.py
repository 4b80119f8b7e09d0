"""The rivals stage: every classical rule that suits the problem, fitted on the training split."""

import json
from pathlib import Path

from matchwright.episodes.arrays import Episodes
from matchwright.errors import InputError
from matchwright.files import atomic_folder, write_json
from matchwright.policies.policy import Policy
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.store import read_policy, save_policy
from matchwright.project.steps.stored import stored_episodes
from matchwright.workflow.run import Run

VERSION = 1
_INDEX = "rivals.json"


def rival_names(run: Run, train: Episodes) -> list[str]:
    rules = run.params.rivals.rules
    return suitable_rules(run.problem, train) if rules == "auto" else list(dict.fromkeys(rules))


def fit_rivals(run: Run) -> None:
    """Write a policy folder for each rule to models/rivals."""
    train = stored_episodes(run, "train")
    folders = {name: name.replace(":", "-") for name in rival_names(run, train)}
    with atomic_folder(run._layout.rivals) as draft:
        for name, folder in folders.items():
            rule = fit_rule(name, run.problem, train, run.params.seed, run.params.rivals.ties)
            save_policy(rule, draft / folder)
        write_json(draft / _INDEX, {"version": VERSION, "rules": folders})
    run._note(", ".join(folders))


def read_rivals(folder: Path) -> dict[str, Policy]:
    index = json.loads((folder / _INDEX).read_bytes())
    if index["version"] > VERSION:
        raise InputError(f"{folder / _INDEX}: version {index['version']} is too new. Upgrade Matchwright.")
    return {name: read_policy(folder / place) for name, place in index["rules"].items()}
