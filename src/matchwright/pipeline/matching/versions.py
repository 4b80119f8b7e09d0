"""A policy as a version in the registry: its folder, what it learned from, and its own backtest."""

import shutil
from pathlib import Path

from matchwright.data.seen import Seen, episode_keys
from matchwright.errors import InputError
from matchwright.layout import Layout
from matchwright.pipeline import history
from matchwright.pipeline.matching.contest import Challenger, Champion, Record, hold_contest
from matchwright.pipeline.matching.steps.evidence import held_out, learned_from
from matchwright.pipeline.operations.protocol import Contest
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.tracking.provenance import training_recipe
from matchwright.pipeline.tracking.store import read_versioned, write_versioned
from matchwright.policies.store import read_policy, read_published

_HELD_OUT_FILE = "held-out.json"


def write_version(root: Path, folder: Path) -> None:
    params = load_params(root)
    shutil.copytree(Layout(root).policy, folder, ignore=shutil.ignore_patterns("walk"))  # the blocks' fits
    # Weights that began as an earlier champion's have learned from its episodes too.
    inherited = Seen.read(history.start_folder(root))
    seen = inherited
    if params.data.is_log:  # a generator's splits are independent streams
        for episodes in learned_from(root):
            seen |= Seen.of(episodes)
        test, values = held_out(root, params.seed)
        rows = zip(episode_keys(test), values.tolist(), inherited.touches(test), strict=True)
        honest = {key: value for key, value, was_learned in rows if not was_learned}
        write_versioned(folder / _HELD_OUT_FILE, {"recipe": training_recipe(params), "values": honest})
    seen.save(folder)


def challenge(root: Path, champion_folder: Path, record_folder: Path) -> Contest:
    params = load_params(root)
    try:
        champion = _read_champion(champion_folder, training_recipe(params))
    except InputError as error:
        return Contest(False, f"the champion cannot be loaded ({error})", True)
    test, values = held_out(root, params.seed)
    inherited = Seen.read(history.start_folder(root))
    challenger = Challenger(read_policy(Layout(root).policy), test, values, inherited)
    record = Record.read(record_folder)
    contest = hold_contest(challenger, champion, record, params.seed)
    record.save(record_folder)
    return contest


def _read_champion(folder: Path, recipe: str) -> Champion:
    values = {}
    if (folder / _HELD_OUT_FILE).exists():
        backtest = read_versioned(folder / _HELD_OUT_FILE)
        # With the same params both backtests are of one procedure, and their differences only noise.
        if backtest["recipe"] != recipe:
            values = backtest["values"]
    return Champion(read_published(folder), Seen.read(folder), values)
