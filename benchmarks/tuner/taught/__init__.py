"""The families that teach the shipped prior, and on which the method was developed."""

from benchmarks.tuner.families import Task
from benchmarks.tuner.taught.factorisation import Clicks, Preferences, Ratings
from benchmarks.tuner.taught.policy_gradients import Bandit, Docking, MatchingPolicy, Throwing
from benchmarks.tuner.taught.sequences import Characters, Forecast, Recall, Salience, Sums
from benchmarks.tuner.taught.signals import Autoencoder, DigitsConvolution, Textures, Waveforms
from benchmarks.tuner.taught.tables import Claims, Regression, Tabular

TAUGHT: tuple[type[Task], ...] = (
    *(Tabular, Regression, DigitsConvolution, Waveforms, Forecast, Characters, Recall),
    *(Ratings, Clicks, Autoencoder, Bandit, Docking, MatchingPolicy),
    *(Textures, Sums, Salience, Claims, Preferences, Throwing),
)
