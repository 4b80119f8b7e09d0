"""What the benchmarks share: the outside data and tasks to train on.

MATCHWRIGHT_OUTSIDE_DATA names the folder of the outside data, by default ../shared/data. It holds:

raw/gmission, raw/display-ads  the public files that docs/examples.md names
raw/topaloglu         the three networks, gzipped, as in Steve-Shao/LagrangianRelaxationNRM
raw/nyc-green-taxi    New York's green-cab file for November 2025
raw/hive-manhattan    the Manhattan requests of NREL's HIVE
raw/adwords-exercise  the bids and queries of Aminoid/adwords
raw/orlib-gap         gap1.txt of Beasley's OR-Library
testsets/NAME         episodes drawn by CORL's own generators (lyeskhalil/CORL at c8dd6c4), as input tables:
                      200 for adwords, otherwise 1,000. movielens-10x60 is the set of LOMAR's Table 1
logs/NAME             real requests with their times, as input tables in `past` and `test`
answers/NAME          their optima, and CORL's greedy values and decisions
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.bounds import solve_optima
from matchwright.data.arrays import Episodes, Floats
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.pipeline.fingerprints import digest, library_hash
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rollout import rollout
from matchwright.problems import Problem
from matchwright.readers import LOGS
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import PolicyTrainer
from matchwright.tuning.trial import NullTrial

OUTSIDE = Path(os.environ.get("MATCHWRIGHT_OUTSIDE_DATA", "../shared/data")).resolve()


@dataclass(frozen=True)
class Task:
    problem: Problem
    train: Episodes
    validation: Episodes
    optimum: Floats

    @staticmethod
    def drawn(
        problem: Problem, settings: GeneratorSettings, train: int, validation: int, seed: int = 0
    ) -> "Task":
        held_out = generate(settings, problem, validation, seed, "validation", logs=LOGS)
        optimum = solve_optima(held_out, problem).value
        return Task(problem, generate(settings, problem, train, seed, "train", logs=LOGS), held_out, optimum)

    def trainer(self, config: Mapping[str, Any], seed: int = 0, guard: Guard | None = None) -> PolicyTrainer:
        settings = TrainingConfig.model_validate(config)
        return PolicyTrainer(self.train, self.validation, self.optimum, self.problem, guard, settings, seed)

    def ratio(self, policy: Policy) -> float:
        return float(np.mean(rollout(policy, self.validation).value / self.optimum))


def gmission(resources: int, arrivals: int, **options: str) -> GeneratorSettings:
    path = str(OUTSIDE / "raw/gmission")
    return GeneratorSettings(
        name="gmission", path=path, resources=resources, arrivals=arrivals, options=options
    )


def train_once(
    trainer: PolicyTrainer, steps: int, seed: int = 0, config: Mapping[str, Any] | None = None
) -> Policy:
    checkpoint = NullTrial(config, steps=steps, seed=seed).run(trainer).checkpoint
    assert checkpoint is not None
    return trainer.export(checkpoint)


def kept_results(name: str) -> Path:
    """A folder from which a long benchmark resumes, for as long as the code is the same."""
    code = {
        f"{path.parent.name}/{path.name}": path.read_bytes() for path in Path(__file__).parent.rglob("*.py")
    }
    return Path(".work/benchmarks", name, digest(code | {"library": library_hash().encode()}))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head, *body = (f"| {' | '.join(map(str, line))} |" for line in (header, *rows))
    return "\n".join([head, "|---" * len(header) + "|", *body])


def detail(text: str) -> None:
    """Print figures that docs/benchmarks.md leaves out."""
    print(text, end="\n\n", file=sys.stderr, flush=True)


def run_parts(parts: Mapping[str, Callable[[Path], None]]) -> None:
    """Run the `parts` that the command line names, or else all, in one scratch folder."""
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](Path(folder))
            print(flush=True)
