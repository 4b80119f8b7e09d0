import json
import random
import shutil
from pathlib import Path

import pytest

from matchwright import InputError
from matchwright.pipeline import snapshots
from matchwright.pipeline.snapshots import MANIFEST, opened_snapshot, write_snapshot
from tests.support.scratch import hashes

FIXTURE = Path(__file__).parents[1] / "fixtures" / "snapshot-v2"


@pytest.fixture
def grow(tmp_path, monkeypatch):
    """Adds bytes to a log and takes its snapshot."""
    monkeypatch.setattr(snapshots, "PIECE_BYTES", 1000)
    draw, log = random.Random(0), tmp_path / "log.csv"

    def add(size):
        with log.open("ab") as file:
            file.write(draw.randbytes(size))
        write_snapshot(tmp_path / "snapshot", {"path/log.csv": log}, {"source": "a"})
        return hashes(tmp_path / "snapshot", "path")

    return add


def read_back(folder, scratch):
    with opened_snapshot(folder, scratch) as opened:
        return (opened / "path/log.csv").read_bytes()


def test_a_growing_log_changes_only_its_last_pieces(tmp_path, grow):
    assert list(grow(5000)) == ["path/log.csv"]
    before, after = grow(500), grow(1000)
    assert sorted(Path(name).name for name, _ in after.items() - before.items()) == [
        "0000005.gz",
        "0000006.gz",
    ]
    assert grow(0) == after
    assert read_back(tmp_path / "snapshot", tmp_path / "whole") == (tmp_path / "log.csv").read_bytes()
    assert not (tmp_path / "whole").exists()


@pytest.mark.parametrize("sizes", [[5000], [5000, 500]], ids=["whole", "pieces"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"cut")], ids=["lost", "cut"])
def test_damage_is_refused_and_mended_from_the_log(tmp_path, grow, sizes, damage):
    for size in sizes:
        stored = grow(size)
    damage(tmp_path / "snapshot" / min(stored))
    with pytest.raises(InputError, match=f"{min(stored)} does not match its hash"):
        read_back(tmp_path / "snapshot", tmp_path / "whole")
    grow(0)
    assert read_back(tmp_path / "snapshot", tmp_path / "whole") == (tmp_path / "log.csv").read_bytes()


def test_version_2_opens(tmp_path):
    folder = shutil.copytree(FIXTURE / "snapshot", tmp_path / "snapshot")
    assert list(json.loads((folder / MANIFEST).read_text())["pieces"]) == ["path/log.csv"]
    assert read_back(folder, tmp_path / "whole") == b"arrival,resource,value\n0,ann,1\n1,ann,2\n"
