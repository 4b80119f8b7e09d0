"""A policy as a folder: `policy.json` and `arrays.safetensors`."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from matchwright.data.interests import SparseInterests, as_arrays, from_arrays
from matchwright.errors import InputError
from matchwright.files import atomic_folder, check_version, holds_format, write_json
from matchwright.plugins import pinned
from matchwright.policies.forecast import Forecast
from matchwright.policies.own_rules import check_importable
from matchwright.policies.policy import Catalogue, Guard, Policy
from matchwright.problems import Problem, Trait

FORMAT, VERSION = "matchwright-policy", 3
DESCRIPTION_FILE, ARRAYS_FILE = "policy.json", "arrays.safetensors"
_INDEX, _INDEX_VERSION = "rivals.json", 1  # of a folder of policies

_Arrays = dict[str, np.ndarray]
_Stored = np.ndarray | SparseInterests  # what goes into the file of arrays


def save_policy(policy: Policy, folder: Path) -> None:
    """Write a policy's folder atomically."""
    check_importable(policy.guard.expert.name if policy.guard else "")
    check_importable(policy.name)
    description, arrays = _encode(policy)
    with atomic_folder(Path(folder), holds_format(DESCRIPTION_FILE, ARRAYS_FILE)) as draft:
        (draft / ARRAYS_FILE).write_bytes(arrays)
        stamp = {"format": FORMAT, "version": _version(policy), "checksum": _checksum(description, arrays)}
        write_json(draft / DESCRIPTION_FILE, {**stamp, "policy": description})


def fingerprint(policy: Policy) -> str:
    """Equal for policies that are stored alike."""
    return _checksum(*_encode(policy))


def read_policy(folder: Path | str) -> Policy:
    """Open a policy of this release or an earlier one. Raises InputError if it is damaged."""
    folder = Path(folder)
    if not (folder / DESCRIPTION_FILE).is_file():
        raise InputError(
            f"{folder}: no {DESCRIPTION_FILE} here, so this is not a policy folder. "
            "Give one that a run wrote, such as models/policy."
        )
    try:
        stored = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']!r}")
        check_version(folder, stored["version"], VERSION)
        arrays = (folder / ARRAYS_FILE).read_bytes()
        # Kernels check no bounds, so nothing that was altered may reach them.
        if stored["checksum"] != _checksum(stored["policy"], arrays):
            raise ValueError("its files do not match their checksum")
        return _rebuild(stored["policy"], load(arrays))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(
            f"{folder}: the policy is damaged ({error}). Copy the folder again, or restore it with "
            "`matchwright dvc checkout --force`."
        ) from error


def read_published(folder: Path) -> Policy:
    """`read_policy`, but a version from the registry runs the plug-ins that were stored with it."""

    def pin(policy: Policy) -> Policy:
        guard = policy.guard and replace(policy.guard, expert=pin(policy.guard.expert))
        return replace(policy, name=pinned(policy.name, folder), guard=guard)

    return pin(read_policy(folder))


def _version(policy: Policy) -> int:
    """The lowest that holds the policy, so that an older Matchwright serves it alike or not at all."""
    version = 1
    follows_level = "follows_level" in policy.settings or (policy.is_rule and "usual_rates" in policy.fitted)
    problem = policy.problem
    has_new_rules = problem.moves or problem.empty_cost is not None or problem.terms or problem.has_contracts
    if follows_level or has_new_rules or policy.settings.keys() & {"full_load", "speed", "sees_jobs"}:
        version = 3
    elif (
        policy.forecast is not None
        or policy.fitted
        or policy.problem.has(Trait.NEEDS_CLOCK)
        or isinstance(policy.catalogue.interests, SparseInterests)
    ):
        version = 2
    return max(version, _version(policy.guard.expert)) if policy.guard else version


def _encode(policy: Policy) -> tuple[dict[str, Any], bytes]:
    description, arrays = _describe(policy)
    return description, save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def _checksum(description: object, arrays: bytes) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode() + arrays).hexdigest()


def _under(prefix: str, arrays: Any) -> _Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items() if isinstance(array, np.ndarray)}


def _within(prefix: str, arrays: _Arrays) -> _Arrays:
    return {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def _without_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not isinstance(value, _Stored | None)}


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _describe(policy: Policy) -> tuple[dict[str, Any], _Arrays]:
    description = {
        "name": policy.name,
        "is_rule": policy.is_rule,
        "problem": policy.problem.as_json(),
        "settings": dict(policy.settings),
        "guard": None,
        "catalogue": _without_arrays(vars(policy.catalogue)),
    }
    arrays = _under("policy", policy.arrays) | _under("catalogue", vars(policy.catalogue))
    arrays |= _under("catalogue", as_arrays(policy.catalogue.interests))
    arrays |= _under("fitted", policy.fitted)
    if policy.forecast is not None:
        description["forecast"] = _without_arrays(vars(policy.forecast))
        arrays |= _under("forecast", vars(policy.forecast))
    if policy.guard is not None:
        expert, expert_arrays = _describe(policy.guard.expert)
        description["guard"] = {**_without_arrays(vars(policy.guard)), "expert": expert}
        arrays |= _under("guard", vars(policy.guard)) | _under("expert", expert_arrays)
    return description, arrays


def _rebuild(description: dict[str, Any], arrays: _Arrays) -> Policy:
    forecast = guard = None
    catalogue_arrays = from_arrays(_within("catalogue", arrays))
    if "forecast" in description:
        forecast = Forecast(**description["forecast"] | _within("forecast", arrays))
    fields = description["guard"]
    if fields:
        expert = _rebuild(fields["expert"], _within("expert", arrays))
        guard = Guard(**_with_tuples({**fields, **_within("guard", arrays), "expert": expert}))
    return Policy(
        name=description["name"],
        problem=Problem(**description["problem"]),
        is_rule=description["is_rule"],
        catalogue=Catalogue(**_with_tuples({**description["catalogue"], **catalogue_arrays})),
        settings=description["settings"],
        arrays=_within("policy", arrays),
        guard=guard,
        forecast=forecast,
        fitted=_within("fitted", arrays),
    )


def write_policies(policies: Mapping[str, Policy], draft: Path) -> None:
    """Store named policies, with an index that keeps their order, in a folder that is still a `draft`."""
    folders = {name: name.replace(":", "-") for name in policies}
    for name, folder in folders.items():
        save_policy(policies[name], draft / folder)
    write_json(draft / _INDEX, {"version": _INDEX_VERSION, "rules": folders})


def read_policies(folder: Path) -> dict[str, Policy]:
    """What `write_policies` stored, by name and in its order."""
    index = json.loads((folder / _INDEX).read_bytes())
    check_version(folder / _INDEX, index["version"], _INDEX_VERSION)
    return {name: read_policy(folder / place) for name, place in index["rules"].items()}
