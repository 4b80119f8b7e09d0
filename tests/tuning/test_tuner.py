import re
import time

import pytest

from matchwright.tuning import NullTrial, Tuner, TuningError, replay, run_trial, tune
from tests.tuning import toys


def test_the_separate_steps_give_what_tune_gives_and_exploit_decides_the_copies(tmp_path):
    tuner, donors, copies = Tuner(toys.scouting(population=4)), {}, 0
    while not tuner.finished:
        candidates = tuner.sample_candidates()
        trials = tuner.filter_candidates(candidates)
        assert tuner.filter_candidates(candidates) == trials
        children = [trial.plan for trial in trials if trial.plan.parent and trial.plan.picked != "kept"]
        # A population that grows has further copies, which replace no one.
        assert [child.parent for child in children][: len(donors)] == list(donors.values())
        assert not {trial.plan.parent for trial in trials} & donors.keys()
        for trial in trials:
            tuner.tell(run_trial(toys.planted, trial))
        copies += len(donors := tuner.exploit())
    assert copies > 4
    whole = tune(toys.planted, toys.scouting(population=4))
    assert toys.stored(tuner.result(), tmp_path) == toys.stored(whole, tmp_path)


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


def test_a_finished_run_goes_on_with_more_generations(tmp_path):
    first = tune(toys.planted, toys.scouting(population=4), folder=tmp_path)
    before, more = list(first.journal.trials), toys.scouting(population=4, generations=10)
    second = tune(toys.planted, more, folder=tmp_path)
    added = second.journal.trials[len(before) :]
    assert second.journal.trials[: len(before)] == before
    assert {(trial.start, trial.stop) for trial in added} == {(64, 72), (72, 80)}
    assert {trial.parent for trial in added if trial.start == 64} <= set(first.population)
    assert sum(trial.stop - trial.start for trial in second.journal.trials) <= more.budget
    assert toys.stored(tune(None, more, folder=tmp_path), tmp_path) == toys.stored(second, tmp_path)
    assert replay(toys.planted, second.journal).checkpoint == second.checkpoint


@pytest.mark.parametrize(("generations", "last_step"), [(2, 40), (3, 30)])
def test_a_finished_run_goes_on_in_a_changed_space(tmp_path, generations, last_step):
    before = len(tune(toys.planted, toys.settings(generations=2), folder=tmp_path).journal.trials)
    space = toys.SPACE | {"mix": {"low": 2.0, "high": 3.0}, "new": [1, 2]}
    result = tune(toys.planted, toys.settings(generations=generations, space=space), folder=tmp_path)
    added = result.journal.trials[before:]
    assert all(one.parent and one.config["mix"] >= 2 and one.config["new"] in (1, 2) for one in added)
    assert (result.schedule[0].generation, result.best.stop) == (0, last_step)


def test_only_a_finished_run_with_the_same_origin_goes_on(tmp_path):
    toys.advance(Tuner(toys.settings(), {"note": 1}, folder=tmp_path), toys.planted)
    with pytest.raises(TuningError, match="Only a finished run goes on"):
        Tuner(toys.settings(generations=5), {"note": 1}, folder=tmp_path)
    tune(toys.planted, toys.settings(), {"note": 1}, folder=tmp_path)
    for changes, note in (
        ({"generations": 5}, 2),
        ({"generations": 5, "steps": 11}, 1),
        ({"generations": 3}, 1),
    ):
        with pytest.raises(TuningError, match="holds a run with other settings"):
            Tuner(toys.settings(**changes), {"note": note}, folder=tmp_path)


@pytest.mark.parametrize("seconds", [100, 300, 100_000])
def test_a_run_fits_its_wall_time(monkeypatch, seconds):
    clock, totals = [0.0], []

    def a_second_a_step(trial):
        clock[0] += trial.stop - trial.start
        totals.append(trial.total)
        toys.planted(trial)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    result = tune(a_second_a_step, toys.scouting(max_seconds=seconds, cost_model={"enabled": False}))
    assert 0.8 * min(seconds, 512) < clock[0] <= min(seconds, 512)
    # With time for two whole trainings it narrows its search. With less it ends early, and says so.
    assert (result.best.stop == 64) == (seconds > 100) == ("max_seconds" not in str(result))
    assert totals[-1] == result.best.stop
