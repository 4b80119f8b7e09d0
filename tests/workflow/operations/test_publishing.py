import numpy as np
import pytest

from matchwright.episodes.seen import Seen
from matchwright.episodes.store import load_episodes
from matchwright.policies.play import play
from matchwright.policies.store import read_policy
from matchwright.workflow.operations.overrides import rollback
from matchwright.workflow.operations.publishing import publish_now
from matchwright.workflow.operations.registry import champion_folder, open_registry
from matchwright.workflow.runner import run_project


def test_the_better_policy_became_the_champion(original):
    version, folder = champion_folder(original.root)
    assert (version, read_policy(folder).name) == (2, "threshold")
    run = original.runs()[0][-1]
    # Greedy fills both slots at about 1, and the threshold waits for 10.
    assert run.data.metrics["champion/gain"] == pytest.approx(18, abs=0.1)
    assert (run.data.metrics["champion/days"], run.data.metrics["champion/left_out"]) == (24, 0)


def test_a_version_remembers_what_it_learned_from(original):
    seen = Seen.read(champion_folder(original.root)[1])
    for split, wanted in (("train", True), ("validation", True), ("test", False)):
        assert set(seen.touches(load_episodes(original.root / "data" / split / "episodes"))) == {wanted}


def test_mlflow_loads_the_model_and_it_decides_as_the_backtest_does(project):
    import mlflow.pyfunc

    with open_registry(project.root) as registry:
        model = mlflow.pyfunc.load_model(registry.champion().source)
    test = load_episodes(project.root / "data/test/episodes").take([0])
    arrivals = [{"edges": {"ann": ann, "bo": bo}} for ann, bo in test.value.reshape(-1, 2).tolist()]
    (answer,) = model.predict([{"capacities": {"ann": 1, "bo": 1}, "arrivals": arrivals}])
    outcome = play(read_policy(project.root / "models/policy"), test)
    assert answer["resources"] == np.array([*test.roster(0), None])[outcome.choice].tolist()
    assert answer["value"] == pytest.approx(outcome.value[0])
    assert not list((project.root / "mlflow").rglob("*.pkl"))


def test_an_edited_plug_in_is_a_new_version_and_the_champion_warns_of_it(project, capsys):
    rule = project.root / "edited_rule.py"
    rule.write_text("def choose(request):\n    return request.offers[0].resource\n")
    own = ["rivals.rules=[greedy, 'edited_rule:choose']", "select.policy=edited_rule:choose"]
    run_project(project.root, assignments=own, prefect=False)
    rollback(project.root, to=3)
    capsys.readouterr()
    assert (champion_folder(project.root)[0], capsys.readouterr().err) == (3, "")

    rule.write_text("def choose(request):\n    return None\n")
    with open_registry(project.root) as registry:
        verdict = publish_now(registry.store, registry.client)
    assert (verdict.version, verdict.champion) == (4, 3)
    assert "plug-in was edited" in verdict.text
    champion_folder(project.root)
    assert "version 3 was edited" in capsys.readouterr().err
