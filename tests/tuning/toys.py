"""Trainers with known answers. A checkpoint is one number, as text."""

import math

import numpy as np

from matchwright.tuning import TuneSettings, run_trial

SPACE = {"optimizer": {"lr": {"low": 1e-5, "high": 1.0, "log": True}}, "mix": {"low": 0.0, "high": 1.0}}
POOR = {"optimizer": {"lr": 1e-5}, "mix": 0.0}


def settings(**changes):
    """An even population, with no prior."""
    plain = {"space": SPACE, "steps": 10, "generations": 4, "scouting": False, "memory": False}
    return TuneSettings(**plain | changes)


def scouting(**changes):
    """The default shape. A scout trains for 8 steps of 64."""
    return settings(**{"steps": 8, "generations": 8, "scouting": True} | changes)


def quality(config, best=-2):
    return -((math.log10(config["optimizer"]["lr"]) - best) ** 2) / 4 - 2 * (config["mix"] - 0.7) ** 2


def planted(trial, best=-2):
    """The best config has lr = 10 ** best and mix = 0.7."""
    state = 0.5 * float(trial.checkpoint or 0) + quality(trial.config, best)
    score = state + 0.02 * np.random.default_rng(trial.seed).normal()
    trial.report_evaluation(trial.stop, {"score": score}, repr(state).encode())


def noise(trial):
    """Luck lasts, as it does in real weights, but the config has no effect."""
    state = 0.7 * float(trial.checkpoint or 0) + np.random.default_rng(trial.seed).normal()
    trial.report_evaluation(trial.stop, {"score": state}, repr(state).encode())


def reporting(score, scores=None):
    return lambda trial: trial.report_evaluation(trial.stop, {"score": score}, trial.name.encode(), scores)


def advance(tuner, trainer, generations=1):
    for _ in range(generations):
        for record in tuner.ask():
            tuner.tell(run_trial(trainer, record))


def stored(result, folder):
    result.journal.save(folder / "stored.jsonl")
    return (folder / "stored.jsonl").read_bytes(), result.finalists


def draw_even(rng):
    return 2 * rng.integers(1, 50)
