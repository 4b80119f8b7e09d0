"""Named policies in one folder, with an index that keeps their order."""

import json
from collections.abc import Mapping
from pathlib import Path

from matchwright.files import write_json
from matchwright.formats import check_version
from matchwright.policies.policy import Policy
from matchwright.policies.store import read_policy, save_policy

VERSION = 1
_INDEX = "rivals.json"


def write_policies(policies: Mapping[str, Policy], draft: Path) -> None:
    """Store some policies.

    Args:
        policies: By name.
        draft: A folder that is new, or lies in one that is being written atomically.
    """
    folders = {name: name.replace(":", "-") for name in policies}
    for name, folder in folders.items():
        save_policy(policies[name], draft / folder)
    write_json(draft / _INDEX, {"version": VERSION, "rules": folders})


def read_policies(folder: Path) -> dict[str, Policy]:
    """The policies, by name and in their order.

    Args:
        folder: One that `write_policies` wrote.
    """
    index = json.loads((folder / _INDEX).read_bytes())
    check_version(folder / _INDEX, index["version"], VERSION)
    return {name: read_policy(folder / place) for name, place in index["rules"].items()}
