import pytest

from matchwright import InputError
from matchwright.cli import main
from matchwright.policies.store import read_policy
from matchwright.workflow.operations.overrides import rollback
from matchwright.workflow.operations.publishing import publish_now
from matchwright.workflow.operations.registry import champion_folder, open_registry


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


def test_a_rollback_after_a_named_one_goes_further_back(project):
    with open_registry(project.root) as registry:
        registry.client.create_model_version("shop", registry.champion().source)
        registry.crown(3, 2)
    assert rollback(project.root, to=2) == (3, 2)
    assert rollback(project.root) == (2, 1)
