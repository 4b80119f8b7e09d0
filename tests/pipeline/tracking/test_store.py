import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from matchwright import InputError
from matchwright.pipeline.registry import champion_folder, open_registry
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.runs import is_caught_up
from matchwright.pipeline.tracking.store import Store, database_file, read_versioned, version_numbers
from tests.support.published import command
from tests.support.scratch import hashes


def test_a_newer_format_is_refused(tmp_path):
    (path := tmp_path / "record.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="Upgrade matchwright"):
        read_versioned(path)


@pytest.mark.parametrize("content", [b"", b"[]", b"[" * 100_000], ids=["empty", "a list", "nested"])
def test_damaged_receipts_count_as_none(tmp_path, content):
    store = Store(tmp_path)
    store.add_receipts(logged="before")
    store.database.touch()
    store.receipts_file.write_bytes(content)
    assert store.receipts() == {}
    store.add_receipts(logged="again")
    assert store.receipts() == {"logged": "again"}


def test_a_relative_database_is_the_projects_from_any_folder(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    database = Store(project.root).database.rename(project.root / "mlflow.db")
    assert database_file(Store(project.root).uri) == database
    assert command("rollback", "-C", project.root) == 0
    assert not (tmp_path / "mlflow.db").exists()


@pytest.mark.parametrize(
    ("registry", "cause"),
    [
        ("http://ann:secret@{}", r"is the server http://127.0.0.1:\d+, which cannot reach"),
        ("databricks", "no aliases"),
        ("databricks-uc", "Unity Catalog"),
    ],
)
def test_a_registry_that_could_never_take_the_model_is_refused_at_the_start(
    project, monkeypatch, dead_address, registry, cause
):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry.format(dead_address))
    with pytest.raises(InputError, match=cause):
        run_project(project.root)
    before = hashes(project.root, "reports")
    with pytest.raises(InputError, match=cause):
        run_project(project.root, assignments=["evaluate.audit_episodes=3"])
    assert hashes(project.root, "reports") == before


def test_a_copied_project_uses_its_own_store(original, project):
    assert is_caught_up(project.root)
    assert run_project(project.root) == []
    with closing(sqlite3.connect(Store(project.root).database)) as database:
        places = "select artifact_uri from runs union select artifact_location from experiments union "
        places += (
            "select storage_location from model_versions union select artifact_location from logged_models"
        )
        assert all(uri.startswith(project.root.as_uri()) for (uri,) in database.execute(places))
    assert original.runs()[0][0].info.artifact_uri.startswith(original.root.as_uri())


def test_versions_are_listed_as_mlflow_lists_them(project):
    with open_registry(project.root) as registry:
        registry.client.delete_model_version("shop", "1")
        assert version_numbers(registry.store.database, "shop") == list(registry.versions()) == [2]


def test_a_truncated_database_is_named_and_the_way_on_works(project, capsys):
    database = Store(project.root).database
    database.write_bytes(database.read_bytes()[:5000])
    assert command("rollback", "-C", project.root) == 2
    assert f"{database} is damaged" in capsys.readouterr().err
    with pytest.raises(InputError, match="move it away"):
        run_project(project.root)
    database.rename(database.with_suffix(".damaged"))
    run_project(project.root)
    assert champion_folder(project.root)[0] == 1


def revision_of(database):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute("select version_num from alembic_version").fetchone()[0]


@pytest.mark.operational
def test_a_store_one_migration_behind_is_backed_up_and_migrated(project, tmp_path):
    import mlflow.store.db_migrations as migrations
    from alembic.command import downgrade
    from alembic.config import Config

    store = Store(project.root)
    newest, older = revision_of(store.database), store.database.rename(tmp_path / "older.db")
    config = Config(Path(migrations.__file__).with_name("alembic.ini"))
    config.set_main_option("script_location", str(Path(migrations.__file__).parent))
    config.set_main_option("sqlalchemy.url", f"sqlite:///{older}")
    downgrade(config, "-1")
    behind = revision_of(older.rename(store.database))

    assert champion_folder(project.root)[0] == 2
    (backup,) = store.folder.glob("mlflow-before-*.db")
    assert (revision_of(backup), revision_of(store.database)) == (behind, newest)
    assert behind != newest


@pytest.mark.operational
def test_a_store_from_a_newer_mlflow_is_left_unchanged(project):
    database = Store(project.root).database
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("update alembic_version set version_num = 'ffffffffffff'")
    before = database.read_bytes()
    with pytest.raises(InputError, match="upgrade mlflow"):
        champion_folder(project.root)
    assert database.read_bytes() == before
