import shutil
import time

from matchwright.pipeline.operations.overrides import rollback
from matchwright.pipeline.operations.registry import champion_folder
from matchwright.pipeline.tracking.store import Store
from matchwright.policies.store import read_policy
from matchwright.serving.active_policy import following


def test_a_server_follows_the_champion_after_a_backup_took_the_stores_place(project, tmp_path):
    store = Store(project.root).folder
    backup = shutil.copytree(store, tmp_path / "backup")
    with following(lambda: champion_folder(project.root), 0.05) as current:
        assert current.served.version == 2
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
