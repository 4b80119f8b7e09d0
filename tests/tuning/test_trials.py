import errno
import os
import pickle
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from matchwright.tuning import (
    Listener,
    NullTrial,
    StopTrial,
    TrialResult,
    TrialsFailedError,
    Tuner,
    TuningError,
    run_trial,
    tune,
)
from tests.tuning import toys


def one_trial(trainer, **changes):
    return run_trial(trainer, Tuner(toys.settings(**changes)).ask()[0])


def parents_after(trainers, **changes):
    tuner = Tuner(toys.settings(population=len(trainers), **changes))
    for record, trainer in zip(tuner.ask(), trainers, strict=True):
        tuner.tell(run_trial(trainer, record))
    records = tuner.ask()
    assert all(record.checkpoint == record.plan.parent.encode() for record in records)
    return [int(record.plan.parent[-2:]) for record in records], tuner.journal


def test_nan_ranks_last_and_is_replaced():
    parents, journal = parents_after([toys.reporting(score) for score in (20, float("nan"), 10)])
    assert parents == [0, 2, 0]
    assert list(journal.ranks().values()) == [1.0, 0.0, 0.5]
    assert (journal.trials[1].ending, journal.trials[1].reason) == ("infeasible", "score was nan at step 10")


def test_the_worse_half_copy_the_top_quarter_in_either_direction():
    trainers = [toys.reporting(score) for score in range(8)]
    parents = parents_after(trainers)[0]
    assert parents[:4] == [7, 6, 5, 4] and set(parents[4:]) <= {6, 7}
    parents = parents_after(trainers, direction="min")[0]
    assert parents[:4] == [0, 1, 2, 3] and set(parents[4:]) <= {0, 1}


def test_a_copy_needs_a_paired_gap_larger_than_its_noise():
    episodes = np.array([-50.0, 50.0] * 8)
    leader = toys.reporting(1.0, episodes + 1)
    assert parents_after([leader, toys.reporting(0.0, episodes)])[0] == [0, 0]
    assert parents_after([leader, toys.reporting(0.0, -episodes)])[0] == [0, 1]


def test_minimising_a_loss():
    def trainer(trial):
        trial.report_evaluation(trial.stop, {"loss": -toys.quality(trial.config)}, b"")

    result = tune(trainer, toys.settings(objective="loss", direction="min", generations=8))
    assert result.best.score == min(trial.score for trial in result.journal.trials)
    first, last = ([trial.score for trial in result.journal.members(g)] for g in (0, 7))
    assert np.median(last) < np.median(first) / 2


def test_a_misspelt_metric_stops_the_run_at_once():
    with pytest.raises(TuningError, match=r"reports no 'scoer'\. Did you mean 'score'"):
        tune(toys.planted, toys.settings(objective="scoer"))


@pytest.mark.parametrize("trainer", [lambda t: None, lambda t: t.report_evaluation(t.stop, {"score": 1})])
def test_a_trainer_that_never_saves_is_told_how(trainer):
    with pytest.raises(TuningError, match="saved no checkpoint"):
        tune(trainer, toys.settings())


def test_a_stop_in_mid_trial_passes_through_except_exception():
    reached = []

    def deaf(trial):
        for step in range(1, 11):
            try:
                trial.report_evaluation(step, {"score": step}, b"%d" % step)
            except Exception:
                reached.append("swallowed")
            reached.append(step)

    result = one_trial(deaf, early_stopping={"rule": lambda scores, rivals: len(scores) == 3})
    assert reached == [1, 2, 3]
    assert (result.entry.ending, result.entry.step, result.checkpoint) == ("stopped", 3, b"3")
    assert not issubclass(StopTrial, Exception)


def test_the_median_rule_stops_only_a_stalled_trailer_which_may_still_save():
    def flat(trial):
        score = int(trial.name[-2:])
        for step in range(trial.start + 1, trial.stop + 1):
            if trial.report_evaluation(step, {"score": score}):
                break
        trial.report_evaluation(step, {"score": score}, b"")

    journal = tune(flat, toys.settings(population=4, generations=2)).journal
    assert [(t.ending, t.step) for t in journal.members(1)] == [("stopped", 14)] * 2 + [("completed", 20)] * 2
    assert all(trial.usable for trial in journal.trials)


@pytest.mark.parametrize(("interval", "steps"), [(0, []), (4, [1, 5, 9]), (None, [*range(1, 11)])])
def test_progress_is_throttled_and_done_keeps_the_last_evaluation(interval, steps):
    def trainer(trial):
        for step in range(1, 11):
            trial.report_progress(step, {"loss": 1 / step})
        trial.report_evaluation(9, {"score": 2}, b"x")
        trial.done("converged")

    entry = one_trial(trainer, report_interval=interval).entry
    assert [step for step, _ in entry.progress] == steps
    assert (entry.ending, entry.reason, entry.score) == ("completed", "converged", 2)


def test_a_few_failures_abort_with_the_traceback_and_a_mended_trainer_resumes(tmp_path):
    with pytest.raises(TrialsFailedError, match=r"g00-m02. The last:\nTraceback(.|\n)*ZeroDivisionError"):
        tune(lambda trial: 1 / 0, toys.settings(), folder=tmp_path)
    resumed, clean = (tune(toys.planted, toys.settings(), folder=folder) for folder in (tmp_path, None))
    assert toys.stored(resumed, tmp_path) == toys.stored(clean, tmp_path)


def test_a_generation_with_no_survivor_goes_back_to_the_one_before(tmp_path):
    def trainer(trial):
        if trial.name.startswith("g01"):
            trial.infeasible("diverged")
        toys.planted(trial)

    schedule = tune(trainer, toys.settings(), folder=tmp_path).schedule
    assert [(t.generation, t.start, t.stop) for t in schedule] == [(0, 0, 10), (2, 10, 20), (3, 20, 30)]
    with pytest.raises(TuningError, match="was infeasible: too large"):
        tune(lambda trial: trial.infeasible("too large"), toys.settings())


def test_a_lost_trial_reruns_with_its_seed_and_then_fails():
    tuner = Tuner(toys.settings(population=2, retries=2))
    first, second = tuner.ask()
    tuner.tell(run_trial(toys.planted, second))
    for _ in range(3):
        assert tuner.ask() == [first]
        tuner.tell(TrialResult.lost(first))
    assert tuner.journal.trials[0].ending == "failed"
    assert [record.plan.parent for record in tuner.ask()] == [second.name] * 2


def test_a_time_out_interrupts_a_trainer_that_waits_or_that_reports_from_another_thread():
    def endless(trial):
        while True:
            trial.report_progress(1, {})

    with ThreadPoolExecutor() as threads:
        elsewhere = threads.submit(one_trial, endless, timeout=0.02).result()
    for result in (one_trial(lambda trial: time.sleep(600), timeout=0.02), elsewhere):
        assert (result.entry.ending, result.entry.reason) == ("failed", "timed out after 0.02 s")
        assert result.retry
    assert one_trial(toys.planted, timeout=600).entry.ending == "completed"


def through_files(trial):
    """Its checkpoint lists the trials that made it."""
    before = trial.checkpoint_file.read_text() if trial.checkpoint_file else ""
    trial.new_checkpoint_file.write_text(f"{before} {trial.name}")
    trial.report_evaluation(trial.stop, {"score": trial.seed % 7}, trial.new_checkpoint_file)
    trial.new_checkpoint_file.write_text("never reported")


def test_checkpoints_pass_as_files_and_leave_none_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("start").write_text("start")
    Path("live/checkpoints/.draft-g00-m01.checkpointkilled").mkdir(parents=True)

    def trainer(trial):
        os.chdir("live")
        through_files(trial)

    result = tune(trainer, toys.settings(population=3), folder="live", start=Path("start"))
    assert result.checkpoint.decode().split() == ["start", *(trial.name for trial in result.schedule)]
    assert {path.stem for path in Path("live/checkpoints").iterdir()} == {*result.finalists}
    assert one_trial(through_files).checkpoint == b" g00-m00"
    assert NullTrial(steps=1, checkpoint=b"start").run(through_files).checkpoint == b"start untuned"


def test_a_file_of_the_trainers_own_stays_and_a_missing_one_is_named(tmp_path):
    def trainer(trial):
        trial.report_evaluation(trial.stop, {"score": 1}, tmp_path / "mine")

    assert "there is no file" in one_trial(trainer).mistake
    (tmp_path / "mine").write_bytes(b"weights")
    assert one_trial(trainer).checkpoint == (tmp_path / "mine").read_bytes()


def test_a_full_disk_stops_the_run_and_fails_no_trial():
    def trainer(trial):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        tune(trainer, toys.settings())


def test_records_and_results_travel_and_a_generation_shares_its_evaluation_seed():
    tuner = Tuner(toys.settings(constraints=[lambda config: True]))
    first = pickle.loads(pickle.dumps(tuner.ask()))
    for record in first:
        tuner.tell(pickle.loads(pickle.dumps(run_trial(toys.planted, record))))
    plans = [record.plan for record in first + tuner.ask()]
    assert len({plan.seed for plan in plans}) == 16
    assert len({plan.evaluation_seed for plan in plans}) == 2
    assert len({plan.evaluation_seed for plan in plans[:8]}) == 1


def test_the_null_trial_runs_the_same_trainer_and_overrides_on_a_copy():
    trial = NullTrial({"optimizer": {"lr": 1.0}, "mix": 0.7}, steps=5, checkpoint=b"4.0").run(toys.planted)
    assert trial.checkpoint == b"1.0"
    defaults = {"optimizer": {"lr": 0.1, "decay": 0.9}}
    assert trial.override(defaults) == {"optimizer": {"lr": 1.0, "decay": 0.9}, "mix": 0.7}
    assert defaults == {"optimizer": {"lr": 0.1, "decay": 0.9}}
    assert NullTrial(steps=1).run(lambda trial: trial.infeasible("no")).ending == "infeasible"


def test_with_tuning_off_one_config_trains_from_an_earlier_checkpoint():
    config = {"optimizer": {"lr": 0.01}, "mix": 0.7}
    result = tune(toys.planted, toys.settings(enabled=False, epochs=3), config, start=b"8.0")
    assert [(trial.config, trial.stop) for trial in result.journal.trials] == [
        (config, s) for s in (10, 20, 30)
    ]
    assert list(result.finalists.values()) == [b"1.0", b"4.0", b"2.0"]


def test_listeners_hear_each_event_once_in_order():
    heard = []

    class Recorder(Listener):
        def on_start(self, journal):
            heard.append("start")

        def on_trial(self, trial):
            heard.append(trial.name)

        def on_generation(self, generation, journal):
            heard.append(generation.generation)

        def on_finish(self, journal):
            heard.append("finish")

    tune(toys.planted, toys.settings(population=2, generations=2), listeners=[Recorder()])
    assert heard == ["start", "g00-m00", "g00-m01", 0, "g01-m00", "g01-m01", 1, "finish"]


@pytest.mark.parametrize(
    "message", ["CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED", "out of memory"]
)
def test_a_failed_allocation_on_a_gpu_is_infeasible_even_if_wrapped(message):
    def trainer(trial):
        raise RuntimeError(f"CUDA error: {message}")

    def wrapping(trial):
        try:
            trainer(trial)
        except RuntimeError as error:
            raise ValueError("the step failed") from error

    assert [one_trial(one).entry.ending for one in (trainer, wrapping)] == ["infeasible"] * 2


def test_an_exit_fails_one_trial_and_a_clean_exit_is_a_return():
    def trainer(trial):
        toys.planted(trial)
        sys.exit("the loss is too high" if trial.name == "g00-m02" else 0)

    failed = [one for one in tune(trainer, toys.settings()).journal.trials if one.ending == "failed"]
    assert [(one.name, one.reason) for one in failed] == [("g00-m02", "SystemExit: the loss is too high")]


def test_ctrl_c_that_a_library_turns_into_an_exit_still_stops_the_tuning():
    def trainer(trial):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            sys.exit(1)

    with pytest.raises(KeyboardInterrupt):
        one_trial(trainer)


def test_a_trainer_may_change_folder_fork_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()

    def trainer(trial):
        os.chdir("elsewhere")
        random.seed(0)
        if (child := os.fork()) == 0:
            sys.exit(3)
        assert os.waitpid(child, 0)[1] != 0
        toys.planted(trial)

    before, settings = random.getstate(), toys.settings(population=2, generations=2)
    journal = tune(trainer, settings, folder="live").journal
    assert {trial.ending for trial in journal.trials} == {"completed"}
    assert (Path.cwd(), list((tmp_path / "elsewhere").iterdir())) == (tmp_path, [])
    assert random.getstate() == before


def test_an_observer_hears_each_point_at_once_and_the_defaults_are_recorded():
    heard = []

    def trainer(trial):
        trial.override({"optimizer": {"lr": 5, "betas": (0.9, 0.99)}, "lock": object()})
        trial.report_progress(1, {"loss": 2})
        assert heard == [("progress", (1, {"loss": 2}))]
        trial.report_evaluation(2, {"score": 3}, b"")

    observer = lambda plan: nullcontext(lambda *point: heard.append(point))  # noqa: E731
    entry = run_trial(trainer, replace(Tuner(toys.settings()).ask()[0], observers=(observer,))).entry
    assert heard[1:] == [("evaluations", (2, {"score": 3}))]
    assert entry.defaults == {"optimizer.betas": [0.9, 0.99], "lock": "<object object>"}
