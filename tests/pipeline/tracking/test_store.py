import json

import pytest

from matchwright import InputError
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.store import Store, database_file, read_versioned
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
