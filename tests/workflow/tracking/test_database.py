import sqlite3
from contextlib import closing

from matchwright.workflow.runner import run_project
from matchwright.workflow.tracking.runs import is_caught_up
from matchwright.workflow.tracking.store import Store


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
