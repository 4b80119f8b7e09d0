import shutil
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from matchwright import InputError
from matchwright.layout import Layout
from matchwright.pipeline.publishing import publish_now
from matchwright.pipeline.registry import champion_folder, open_registry, rollback
from matchwright.pipeline.tracking.store import Store
from matchwright.policies.store import read_policy
from matchwright.serving.live import following
from tests.support.logs import CALM
from tests.support.published import make_project, write_days


def test_a_server_follows_the_champion_after_a_backup_took_the_stores_place(project, tmp_path):
    store = Store(project.root).folder
    backup = shutil.copytree(store, tmp_path / "backup")
    swapping = threading.Lock()  # A look between the two renames could make the folder anew.

    def look():
        with swapping:
            return champion_folder(project.root)

    with following(look, 0.05) as current:
        assert current.served.version == 2
        with swapping:
            store.rename(tmp_path / "replaced")
            backup.rename(store)
        rollback(project.root)
        deadline = time.monotonic() + 60
        while current.served.version != 1 and time.monotonic() < deadline:
            time.sleep(0.05)
        assert (current.served.version, current.served.policy.name) == (1, "greedy")


def test_a_damaged_local_copy_of_the_champion_is_fetched_again(project):
    _, folder = champion_folder(project.root)
    (folder / "policy.json").write_text("{")
    assert read_policy(champion_folder(project.root)[1]).name == "threshold"


@pytest.fixture
def shared(project, tmp_path, monkeypatch):
    """The project's store as a team's, and another project of the same name."""
    champion_folder(project.root)  # which mends the copy's paths
    team = shutil.copy(Store(project.root).database, tmp_path / "team.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{team}")
    write_days(tmp_path / "other/shop", range(20), CALM)
    make_project(tmp_path / "other/shop", {})
    return project.root, tmp_path / "other/shop"


def assert_refused(root):
    with open_registry(root) as registry:
        for use in (rollback, champion_folder, lambda _: publish_now(registry.store, registry.client)):
            with pytest.raises(InputError, match="'shop' belongs to another project"):
                use(root)
        assert int(registry.champion().version) == 2


def test_another_project_of_the_same_name_can_neither_move_nor_serve_the_champion(shared, tmp_path):
    first, second = shared
    assert_refused(second)
    subprocess.run(["git", "clone", "--quiet", first, tmp_path / "clone"], check=True)
    assert champion_folder(tmp_path / "clone")[0] == 2


def test_a_project_from_before_the_ids_keeps_its_own_model_and_gets_no_other(shared):
    first, second = shared
    with open_registry(first) as registry:
        for number in registry.versions():
            registry.client.delete_model_version_tag("shop", str(number), "project")
        assert_refused(second)
        for root in shared:
            Layout(root).project_id.unlink()
        assert_refused(second)
        assert champion_folder(first)[0] == 2
        assert registry.claim() == Layout(first).read_project_id() == registry.version(1).run_id


@pytest.mark.parametrize(
    "call", ["search_registered_models", "get_registered_model", "search_model_versions", "get_model_version"]
)
def test_an_empty_answer_crowns_nobody(project, monkeypatch, call):
    """MLflow's client makes these of a reply of {}."""
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel
    from mlflow.protos import model_registry_pb2 as messages
    from mlflow.store.entities import PagedList

    empty = {
        "get_registered_model": RegisteredModel.from_proto(messages.RegisteredModel()),
        "get_model_version": ModelVersion.from_proto(messages.ModelVersion()),
    }.get(call, PagedList([], None))
    rollback(project.root)
    with open_registry(project.root) as registry:
        with monkeypatch.context() as patch, suppress(InputError):
            patch.setattr(registry.client, call, lambda *_, **__: empty)
            publish_now(registry.store, registry.client)
        assert (int(registry.champion().version), list(registry.versions())) == (1, [1, 2])
