import pytest

from matchwright.tuning import Tuner, read_journal, replay, story, tune
from tests.tuning import toys

PATIENT = {"generations": 8, "population": 2, "plateau": {"patience": 2}, "cost_model": {"enabled": False}}


def flat(trial):
    """The checkpoint is the `total` that it was told."""
    trial.report_evaluation(trial.stop, {"score": 0.5}, str(trial.total).encode())


@pytest.mark.parametrize(
    ("curve", "direction", "ran"),
    [
        ([0.8, 0.9, 0.901, 0.899, 0.9, 1, 1, 1], "max", 5),
        ([0.8, 0.9, 0.9, 0.91, 0.91, 0.91, 0.91, 1], "max", 7),
        ([1, 2, 3, 4, 5, 6, 7, 8], "max", 8),
        ([1, 2, 3, 4, 5, 6, 7, 8], "min", 4),
        ([-8, -7, -6, -5, -5, -5, -5, -5], "max", 7),
        ([1, 2, 3, 4, 5, 5, 5, 5], "max", 8),
        ([1, float("nan"), float("nan"), 4, 5, 6, 7, 8], "max", 8),
    ],
)
def test_one_last_generation_follows_two_with_no_gain(curve, direction, ran):
    def trainer(trial):
        trial.report_evaluation(trial.stop, {"score": curve[int(trial.name[1:3])]}, b"")

    told = story(tune(trainer, toys.settings(**PATIENT, direction=direction)).journal)
    assert (told["generations_run"], bool(told["stop_reason"])) == (ran, ran < 8)


def test_the_last_generation_is_told_that_it_is_also_after_a_resume_and_in_a_replay(tmp_path):
    trainer, settings = flat, toys.settings(**PATIENT)
    tuner = Tuner(settings, folder=tmp_path)
    toys.advance(tuner, trainer, 3)
    assert tuner.result().checkpoint == b"80"
    tuner.ask()
    result = tune(trainer, settings, folder=tmp_path)
    assert result.checkpoint == replay(trainer, read_journal(tmp_path)).checkpoint == b"40"
    said = "Stopped after 4 of 8 generations: 2 generations did not improve on the best score, 0.5, by more"
    assert said in str(result)
    assert Tuner(settings, folder=tmp_path).ask() == []


def test_a_lucky_early_score_does_not_stop_a_population_that_still_climbs():
    def trainer(trial):
        score = 9.0 if trial.name == "g00-m00" else 1.0 + int(trial.name[1:3])
        trial.report_evaluation(trial.stop, {"score": score}, b"")

    assert len(tune(trainer, toys.settings(**PATIENT | {"population": 3})).journal.generations) == 8


def test_unless_asked_every_generation_runs():
    assert len(tune(flat, toys.settings(generations=8)).journal.generations) == 8
