"""What dispatch policies earn, and what they cost: `python -m benchmarks.dispatch [PART]...`

The parts are gains, growth and offers. Only gains and offers read the outside data.

manhattan-11 holds taxi requests of 2015 in 11 zones, an hour a day: 225 past days and 20 test days. The
cities are played on 30 and 7 fresh days. The longest wait is 300 seconds. An offer is a vehicle that the
network scores for a request. It takes two passes, before and after the job, where an edge takes one.
"""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import pipeline
from benchmarks.support import OUTSIDE, Task, detail, gmission, run_parts, table, train_once
from matchwright.data.arrays import Episodes, Floats
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.evaluation.selection import read_record
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import read_policies, read_policy
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.settings import Source
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import PolicyTrainer, make_trainer
from tests.support.scratch import flags

DISPATCH = Problem("dispatch", max_wait=300.0)
MANHATTAN = OUTSIDE / "logs/manhattan-11"
ROUNDS = 3


def city(places: int, vehicles: int, requests: int) -> GeneratorSettings:
    return GeneratorSettings(name="city", resources=vehicles, arrivals=requests, options={"places": places})


def city_flags(settings: GeneratorSettings) -> list[str]:
    """For `init`."""
    generator = {
        f"data.generator.{key}": json.dumps(value)
        for key, value in settings.model_dump(exclude_unset=True).items()
    }
    return flags(generator | {"problem.kind": "dispatch", "problem.max_wait": 300})


def lead(values: Floats, over: Floats) -> str:
    """In percent, with the 95% t interval of the paired differences."""
    from scipy.stats import ttest_rel

    low, high = np.array(ttest_rel(values, over).confidence_interval()) / over.mean()
    return f"{values.mean() / over.mean() - 1:+.1%} ({low:+.1%} to {high:+.1%})"


def gains_of(project: Path, test: Episodes) -> dict[str, str]:
    rules = read_policies(project / "models/rivals")
    values = {name: rollout(rule, test).value for name, rule in rules.items()}
    network = rollout(read_policy(project / "models/tuned"), test).value
    best, greedy = max(values, key=lambda name: values[name].mean()), values.pop("greedy")
    return {
        "Test days": str(len(test)),
        "Greedy's value": f"{greedy.mean():,.2f}",
        **{f"{name}, over greedy": lead(earned, greedy) for name, earned in values.items()},
        "The network, over greedy": lead(network, greedy),
        "The network, over the best rule": f"{lead(network, values.get(best, greedy))}: {best}",
        "Exported": str(read_record(project / "models/policy")["selected"]),
    }


def gains(folder: Path) -> None:
    middling, large = city(40, 100, 6000), city(100, 2000, 100_000)
    cases = {
        "manhattan-11": (
            ["--data", str(MANHATTAN / "past"), "--problem", "dispatch", "--max-wait", "300"],
            read_episodes(Source(path=str(MANHATTAN / "test")), DISPATCH),
        ),
        **{
            f"{one.resources:,} vehicles, {one.arrivals:,} requests a day": (
                city_flags(one),
                generate(one, DISPATCH, days, 0, "benchmark"),
            )
            for one, days in ((middling, 30), (large, 7))
        },
    }
    rows = []
    for number, (name, (arguments, test)) in enumerate(cases.items()):
        run = pipeline.measure(folder / str(number), {}, *arguments)
        figures = gains_of(folder / str(number), test)
        detail(table(["A default run", name], (run.cells() | figures).items()))
        over_greedy = figures["The network, over greedy"].split()[0]
        rows.append([name, over_greedy, figures["The network, over the best rule"], f"{run.wall:.0f}"])
    print(table(["Network's gain", "Over greedy", "Over the best rule", "Seconds"], rows))


def cpu_seconds(work: Callable[[], object]) -> float:
    """The median of some rounds, after one that compiles."""
    spent = []
    for _ in range(1 + ROUNDS):
        began = time.process_time()
        work()
        spent.append(time.process_time() - began)
    return statistics.median(spent[1:])


def trainer_for(train: Episodes) -> PolicyTrainer:
    """It validates on one day, so that its time is that of training."""
    return make_trainer(train, train.take([0]), np.ones(1), DISPATCH, None, TrainingConfig(), 0)


def growth(_folder: Path) -> None:
    """The same city, with ten times the vehicles and requests."""
    columns = []
    for vehicles, requests in ((200, 10_000), (2000, 100_000)):
        days = generate(city(100, vehicles, requests), DISPATCH, 2, 0, "train")
        trainer = trainer_for(days)
        policies = {name: fit_rule(name, DISPATCH, days) for name in ("greedy", "lookahead")}
        policies["the network"] = train_once(trainer, 1)
        work: dict[str, Callable[[], object]] = {
            f"Playing a day with {name}": partial(rollout, policy, days.take([1]))
            for name, policy in policies.items()
        }
        work["Training on 8 days"] = partial(train_once, trainer, 8)
        columns.append({name: cpu_seconds(one) for name, one in work.items()})
    small, large = columns
    rows = [
        [key, f"{small[key]:.3f}", f"{large[key]:.3f}", f"{large[key] / small[key]:.1f}"] for key in small
    ]
    detail(table(["CPU-seconds", "200 vehicles, 10,000 requests", "2,000 and 100,000", "Factor"], rows))


def offers_a_day(policy: Policy, days: Episodes) -> float:
    run = DispatchRun(policy, days)
    jobs = run.make_jobs()
    run.advance(jobs)
    return float(jobs["offers"].mean())


def offers(_folder: Path) -> None:
    """Whole trials of the default network, which has two layers of 32 in every problem."""
    task = Task.drawn(Problem(), gmission(10, 60), 20_000, 100)
    trainer = task.trainer({})
    steps = trainer.steps_for(1)
    edge = cpu_seconds(partial(train_once, trainer, steps)) / (
        steps * len(task.train.value) / len(task.train)
    )
    rows = [["An edge of gMission 10x60", f"{edge * 1e9:.0f}", "1"]]
    for name, days in (
        ("manhattan-11", read_episodes(Source(path=str(MANHATTAN / "past")), DISPATCH)),
        ("the city of 40 places", generate(city(40, 100, 6000), DISPATCH, 20, 0, "train")),
    ):
        trainer = trainer_for(days)
        steps = trainer.steps_for(1)
        count = steps * offers_a_day(train_once(trainer, steps), days)
        offer = cpu_seconds(partial(train_once, trainer, steps)) / count
        rows.append([f"An offer in {name}", f"{offer * 1e9:.0f}", f"{offer / edge:.1f}"])
    detail(table(["Training", "CPU-nanoseconds", "Edges"], rows))


PARTS = {"gains": gains, "growth": growth, "offers": offers}


if __name__ == "__main__":
    run_parts(PARTS)
