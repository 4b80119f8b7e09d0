import getpass
import shutil

import pytest

from matchwright import InputError
from matchwright.cli import main
from matchwright.pipeline.operations.prune import prune
from matchwright.pipeline.params import set_params
from matchwright.pipeline.publishing import publish_now
from matchwright.pipeline.registry import (
    champion_folder,
    open_registry,
    promote,
    rollback,
    settings_digest,
)
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.store import Store
from matchwright.policies.store import read_policy
from tests.support.logs import RUSH
from tests.support.published import command, write_days


def test_a_rollback_holds_until_the_user_undoes_it(project, capsys):
    with pytest.raises(SystemExit) as exit:
        main(["rollback", "-C", str(project.root)])
    assert (exit.value.code, capsys.readouterr().out) == (
        0,
        "Version 1 is the champion in place of version 2.\n",
    )
    assert read_policy(champion_folder(project.root)[1]).name == "greedy"
    with pytest.raises(InputError, match="replaced no earlier version"):
        rollback(project.root)
    with pytest.raises(InputError, match="no version 7"):
        rollback(project.root, to=7)
    with open_registry(project.root) as registry:
        verdict = publish_now(registry.store, registry.client)
        assert (verdict.version, verdict.champion, list(registry.versions())) == (2, 1, [1, 2])
    assert rollback(project.root, to=2) == (1, 2)
    assert rollback(project.root) == (2, 1)


@pytest.mark.operational
def test_the_settings_that_were_rolled_back_stay_out_on_a_longer_log(project, capsys):
    rollback(project.root)
    write_days(project.root, range(120, 241), RUSH)
    run_project(project.root)
    assert "it has the settings of version 2, which was rolled back" in capsys.readouterr().err
    prune(project.root, 1)
    with open_registry(project.root) as registry:
        assert (list(registry.versions()), list(registry.rolled_back())) == ([1, 3], [2])
        assert registry.settings_of(registry.version(3)) == settings_digest(project.root)
        assert promote(project.root) == (1, 3)
        assert registry.rolled_back() == {}


def test_a_change_of_settings_or_code_lifts_the_ban_but_other_days_do_not(project):
    def digest_with(*assignments):
        set_params(project.root, assignments)
        return settings_digest(project.root)

    first = digest_with()
    assert digest_with("data.tables.until=2024-09-01", "data.tables.path=new.csv", "workers.count=3") == first
    (project.root / "mine.py").write_text("choose = 1")
    second = digest_with("rivals.rules=[greedy, threshold, 'mine:choose']")
    (project.root / "mine.py").write_text("choose = 2")
    assert len({first, second, digest_with()}) == 3


def test_promoting_an_older_version_is_not_undone_either(project):
    promote(project.root, 1)
    with open_registry(project.root) as registry:
        assert publish_now(registry.store, registry.client).champion == 1


def test_a_rollback_after_a_named_one_goes_further_back(project):
    with open_registry(project.root) as registry:
        registry.client.create_model_version("shop", registry.champion().source)
        registry.crown(3, 2)
    assert rollback(project.root, to=2) == (3, 2)
    assert rollback(project.root) == (2, 1)


def test_promote_records_who_overrode_what(project, capsys):
    assert command("promote", 1, "-C", project.root, "--reason", "the rush is over") == 0
    assert capsys.readouterr().out == "Version 1 is the champion in place of version 2.\n"
    with open_registry(project.root) as registry:
        champion = registry.champion()
    assert champion.tags["override.by"].startswith(f"{getpass.getuser()}@")
    assert (champion.tags["override.champion"], champion.tags["override.reason"]) == ("2", "the rush is over")
    assert "in place of version 2, with `matchwright promote`" in champion.description
    assert promote(project.root) == (1, 2)
    assert promote(project.root) == (2, 2)
    with pytest.raises(InputError, match=r"no version 3\. The newest versions are 1, 2"):
        promote(project.root, 3)


def test_a_version_with_damaged_files_cannot_become_the_champion(project):
    store = Store(project.root)
    shutil.rmtree(store.folder / "policies")
    for file in store.artifacts.rglob("policy.json"):
        file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"version 1 .* do not match their hash"):
        promote(project.root, 1)
    with open_registry(project.root) as registry:
        assert int(registry.champion().version) == 2
