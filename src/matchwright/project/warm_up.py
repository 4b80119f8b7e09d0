"""What a worker does while the servers start, so that its first real work need not wait."""

from pathlib import Path

from filelock import FileLock

from matchwright.workflow.layout import Layout


def warm_up(root: Path) -> None:
    """Import torch, and train for a moment, which loads the kernels or else compiles them."""
    import numpy as np

    from matchwright.episodes.arrays import from_matrices
    from matchwright.learning.settings import TrainingConfig
    from matchwright.learning.trainer import PolicyTrainer
    from matchwright.policies.play import play
    from matchwright.policies.rules import fit_rule
    from matchwright.problems import Problem
    from matchwright.simulator.optimum import solve_optima
    from matchwright.tuning import NullTrial

    episodes, problem = from_matrices(np.random.default_rng(0).random((4, 4, 2))), Problem()
    # One worker compiles. The others then find its work in the machine's cache.
    with FileLock(Layout(root).work / "compile.lock"):
        optimum = solve_optima(episodes, problem).value
        play(fit_rule("greedy", problem, episodes), episodes)
    trainer = PolicyTrainer(episodes, episodes, optimum, problem, None, TrainingConfig(), 0)
    NullTrial({"learner": {"batch": 16}}, steps=16, seed=0).run(trainer)
