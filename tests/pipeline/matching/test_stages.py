import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from matchwright.bounds import load_optima
from matchwright.data.arrays import from_matrices
from matchwright.data.seen import Seen
from matchwright.data.store import load_episodes
from matchwright.environments.audit import audit
from matchwright.errors import InputError
from matchwright.evaluation.selection import read_record
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.layout import SPLITS
from matchwright.pipeline import history
from matchwright.pipeline.matching.contest import held_out
from matchwright.pipeline.matching.scaffold import example_changes
from matchwright.pipeline.matching.stages import policy_training
from matchwright.policies.rollout import rollout
from matchwright.policies.store import read_policies, read_policy
from matchwright.problems import Problem
from matchwright.readers import write_tables
from matchwright.tuning import read_journal
from matchwright.tuning.pool import run_on_worker
from matchwright.tuning.workers import WorkerLostError
from tests.support.projects import STAGES, InlineWorkers, run_stages, tiny_run
from tests.support.scratch import TINY, hashes

FIXTURE = Path(__file__).parents[2] / "fixtures" / "models-v1"
RIVALS = "rivals.rules=[greedy, threshold, best-online]"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run_stages(tiny_run(tmp_path_factory.mktemp("finished"), RIVALS), *STAGES[:-1]).root


@pytest.fixture
def root(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy", ignore=shutil.ignore_patterns(".work"))


def selection(root):
    return json.loads((root / "models/policy/selection.json").read_text())


def journal(root):
    return read_journal(root / "models/tuned")


class Interfering(InlineWorkers):
    """Raises `error` in place of the trial with this number."""

    def __init__(self, number=None, error=None):
        self.number, self.error, self.trials = number, error, []

    def call(self, function, *arguments):
        if function is run_on_worker:
            self.trials.append(arguments[1].name)
            if len(self.trials) == self.number:
                raise self.error
        return super().call(function, *arguments)


def test_select_takes_the_best_on_validation_and_the_yardstick_only_on_request(root):
    scores = selection(root)["validation_ratio"]
    assert set(scores) == {"greedy", "threshold", "network"}
    assert scores[selection(root)["selected"]] == max(scores.values()) > scores["greedy"]
    run_stages(tiny_run(root, RIVALS, "select.policy=best-online"), "select")
    assert read_policy(root / "models/policy").name == "best-online"


def test_a_rule_is_selected_when_the_network_is_no_better(root):
    shutil.rmtree(root / "models/tuned")
    shutil.copytree(root / "models/rivals/threshold", root / "models/tuned")
    run_stages(tiny_run(root), "select")
    assert selection(root)["selected"] == "threshold"


@pytest.mark.parametrize(
    ("in_training", "rows"), [(True, {"network+guard"}), (False, {"network", "network+guard"})]
)
def test_the_export_keeps_the_promise_and_a_network_that_trained_under_it_has_one_row(
    root, in_training, rows
):
    settings = ("guard.rho=0.9", f"guard.in_training={in_training}", "select.policy=network")
    run_stages(tiny_run(root, *settings, "tune.generations=1"), "tune", "select", "evaluate")
    assert (read_policy(root / "models/tuned").guard is not None) == in_training
    policy, train = read_policy(root / "models/policy"), load_episodes(root / "data/train/episodes")
    expert = rollout(read_policy(root / "models/rivals/greedy"), train).value
    assert policy.guard.rho == 0.9
    assert np.all(rollout(policy, train).value >= 0.9 * expert - 1e-9)

    summary = Summary.read(root / "reports/metrics.json")
    names = {row[0].split()[0] for row in reach_verdict(summary).tables[0].rows}
    assert {name for name in names if name.startswith("network")} == rows
    assert ("<dt>network</dt>" in (root / "reports/report.html").read_text()) == ("network" in rows)
    assert {"network/ratio", "network_guard/ratio"} <= summary.metrics().keys()


def test_an_interrupted_tuning_goes_on_from_its_last_trial(root, finished):
    with pytest.raises(KeyboardInterrupt):
        run_stages(tiny_run(root, workers=Interfering(4, KeyboardInterrupt())), "tune")
    assert hashes(root, "models") == hashes(finished, "models")
    shutil.rmtree(root / "models/tuned")
    run_stages(tiny_run(root, workers=(workers := Interfering())), "tune")
    assert workers.trials[0].startswith("g01")
    assert hashes(root, "models") == hashes(finished, "models")


def test_a_lost_worker_costs_one_trial(root, finished):
    shutil.rmtree(root / "models/tuned")
    run_stages(tiny_run(root, workers=(workers := Interfering(5, WorkerLostError("gone")))), "tune")
    assert len(workers.trials) == 10
    assert hashes(root, "models") == hashes(finished, "models")


def test_with_tuning_off_one_config_trains_for_its_epochs(root):
    run_stages(tiny_run(root, "tune={enabled: false, epochs: 4}", "train.optimizer.lr=0.01"), "tune")
    assert [(one.stop, one.config["optimizer"]["lr"]) for one in journal(root).trials] == [
        (512 * epoch, 0.01) for epoch in (1, 2, 3, 4)
    ]


def test_with_several_evaluations_a_rule_stops_trials_early(root, monkeypatch):
    (root / "impatient.py").write_text("def stop(scores, rivals):\n    return len(scores) == 2\n")
    monkeypatch.syspath_prepend(root)
    learner = "train.learner={evaluations: 4, batch: 64}"
    run_stages(
        tiny_run(root, learner, "tune.space.learner.batch=null", "tune.early_stopping.rule=impatient:stop"),
        "tune",
    )
    assert {(one.ending, one.reason) for one in journal(root).members(0)} == {
        ("stopped", "the early-stopping rule ended it at step 256")
    }


@pytest.mark.parametrize("example", ["free-disposal", "pooled", "part-pay", "coverage"])
def test_every_kind_of_problem_goes_through_the_stages_under_a_guard(tmp_path, example):
    changes = example_changes(example, None, tmp_path) | {"tune.generations": 1, "guard.rho": 0.5}
    changes |= {key: value for key, value in TINY.items() if key.startswith("data.")}
    run = tiny_run(
        tmp_path, *(f"{key}={json.dumps(value)}" for key, value in changes.items()), "rivals.rules=[greedy]"
    )
    run_stages(run, *STAGES[:-1])
    policy, test = read_policy(tmp_path / "models/policy"), load_episodes(tmp_path / "data/test/episodes")
    assert policy.problem == run.problem != Problem()
    earned = audit(test, run.problem, rollout(policy, test).choice)
    assert np.all(earned >= 0.5 * rollout(policy.guard.expert, test).value - 1e-9)
    assert np.all(earned <= load_optima(tmp_path / "data/test/optima").value + 1e-9)


def test_a_log_of_two_weeks_is_walked_through_and_refitted(tmp_path):
    values = np.random.default_rng(0).random((14, 12, 2))
    write_tables(from_matrices(values), Problem(), tmp_path / "log")
    settings = (
        "data.tables.path=log",
        "rivals.rules=[greedy]",
        "tune.generations=1",
        "select.policy=network",
    )
    settings += ("data.split.blocks=2", "evaluate.stress_episodes=0")
    run_stages(tiny_run(tmp_path, *settings), *STAGES)

    summary, (test, earned) = Summary.read(tmp_path / "reports/metrics.json"), held_out(tmp_path, 0)
    assert (summary.forecast, summary.walk.block_sizes, summary.exported) == ("learned", (5, 4), "network")
    assert (len(test), earned.mean()) == (9, pytest.approx(summary.score("network").value.mean))
    days = [load_episodes(tmp_path / "data" / split / "episodes") for split in SPLITS]
    for folder, count in (("policy", 14), ("tuned", 5)):
        assert sum(Seen.read(tmp_path / "models" / folder).touches(part).sum() for part in days) == count
    folders = ("tuned", "policy/walk/1/policy", "policy/walk/2/policy", "policy")
    weights = {read_policy(tmp_path / "models" / one).arrays["layers.0.weight"].tobytes() for one in folders}
    assert len(weights) == 4
    assert "2: network" in (tmp_path / "reports/report.html").read_text()

    # The first release's dvc.yaml has select depend on data/validation, and not on data/test.
    before = hashes(tmp_path, "data/validation")
    values[-1] *= 2
    write_tables(from_matrices(values), Problem(), tmp_path / "log")
    run_stages(tiny_run(tmp_path, *settings), "generate")
    assert hashes(tmp_path, "data/validation") != before


def test_replay_trains_once_on_the_winning_schedule(root, finished):
    history.replay(root, finished)
    run_stages(tiny_run(root, "tune.replay=true", "train.optimizer.lr=0.5"), "tune")
    assert [one.config for one in journal(root).trials] == [
        one.config for one in journal(finished).schedule()
    ]


@pytest.mark.parametrize("source", ["models/tuned", "models/tuned/checkpoint.safetensors"])
def test_training_starts_from_earlier_weights(root, finished, source):
    standing_still = ("tune={enabled: false, epochs: 1}", "train.optimizer.lr=1e-12")
    run_stages(tiny_run(root, *standing_still), "tune")
    afresh = read_policy(root / "models/tuned")
    history.start_from(root, finished / source)
    run_stages(tiny_run(root, *standing_still), "tune")
    earlier, now = read_policy(finished / "models/tuned"), read_policy(root / "models/tuned")
    for name, weights in earlier.arrays.items():
        np.testing.assert_allclose(now.arrays[name], weights, atol=1e-6)
    assert not all(np.allclose(now.arrays[name], afresh.arrays[name], atol=1e-6) for name in now.arrays)
    with pytest.raises(InputError, match=r"history/start.*--start-from none"):
        run_stages(tiny_run(root, *standing_still, "train.policy.hidden=8"), "tune")


@pytest.mark.parametrize("source", ["models/tuned", "models/tuned/checkpoint.safetensors"])
def test_a_driver_with_no_gpu_prepares_a_warm_start_for_workers_that_have_one(root, source):
    history.start_from(root, root / source)
    on_cpu = policy_training(tiny_run(root)).start
    assert policy_training(tiny_run(root, "train.learner.device=cuda:63")).start == on_cpu


def test_the_backtest_leaves_out_what_the_starting_policy_learned_from(root):
    def backtest():
        run_stages(tiny_run(root, RIVALS, "evaluate={stress_episodes: 0, safety_rhos: []}"), "evaluate")
        return Summary.read(root / "reports/metrics.json")

    test, start = load_episodes(root / "data/test/episodes"), history.start_folder(root)
    history.start_from(root, root / "models/tuned")
    assert "is not recorded" not in backtest().caution
    (start / "seen.safetensors").unlink()  # as for weights from outside any project
    assert "is not recorded" in backtest().caution
    Seen.of(test.take(range(5))).save(start)
    assert backtest().episodes == len(test) - 5
    assert "Left out of the figures: 5 of" in (root / "reports/report.html").read_text()
    Seen.of(test).save(start)
    assert "learned from every one" in backtest().no_verdict


def test_remembered_journals_reach_the_cost_model(root, finished):
    def first_predictions():
        run_stages(tiny_run(root, "tune={generations: 1, population: 6, memory: false}"), "tune")
        return {one.predicted_rank for one in journal(root).members(0)}

    assert first_predictions() == {None}
    assert history.remember(root, finished)
    assert not history.remember(root, finished / "models/tuned")
    assert history.remember(root, root, keep=1)
    assert first_predictions() != {None}
    assert [path.name[:5] for path in history.journals(root)] == ["00002"]


def test_what_cannot_be_handed_over_is_refused(root):
    with pytest.raises(InputError, match="holds the rule greedy"):
        history.start_from(root, root / "models/rivals/greedy")
    with pytest.raises(InputError, match="is not a checkpoint"):
        history.start_from(root, root / "models/tuned/journal.jsonl")
    with pytest.raises(InputError, match="no journal at"):
        history.remember(root, root / "data")
    assert hashes(root, "history") == {}


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["problem.kind=coverage", "rivals.rules=[msvv]"], r"rivals\.rules: 'msvv'.*would work: greedy"),
        (
            ["data.generator.options={roster: fresh}", "train.policy.network=ff"],
            r"'ff' needs.*would work: price",
        ),
        (
            ["data.generator.resources=100", "rivals.rules=[best-online]"],
            r"'best-online'.*would work: greedy",
        ),
        (["problem.kind=coverage"], r"geometric has no topics"),
        (["guard.expert=gredy"], r"guard\.expert: 'gredy'.*Did you mean 'greedy'"),
        (["select.policy=msvv"], r"select\.policy: 'msvv'"),
        (["tune.space.optimizer.rate=[1, 2]"], r"tune\.space\.optimizer\.rate"),
        (["tune.space.learner.window=[10, 20]"], r"tune\.space\.learner\.window cannot vary"),
        (["tune.replay=true"], r"--replay"),
    ],
)
def test_what_cannot_work_is_refused_before_any_stage(tmp_path, assignments, message):
    with pytest.raises(InputError, match=message):
        run_stages(tiny_run(tmp_path, *assignments), *STAGES)
    assert not (tmp_path / "data").exists()


def test_a_mistake_that_only_a_worker_finds_is_an_input_error(root):
    with pytest.raises(InputError, match=r"train\.optimizer\.layer_scale.*no layer 'tail'"):
        run_stages(tiny_run(root, "train.optimizer.layer_scale={tail: 0}"), "tune")


def test_the_indexes_of_version_1_open_and_newer_ones_are_refused(tmp_path):
    assert {name: rule.name for name, rule in read_policies(FIXTURE / "rivals").items()} == {
        "greedy": "greedy"
    }
    assert read_record(FIXTURE / "policy")["selected"] == "greedy"
    for name, read in (("rivals.json", read_policies), ("selection.json", read_record)):
        (tmp_path / name).write_text('{"version": 3}')
        with pytest.raises(InputError, match="Upgrade"):
            read(tmp_path)
