import re

import pytest

from matchwright.tuning import NullTrial, Tuner, TuningError, replay, run_trial, tune
from tests.tuning import toys


def test_the_separate_steps_give_what_ask_and_tell_give(tmp_path):
    history = [tune(toys.planted, toys.settings(), seed=seed).journal for seed in (1, 2)]
    tuner, donors = Tuner(toys.settings(), history=history), {}
    while not tuner.finished:
        candidates = tuner.sample_candidates()
        trials = tuner.filter_candidates(candidates)
        assert tuner.filter_candidates(candidates) == trials
        children = [trial.plan for trial in trials if trial.plan.parent and trial.plan.picked != "kept"]
        assert [child.parent for child in children] == list(donors.values())
        for trial in trials:
            tuner.tell(run_trial(toys.planted, trial))
        donors = tuner.exploit()
        assert len(donors) == (0 if tuner.finished else 2)
    assert any(trial.picked == "model" for trial in tuner.journal.trials)
    asked = tune(toys.planted, toys.settings(), history=history)
    assert toys.stored(tuner.result(), tmp_path) == toys.stored(asked, tmp_path)


def test_steps_out_of_order_are_refused():
    tuner = Tuner(toys.settings(population=2))
    candidates = tuner.sample_candidates()
    tuner.filter_candidates(candidates)
    with pytest.raises(TuningError, match="g00-m00, g00-m01 must close first"):
        tuner.exploit()
    toys.advance(tuner, toys.planted)
    with pytest.raises(TuningError, match="for generation 0, and the run is at 1"):
        tuner.filter_candidates(candidates)


def test_a_generations_table_lists_its_trials_best_first():
    def trainer(trial):
        trial.report_evaluation(trial.stop, {"score": trial.config["width"]}, b"")

    journal = tune(trainer, toys.settings(space={"width": [1, 2]}, population=2), {"width": 1}).journal
    common = {"parent": None, "predicted_rank": None, "ending": "completed"}
    assert journal.is_closed(0) and not journal.is_closed(4)
    assert journal.table(0) == [
        common | {"trial": "g00-m01", "picked": "draw", "rank": 1, "score": 2, "config.width": 2},
        common | {"trial": "g00-m00", "picked": "base", "rank": 0, "score": 1, "config.width": 1},
    ]


def test_a_resumed_run_says_so_and_warns_of_another_trainer(tmp_path, caplog, recwarn):
    settings = toys.settings(generations=1)
    tune(toys.reporting(1), settings, folder=tmp_path)
    assert "Resumed" not in caplog.text
    assert "Resumed after 8 finished trials" in str(tune(toys.reporting(1), settings, folder=tmp_path))
    assert "Resumed the run" in caplog.text and not recwarn
    for another in (toys.planted, toys.reporting(2)):
        with pytest.warns(UserWarning, match="trained by .*reporting.* this trainer is another"):
            assert tune(another, settings, folder=tmp_path).best.score == 1


def test_tuples_arrive_as_written_also_in_a_replay():
    seen = []

    def trainer(trial):
        seen.append(trial.config)
        toys.reporting(1)(trial)

    config = {"betas": (0.9, 0.99), "layers": [(3, [3])]}
    settings = toys.settings(space={"betas": [(0.9, 0.99), (0.5, 0.9)]}, population=2, generations=1)
    replay(trainer, tune(trainer, settings, config).journal)
    assert seen == [config, config | {"betas": (0.5, 0.9)}, config]


def test_a_key_that_is_not_text_is_refused_and_its_text_overrides_the_default():
    with pytest.raises(TuningError, match=r"space\.class_weight: the key 1 is not text.*'1'"):
        Tuner(toys.settings(space={"class_weight": {1: [5, 10]}}))
    with pytest.raises(TuningError, match=r"config\.class_weight: the key 1 is not text"):
        Tuner(toys.settings(), {"class_weight": {1: 5}})
    trial = NullTrial({"class_weight": {"1": 5}}, steps=1)
    assert trial.override({"class_weight": {0: 1, 1: 1}}) == {"class_weight": {0: 1, 1: 5}}


@pytest.mark.parametrize("value", ["good", None, [1, 2]])
def test_a_metric_that_is_no_number_is_named_at_once(value):
    def trainer(trial):
        trial.report_evaluation(trial.stop, {"score": 1, "note": value}, b"")

    for run in (lambda: tune(trainer, toys.settings()), lambda: NullTrial(steps=1).run(trainer)):
        with pytest.raises(TuningError, match=re.escape(f"metrics: 'note' is {value!r}")):
            run()
