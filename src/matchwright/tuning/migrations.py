"""Opens the settings, journals and memories of earlier releases. It works on their plain data."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from typing import Any

from matchwright.tuning.configs import flatten, function_name, nest

REMOVED_SETTINGS: dict[str, Any] = flatten(
    {
        "sizes": [],
        "scouts": {"count": 0, "length": 0.25, "keep": 4},
        "exploit": {"share": 0.25, "noise": 1.0, "burn_in": 0},
        "explore": {"factors": [0.8, 1.2], "redraw": 0.25},
        "sampling": {
            "pool": 50,
            "batch": 256,
            "barren_batches": 5,
            "measured_share": 0.2,
            "population": 256,
            "rounds": 4,
            "mutated_share": 0.85,
            "round_retries": 2,
            "plain_share": 0.2,
        },
        "cost_model": {
            "trees": 60,
            "depth": 2,
            "min_rows": 8,
            "max_rows": 512,
            "min_trust": 0.05,
            "significance": 1.65,
            "history_weight": 2,
        },
    }
)
"""By dotted key, with the default that each had."""

_SECTIONS = {key.partition(".")[0] for key in REMOVED_SETTINGS} - {"sizes"}
_HASHED = (
    *("enabled", "population", "sizes", "generations", "steps", "epochs", "objective", "direction"),
    *("report_interval", "space", "constraints", "frozen", "keep", "keep_base", "scouts", "plateau"),
    *("exploit", "explore", "sampling", "cost_model", "early_stopping"),
)


def split_settings(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that still exist, and the removed ones that were changed from their defaults."""
    present = dict(given)
    removed = {"sizes": present.pop("sizes", None) or []}
    for name in _SECTIONS:
        if isinstance(section := present.get(name), Mapping):
            gone = {key for key in section if f"{name}.{key}" in REMOVED_SETTINGS}
            removed |= {f"{name}.{key}": section[key] for key in gone}
            present[name] = {key: value for key, value in section.items() if key not in gone}
            if not present[name]:
                del present[name]
    removed = {key: list(value) if isinstance(value, tuple) else value for key, value in removed.items()}
    changed = {key: value for key, value in sorted(removed.items()) if value != REMOVED_SETTINGS[key]}
    if changed:
        warnings.warn(
            f"tune: these settings have no effect, since the tuner now sizes its own search: "
            f"{', '.join(changed)}. Delete them.",
            stacklevel=4,
        )
    return present, changed


def older_fingerprint(settings: Mapping[str, Any], removed: Mapping[str, Any], others: list[Any]) -> str:
    """What journals of versions 1 and 2 call a run with these settings, base, identity, start and history."""
    defaults = nest(REMOVED_SETTINGS)
    values = {
        key: float(value) if isinstance(REMOVED_SETTINGS[key], float) else value
        for key, value in removed.items()
    }
    old = {**settings, **nest(REMOVED_SETTINGS | values), "report_interval": settings["report_interval"] or 0}
    old["explore"] |= settings["explore"]
    old["cost_model"] = settings["cost_model"] | old["cost_model"]
    unset = defaults | {"keep_base": False, "plateau": {"patience": 0, "min_gain": 0.002}}
    left_out = {key for key in ("sizes", "keep_base", "scouts", "plateau") if old[key] == unset[key]}
    hashed = {key: old[key] for key in _HASHED if key not in left_out}
    return hashlib.sha256(json.dumps([hashed, *others], default=function_name).encode()).hexdigest()


def journal_line(line: dict[str, Any], run: Mapping[str, Any]) -> dict[str, Any]:
    """A line of a journal of version 1 or 2, whose header is `run`, as version 3 has it."""
    scouts = 1 if run.get("scout_steps") else 0  # their generation came first, and `generations` counted it
    if "run" in line:
        header = {key: value for key, value in run.items() if key not in ("sizes", "scout_steps", "patience")}
        return {"run": header | {"generations": run["generations"] - scouts}}
    for plan in line.get("plans", [line.get("trial", {})]):
        plan.pop("predicted_config_rank", None)
    if entry := line.get("generation"):
        index, sizes = entry["generation"], run.get("sizes", [])
        entry["number"] = index + 1 - scouts
        entry["size"] = sizes[index] if index < len(sizes) else run["population"]
        entry["stop"] = entry["number"] * run["steps"] or run["scout_steps"]
        entry["total"] = run["steps"] * (
            entry["number"] if entry.get("stop_reason") else run["generations"] - scouts
        )
    return line


def memory_trials(line: Mapping[str, Any]) -> list[tuple[dict[str, Any], int, float | None]]:
    """Each trial of a tuning in a memory of version 1: its values, its last step, and its signed score."""
    sign, keys = 1 if line["run"]["direction"] == "max" else -1, line["run"]["keys"]
    return [
        (dict(zip(keys, row[9:], strict=True)), row[6], None if row[8] is None else sign * row[8])
        for row in line["trials"]
    ]
