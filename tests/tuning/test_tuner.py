import pytest

from matchwright.tuning import Tuner, TuningError, run_trial, tune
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
