import shutil
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from matchwright.errors import InputError
from matchwright.pipeline.matching import snapshot as snapshot_module
from matchwright.pipeline.matching.snapshot import reading_snapshot
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from matchwright.readers.locate import as_of
from tests.support.projects import params_with, take_snapshot
from tests.support.scratch import hashes

FIXTURE = Path(__file__).parents[2] / "fixtures" / "snapshot-v1"


def write(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "arrival,resource,value\n" + "".join(f"{n},ann,{value}\n" for n, value in enumerate(values))
    )


def snapshot(root, *assignments):
    params = params_with(*assignments)
    take_snapshot(root, params)
    return params


def read(root, params):
    with reading_snapshot(root, params) as copied:
        return read_episodes(copied.tables, Problem(), root)


def test_the_snapshot_outlives_the_log_and_holds_no_absolute_path(tmp_path):
    write(tmp_path / "logs" / "edges.csv", 1, 2)
    (tmp_path / "logs" / "notes.md").write_text("not a table")
    (tmp_path / "staff.csv").write_text("resource,capacity\nann,2\n")
    root = tmp_path / "project"
    params = snapshot(
        root, f"data.tables.path={tmp_path}/logs", f"data.tables.resources={tmp_path}/staff.csv"
    )
    shutil.rmtree(tmp_path / "logs")
    episodes = read(root, params)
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
    params = snapshot(tmp_path, "data.tables.path=logs/2024/05/*.csv", "data.tables.window=2")
    live, copied = read_episodes(params.data.tables, Problem(), tmp_path), read(tmp_path, params)
    assert (copied.value.tolist(), copied.episode_ids) == ([2, 3], live.episode_ids)
    assert len(hashes(tmp_path, "snapshot/path")) == 2


def test_the_day_that_was_unfinished_stays_out_later(tmp_path):
    now = datetime(2025, 3, 14, 12, tzinfo=UTC)
    rows = [f"{n},ann,{n},{now - timedelta(days=2 - n):%Y-%m-%d} 00:00:01\n" for n in range(3)]
    (tmp_path / "log.csv").write_text("arrival,resource,value,time\n" + "".join(rows))
    with as_of(now):
        params = snapshot(tmp_path, "data.tables={path: log.csv, window: 7, cut: day}")
    with as_of(now + timedelta(days=30)):
        assert read_episodes(params.data.tables, Problem(), tmp_path).value.tolist() == [0, 1, 2]
        assert read(tmp_path, params).value.tolist() == [0, 1]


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
        read(tmp_path, params_with("data.tables.path=other.csv"))


def test_a_log_that_a_run_would_overwrite_is_refused(tmp_path):
    write(tmp_path / "data" / "train" / "edges.csv", 1)
    with pytest.raises(InputError, match="which a run replaces"):
        snapshot(tmp_path, "data.tables.path=data/train")


def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    params = params_with("data.tables.path=log.csv")
    assert read(FIXTURE, params).value.tolist() == [1, 2]
    manifest = shutil.copytree(FIXTURE / "snapshot", tmp_path / "snapshot") / "snapshot.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 3'))
    with pytest.raises(InputError, match="newer than this Matchwright"):
        read(tmp_path, params)


PRIVATE = pl.DataFrame(
    {"email": "SECRET", "arrival": [1, 2], "resource": "ann", "value": [3.0, 4.0], "km": 7}
)
WRITERS = {
    "csv": lambda path: PRIVATE.write_csv(path),
    "jsonl": lambda path: PRIVATE.write_ndjson(path),
    "parquet": lambda path: PRIVATE.write_parquet(path, compression="uncompressed"),
    "xlsx": lambda path: PRIVATE.write_excel(path),
}


def stored_bytes(root):
    files = [path for path in (root / "snapshot").rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in files]
    for path in files:
        if path.suffix == ".xlsx":
            with zipfile.ZipFile(path) as workbook:
                contents += map(workbook.read, workbook.namelist())
        elif path.suffix == ".parquet":
            contents.append(pl.read_parquet(path).write_csv().encode())
    return b"".join(contents)


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("key", ["tables", "generator"])
def test_what_is_never_read_is_not_in_the_snapshot(tmp_path, ending, key):
    (tmp_path / "log").mkdir()
    WRITERS[ending](tmp_path / f"log/edges.{ending}")
    (tmp_path / "log/interests.csv").write_text("type,topic,value\nSECRET,a,1\n")
    params = snapshot(tmp_path, f"data.{key}.path=log", "data.generator.name=types")
    assert b"SECRET" not in stored_bytes(tmp_path)
    with reading_snapshot(tmp_path, params) as copied:
        source = Source(path=getattr(copied, key).path)
        assert read_episodes(source, Problem(), tmp_path).value.tolist() == [3, 4]


def test_other_columns_need_another_snapshot_and_an_unchanged_log_is_not_read(tmp_path, monkeypatch):
    PRIVATE.write_csv(tmp_path / "log.csv")
    snapshot(tmp_path, "data.tables.path=log.csv")
    wider = "data.tables={path: log.csv, features: [edges.km]}"
    with pytest.raises(InputError, match="not a copy of the data"):
        read(tmp_path, params_with(wider))
    assert read(tmp_path, snapshot(tmp_path, wider)).edge_extras.values.tolist() == [[7], [7]]
    monkeypatch.delattr(snapshot_module, "copy_used_columns")
    snapshot(tmp_path, wider)


def test_an_error_in_a_narrowed_copy_names_the_users_line(tmp_path):
    rows = ["Orders", "", "email,arrival,resource,value", "SECRET,1,ann,1", "", "SECRET,,ann,5"]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match=f"^{tmp_path}/log.csv, line 6"):
        read(tmp_path, snapshot(tmp_path, "data.tables.path=log.csv"))
