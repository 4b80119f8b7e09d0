"""The tuner against Optuna, on families of small torch trainings, and on the product's own policies."""

import numpy as np
from scipy import stats


def interval(differences: np.ndarray, digits: int) -> str:
    """The mean of paired differences, with its 95% t interval."""
    mean, count = differences.mean(), len(differences)
    margin = stats.t.ppf(0.975, count - 1) * differences.std(ddof=1) / np.sqrt(count)
    return f"{mean:+.{digits}f} ({mean - margin:+.{digits}f} to {mean + margin:+.{digits}f})"
