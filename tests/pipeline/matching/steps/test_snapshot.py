import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from matchwright.errors import InputError
from matchwright.pipeline.matching.steps.snapshot import live_files, reading_snapshot, take_snapshot
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.locate import as_of
from tests.support.projects import params_with
from tests.support.scratch import hashes

FIXTURE = Path(__file__).parents[3] / "fixtures" / "snapshot-v1"


def write(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "arrival,resource,value\n" + "".join(f"{n},ann,{value}\n" for n, value in enumerate(values))
    )


def snapshot(root, *assignments):
    data = params_with(*assignments).data
    take_snapshot(root, data, live_files(root, data))
    return data


def read(root, data):
    with reading_snapshot(root, data) as copied:
        return read_episodes(copied.tables, Problem(), root)


def test_the_snapshot_outlives_the_log_and_holds_no_absolute_path(tmp_path):
    write(tmp_path / "logs" / "edges.csv", 1, 2)
    (tmp_path / "logs" / "notes.md").write_text("not a table")
    (tmp_path / "staff.csv").write_text("resource,capacity\nann,2\n")
    root = tmp_path / "project"
    data = snapshot(root, f"data.tables.path={tmp_path}/logs", f"data.tables.resources={tmp_path}/staff.csv")
    shutil.rmtree(tmp_path / "logs")
    episodes = read(root, data)
    assert (episodes.value.tolist(), episodes.capacity.tolist()) == ([1, 2], [2])
    assert sorted(hashes(root / "snapshot", "")) == [
        "path/logs/edges.csv",
        "resources/staff.csv",
        "snapshot.json",
    ]
    assert str(tmp_path) not in (root / "snapshot" / "snapshot.json").read_text()


def test_a_window_copies_only_its_days_and_keeps_their_names(tmp_path):
    for day in (1, 2, 3):
        write(tmp_path / "logs" / "2024" / "05" / f"0{day}.csv", day)
    data = snapshot(tmp_path, "data.tables.path=logs/2024/05/*.csv", "data.tables.window=2")
    live, copied = read_episodes(data.tables, Problem(), tmp_path), read(tmp_path, data)
    assert (copied.value.tolist(), copied.episode_ids) == ([2, 3], live.episode_ids)
    assert len(hashes(tmp_path, "snapshot/path")) == 2


def test_the_day_that_was_unfinished_stays_out_later(tmp_path):
    now = datetime.now(UTC)
    rows = [f"{n},ann,{n},{now - timedelta(days=2 - n):%Y-%m-%d} 00:00:01\n" for n in range(3)]
    (tmp_path / "log.csv").write_text("arrival,resource,value,time\n" + "".join(rows))
    with as_of(now):
        data = snapshot(tmp_path, "data.tables={path: log.csv, window: 7, cut: day}")
    with as_of(now + timedelta(days=30)):
        assert read_episodes(data.tables, Problem(), tmp_path).value.tolist() == [0, 1, 2]
        assert read(tmp_path, data).value.tolist() == [0, 1]


def test_only_a_change_of_content_renews_it(tmp_path):
    write(tmp_path / "log.csv", 1)
    snapshot(tmp_path, "data.tables.path=log.csv")
    first = (tmp_path / "snapshot").stat().st_ino
    write(tmp_path / "log.csv", 1)
    snapshot(tmp_path, "data.tables.path=log.csv")
    assert (tmp_path / "snapshot").stat().st_ino == first
    write(tmp_path / "log.csv", 7)
    assert read(tmp_path, snapshot(tmp_path, "data.tables.path=log.csv")).value.tolist() == [7]


def test_an_error_names_the_users_file(tmp_path):
    write(tmp_path / "log.csv", 1, "much")
    with pytest.raises(InputError, match=f"^{tmp_path}/log.csv.*much"):
        read(tmp_path, snapshot(tmp_path, "data.tables.path=log.csv"))


def test_a_snapshot_of_other_data_is_refused(tmp_path):
    write(tmp_path / "log.csv", 1)
    snapshot(tmp_path, "data.tables.path=log.csv")
    with pytest.raises(InputError, match="not a copy of the data"):
        read(tmp_path, params_with("data.tables.path=other.csv").data)


def test_a_log_that_a_run_would_overwrite_is_refused(tmp_path):
    write(tmp_path / "data" / "train" / "edges.csv", 1)
    with pytest.raises(InputError, match="which a run replaces"):
        snapshot(tmp_path, "data.tables.path=data/train")


def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    data = params_with("data.tables.path=log.csv").data
    assert read(FIXTURE, data).value.tolist() == [1, 2]
    manifest = shutil.copytree(FIXTURE / "snapshot", tmp_path / "snapshot") / "snapshot.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 3'))
    with pytest.raises(InputError, match="newer than this Matchwright"):
        read(tmp_path, data)
