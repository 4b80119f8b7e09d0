"""The splits in data/, as the generate stage stored them."""

import json
import zlib
from collections.abc import Iterable

from matchwright.bounds import Optima, load_optima
from matchwright.data.arrays import Episodes
from matchwright.data.seen import Seen
from matchwright.data.store import load_episodes
from matchwright.formats import check_version
from matchwright.layout import Layout
from matchwright.pipeline.history import start_folder
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.run import Run

WALK_FILE, _WALK_VERSION = "walk.json", 1
BASE_NETWORK = "base"
"""The folder in models/tuned of the network that trained under the base config alone."""


def stored_episodes(run: Run[Params], split: str) -> Episodes:
    """`split` is train, validation or test."""
    return load_episodes(run.layout.split(split) / "episodes")


def stored_optima(run: Run[Params], split: str) -> Optima:
    """`split` is validation or test."""
    return load_optima(run.layout.split(split) / "optima")


def seen_in(run: Run[Params], splits: Iterable[str]) -> Seen:
    """What a policy knows that learned from these `splits`, after the weights in history/start."""
    seen = Seen.read(start_folder(run.root))
    for name in splits if run.params.data.is_log else ():  # A generator's splits are independent streams.
        seen |= Seen.of(stored_episodes(run, name))
    return seen


def describe_walk(layout: Layout, blocks: int) -> dict[str, int]:
    """What goes into data/validation, once the test is stored.

    An earlier release's dvc.yaml does not list data/test under select. The checksum makes it stale anyway.
    """
    headers = (layout.split("test") / kind / f"{kind}.json" for kind in ("episodes", "optima"))
    checksum = zlib.crc32(b"".join(header.read_bytes() for header in headers))
    return {"version": _WALK_VERSION, "blocks": blocks, "test_crc32": checksum}


def stored_blocks(layout: Layout) -> int:
    """The most blocks of the walk forward, or 0 if there is none."""
    file = layout.split("validation") / WALK_FILE
    if not file.exists():
        return 0
    walk = json.loads(file.read_bytes())
    check_version(file, walk["version"], _WALK_VERSION)
    return int(walk["blocks"])
