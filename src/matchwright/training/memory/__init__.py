"""The cost model's shipped memory: tunings of generated tasks. benchmarks.tuner.memory rebuilds it."""

import math
from pathlib import Path

from matchwright.data.arrays import Episodes
from matchwright.problems import Problem, Trait
from matchwright.training.settings import TrainingConfig
from matchwright.tuning.memory import Features, PastTuning, read_memory, recall

FILE = Path(__file__).with_name("tunings.jsonl")
_RECALLED = 7  # tunings


def task_features(train: Episodes, problem: Problem, config: TrainingConfig, seconds: float) -> Features:
    """`seconds` is a member's whole training. It matters most, so doubling it counts as tenfold sizes."""
    arrivals = max(1.0, float(train.arrival_counts.mean()))
    numbers = {
        "seconds": math.log2(seconds),
        "arrivals": math.log10(arrivals),
        "resources": math.log10(max(1.0, train.resource_counts.mean())),
        "edges": math.log10(max(1.0, len(train.value) / len(train) / arrivals)),
        "budgets": float(problem.has(Trait.USE_IS_VALUE)),
    }
    kind = "one-shot" if problem.has(Trait.CAPACITY_ONLY_FALLS) else problem.environment.bound
    baseline = "phantoms" if problem.has(Trait.MOVES) else config.learner.baseline
    texts = {"kind": kind, "network": config.policy.network, "baseline": baseline}
    return {**texts, **{key: round(value, 2) for key, value in numbers.items()}}


def remembered(features: Features) -> list[PastTuning]:
    """The tunings of the most similar tasks. There are none for a network or baseline that it never met."""
    return recall(read_memory(FILE), features, _RECALLED)
