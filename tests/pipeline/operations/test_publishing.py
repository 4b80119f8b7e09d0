import shutil
import subprocess
import sys

import numpy as np
import pytest

from matchwright import InputError
from matchwright.data.seen import Seen
from matchwright.data.store import load_episodes
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.pipeline.params import set_params
from matchwright.pipeline.publishing import publish_now
from matchwright.pipeline.registry import champion_folder, open_registry, promote, rollback
from matchwright.pipeline.runner import run_project
from matchwright.policies.rollout import rollout
from matchwright.policies.store import read_policy
from matchwright.serving.live import following


def download_champion(root, target):
    """MLflow's loader cannot read a path with a percent sign, which the tests' projects have."""
    from mlflow.artifacts import download_artifacts

    with open_registry(root) as registry:
        return shutil.copytree(download_artifacts(registry.champion().source), target)


def load_champion(root, target):
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(download_champion(root, target))


def test_the_better_policy_became_the_champion(original):
    version, folder = champion_folder(original.root)
    assert (version, read_policy(folder).name) == (2, "threshold")
    run = original.runs()[0][-1]
    # Greedy fills both slots at about 1, and the threshold waits for 10.
    assert run.data.metrics["champion/gain"] == pytest.approx(18, abs=0.1)
    assert (run.data.metrics["champion/days"], run.data.metrics["champion/left_out"]) == (24, 0)


def test_a_challengers_record_passes_to_its_next_contest(project):
    with open_registry(project.root) as registry:
        registry.crown(1, None)
        publication = publish_now(registry.store, registry.client)
    assert "over 24 test days (0 new)" in publication.text


def test_a_version_remembers_what_it_learned_from(original):
    seen = Seen.read(champion_folder(original.root)[1])
    for split, wanted in (("train", True), ("validation", True), ("test", False)):
        assert set(seen.touches(load_episodes(original.root / "data" / split / "episodes"))) == {wanted}


def test_mlflow_loads_the_model_and_it_decides_as_the_backtest_does(project, tmp_path):
    model = load_champion(project.root, tmp_path / "model")
    test = load_episodes(project.root / "data/test/episodes").take([0])
    arrivals = [{"edges": {"ann": ann, "bo": bo}} for ann, bo in test.value.reshape(-1, 2).tolist()]
    (answer,) = model.predict([{"capacities": {"ann": 1, "bo": 1}, "arrivals": arrivals}])
    outcome = rollout(read_policy(project.root / "models/policy"), test)
    assert answer["resources"] == np.array([*test.roster(0), None])[outcome.choice].tolist()
    assert answer["value"] == pytest.approx(outcome.value[0])
    assert not list((project.root / "mlflow").rglob("*.pkl"))


def test_a_version_runs_its_own_code_and_data_after_the_plug_in_is_edited(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project.root)
    rule = project.root / "edited_rule.py"
    (project.root / "takes.txt").write_text("no")
    rule.write_text(
        "from pathlib import Path\nTAKES = Path(__file__).with_name('takes.txt').read_text() == 'yes'\n"
        "def choose(request):\n    return request.offers[0].resource if TAKES else None\n"
    )
    own = ["rivals.rules=[greedy, 'edited_rule:choose']", "select.policy=edited_rule:choose"]
    run_project(project.root, assignments=own)
    promote(project.root, 3)

    (project.root / "takes.txt").write_text("yes")
    rule.write_text(rule.read_text().replace("TAKES =", "TAKES = True or"))
    del sys.modules["edited_rule"]
    with open_registry(project.root) as registry:
        verdict = publish_now(registry.store, registry.client)
    assert (verdict.version, verdict.champion) == (4, 4)  # the old code earns nothing

    def served():
        with following(lambda: champion_folder(project.root), 60) as active:
            return rollout(active.served.policy, test).value[0]

    test = load_episodes(project.root / "data/test/episodes").take([0])
    assert served() > 2
    rollback(project.root)
    assert served() == 0
    episode = {"capacities": {"ann": 1}, "arrivals": [{"edges": {"ann": 1.0}}]}
    assert load_champion(project.root, tmp_path / "model").predict([episode])[0]["resources"] == [None]


def test_the_model_carries_the_package_that_it_requires(project, tmp_path):
    model = download_champion(project.root, tmp_path / "model")
    (wheel,) = [line for line in (model / "requirements.txt").read_text().split() if "matchwright" in line]
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-compile", "--target", "site", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=model, check=True)
    code = "import matchwright as m; print(m.__file__, m.load_policy('../artifacts/policy').name)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=model / "site", text=True)
    assert printed.split() == [str(model / "site/matchwright/__init__.py"), "threshold"]


def test_a_deleted_registered_model_is_published_again(project):
    with open_registry(project.root) as registry:
        registry.client.delete_registered_model("shop")
    assert run_project(project.root) == []
    version, folder = champion_folder(project.root)
    assert (version, read_policy(folder).name) == (1, "threshold")


def test_somebody_elses_model_of_the_same_name_is_left_alone(project):
    set_params(project.root, ["tracking.name=churn"])
    with open_registry(project.root) as registry:
        registry.client.create_registered_model("churn")
        registry.client.create_model_version("churn", "s3://theirs/model")
        for change in (lambda: publish_now(registry.store, registry.client), lambda: promote(project.root)):
            with pytest.raises(InputError, match="'churn' was not published by Matchwright"):
                change()
        assert (list(registry.versions()), registry.champion()) == ([1], None)


@pytest.mark.operational
def test_the_incumbent_is_the_opponent_of_the_verdict_and_for_promotion(project):
    def run(*assignments):
        run_project(project.root, assignments=["rivals.rules=[greedy, threshold]", *assignments])
        with open_registry(project.root) as registry:
            return publish_now(registry.store, registry.client)

    with open_registry(project.root) as registry:
        registry.client.delete_registered_model_alias(registry.name, "champion")
    kept_out = run("rivals.incumbent=threshold", "select.policy=greedy")
    assert kept_out.champion is None
    assert (
        "no champion yet: against threshold, it trails the incumbent over 24 test days (0 new)"
        in kept_out.text
    )

    crowned = run("rivals.incumbent=tests.policies.own:greedy", "select.policy=threshold")
    assert crowned.champion == crowned.version
    verdict = reach_verdict(Summary.read(project.root / "reports/metrics.json"))
    assert verdict.headline.startswith("threshold beats the incumbent, tests.policies.own:greedy, by")
