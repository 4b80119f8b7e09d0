import re

import pytest

from matchwright.layout import JOURNAL
from matchwright.pipeline.history import hand_over_population
from matchwright.pipeline.matching.stages import BASE_NETWORK, policy_training
from matchwright.tuning import read_journal, story
from matchwright.workflow import Tuning
from tests.support.projects import run_stages, tiny_run


def generated(root, *assignments):
    return run_stages(tiny_run(root, *assignments), "generate")


def test_a_first_run_is_steered_keeps_its_base_and_says_why_it_stopped(tmp_path, capsys):
    changes = ["population=6", "generations=8", "steps=64", "plateau.min_gain=1"]
    run = run_stages(generated(tmp_path, *(f"tune.{change}" for change in changes)), "tune")
    told = story(read_journal(run.layout.tuned / JOURNAL))
    assert told["generations"][0]["steering"]
    assert told["picked_by_model"] > 0
    assert told["base"]["to_the_end"]
    assert (run.layout.tuned / BASE_NETWORK / "policy.json").exists()
    assert "Stopped after 5 of 8 generations: 3 generations did not improve" in "".join(capsys.readouterr())


def test_each_task_of_the_flow_does_what_its_name_says(tmp_path):
    rates = "tune.space.optimizer.lr={low: 0.001, high: 1.0, log: true}"  # so that some fall clearly behind
    run = generated(tmp_path, "tune={population: 4, generations: 2, steps: 64, keep_base: false}", rates)

    def on_disk():
        [folder] = run.layout.tunings.iterdir()
        return read_journal(folder / JOURNAL)

    with Tuning(run) as tuning:
        pool = tuning.sample_candidates()
        assert pool.count > 4 and not on_disk().generations
        trials = tuning.filter_with_cost_model(pool)
        assert (len(trials), len(on_disk().open_plans()), on_disk().trials) == (4, 4, [])
        tuning.train(trials)
        assert [trial.ending for trial in on_disk().trials] == ["completed"] * 4
        donors = tuning.exploit()
        later = tuning.filter_with_cost_model(tuning.sample_candidates())
        survivors = {trial.name for trial in trials} - donors.keys()
        assert donors
        assert sorted(plan.parent for plan in on_disk().open_plans()) == sorted(
            [*survivors, *donors.values()]
        )
        tuning.train(later)


def test_scouts_and_a_population_that_shrinks_say_their_size(tmp_path, capsys):
    changes = ["scouting=true", "population=4", "generations=2", "steps=64", "plateau.min_gain=1"]
    run_stages(generated(tmp_path, *(f"tune.{change}" for change in changes)), "tune")
    said = "".join(capsys.readouterr())
    assert re.findall(r"(\d+) scouts to step 16: best ratio", said) == ["4"]
    assert re.findall(r"/2: best ratio .*, (\d) members", said) == ["2"]


def test_a_finished_tuning_goes_on_when_only_its_generations_or_its_space_change(tmp_path):
    def tuned(*changes):
        run = generated(tmp_path, "tune.steps=64", *changes)
        hand_over_population(run.root, run.params)
        return read_journal(run_stages(run, "tune").layout.tuned / JOURNAL)

    first, longer = tuned("tune.generations=1"), tuned("tune.generations=2")
    assert longer.trials[:3] == first.trials and longer.header.inherited == 1
    assert longer.best().stop == longer.base_trial().stop == 128
    narrower = tuned("tune.generations=2", "tune.space.learner.rollouts=[2]")
    assert narrower.trials[:6] == longer.trials and narrower.best().stop == 256
    assert {one.config["learner"]["rollouts"] for one in narrower.trials[6:]} == {2, 8}  # 8 is the base's
    assert tuned("tune.generations=5", "data.generator.train=100").header.inherited == 0
    assert not (tmp_path / "history" / "population").exists()


def test_untuned_training_has_no_base_to_be_compared_with(tmp_path):
    run = run_stages(generated(tmp_path, "tune.enabled=false", "tune.epochs=1"), "tune")
    assert not (run.layout.tuned / BASE_NETWORK).exists()


@pytest.mark.parametrize(
    ("change", "seconds", "has_memory"),
    [
        ("seed=0", 1, True),
        ("tune.memory=false", 1, False),
        ("data.generator.arrivals=151", 2, True),
        ("train.policy.network=inv-ff-hist", 2, False),
    ],
)
def test_the_default_trial_and_the_memory_suit_the_task(tmp_path, change, seconds, has_memory):
    training = policy_training(generated(tmp_path, "tune.steps=null", change))
    assert training.settings.steps == pytest.approx(training.trainer.steps_for(seconds), rel=0.05)
    assert bool(training.memory) == has_memory
