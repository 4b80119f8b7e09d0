import sqlite3
from contextlib import closing

import pytest

from matchwright.pipeline import prefect_server
from matchwright.pipeline.prefect_server import DATABASE, prepare_database, set_aside_if_damaged


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Prepares a project's database, and says whether that took a migration."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))

    def prepare(name):
        home, migrations = tmp_path / name, []

        def migrate():
            with closing(sqlite3.connect(home / DATABASE)) as database:
                migrations.append(database.execute("create table if not exists alembic_version (version)"))

        monkeypatch.setattr(prefect_server, "migrate_database", migrate)
        home.mkdir(exist_ok=True)
        set_aside_if_damaged(home)
        prepare_database(home)
        with closing(sqlite3.connect(home / DATABASE)) as database:
            database.execute("select * from alembic_version")
        return bool(migrations)

    return prepare


def test_a_machine_migrates_once_and_again_after_an_upgrade(start, monkeypatch):
    assert [start("first"), start("first"), start("second")] == [True, False, False]
    monkeypatch.setattr(prefect_server, "version", lambda _: "99")
    assert [start("first"), start("first")] == [True, False]


@pytest.mark.parametrize("size", [0, 100, 4096])
def test_a_truncated_copy_in_the_machines_cache_is_not_used(start, tmp_path, size):
    start("first")
    (cached,) = (tmp_path / "caches/matchwright").iterdir()
    cached.write_bytes(cached.read_bytes()[:size])
    assert start("second")


def test_a_damaged_database_is_kept_aside_and_a_new_one_started(start, tmp_path, capsys):
    start("project")
    (tmp_path / "project" / DATABASE).write_bytes(b"scribbled on")
    start("project")
    assert (tmp_path / "project" / f"damaged-{DATABASE}").read_bytes() == b"scribbled on"
    assert "Prefect's database was damaged" in capsys.readouterr().err
