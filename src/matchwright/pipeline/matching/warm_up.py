"""What a worker does while the servers start, so that its first real work need not wait."""

import importlib
from pathlib import Path

from filelock import FileLock

from matchwright.layout import Layout
from matchwright.pipeline.params_file import load_params
from matchwright.problems import Problem, Trait


def warm_up(root: Path) -> None:
    """Import torch, and load the kernels that the project's problem uses, or else compile them."""
    if load_params(root).problem.build().has(Trait.LISTED_EDGES):
        _train_for_a_moment(root)
    else:
        importlib.import_module("torch")


def _train_for_a_moment(root: Path) -> None:
    import numpy as np

    from matchwright.bounds import solve_optima
    from matchwright.data.arrays import from_matrices
    from matchwright.policies.rollout import rollout
    from matchwright.policies.rules import fit_rule
    from matchwright.training.settings import TrainingConfig
    from matchwright.training.trainer import PolicyTrainer
    from matchwright.tuning import NullTrial

    episodes, problem = from_matrices(np.random.default_rng(0).random((4, 4, 2))), Problem()
    # One worker compiles. The others then find its work in the machine's cache.
    with FileLock(Layout(root).work / "compile.lock"):
        optimum = solve_optima(episodes, problem).value
        rollout(fit_rule("greedy", problem, episodes), episodes)
    trainer = PolicyTrainer(episodes, episodes, optimum, problem, None, TrainingConfig(), 0)
    NullTrial({"learner": {"batch": 16}}, steps=16, seed=0).run(trainer)
