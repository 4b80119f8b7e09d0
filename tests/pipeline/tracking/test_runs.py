import shutil
import socket

import pytest

from matchwright import InputError
from matchwright.pipeline.publishing import PublishError, check_published
from matchwright.pipeline.registry import champion_folder
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.outbox import read_records
from matchwright.pipeline.tracking.runs import is_caught_up
from matchwright.pipeline.tracking.store import Store
from tests.support.logs import TRIALS


def test_a_clone_rebuilds_its_run_once_the_server_is_back(project, monkeypatch, capsys):
    shutil.rmtree(Store(project.root).folder)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:secret@{address}")
        assert run_project(project.root) == []
        with pytest.raises(PublishError, match="did not take them"):
            check_published(project.root)
        with pytest.raises(InputError, match="is down"):
            champion_folder(project.root)
    warning = capsys.readouterr().err
    assert f"MLflow at http://{address} is down" in warning
    assert "secret" not in warning
    assert len(read_records(Store(project.root))) == 1

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert run_project(project.root) == []
    (parent,), trials = project.runs()
    assert (parent.info.status, parent.data.tags["matchwright.rebuilt"], len(trials)) == (
        "FINISHED",
        "true",
        TRIALS,
    )
    assert champion_folder(project.root)[0] == 1
    assert is_caught_up(project.root)
    check_published(project.root)
