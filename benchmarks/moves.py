"""What moving idle vehicles earns, and what it costs: `python -m benchmarks.moves [PART]...`

The parts are run, fleets and ticks. All read the outside data.
"""

import statistics
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import pipeline
from benchmarks.dispatch import lead
from benchmarks.support import OUTSIDE, run_parts, table, train_once
from matchwright.data.arrays import SECOND, SKIP, Episodes
from matchwright.evaluation.selection import read_record
from matchwright.pipeline.matching.stages import BASE_NETWORK
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.settings import Source
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import make_trainer

CITY = OUTSIDE / "logs/green-city"
MOVING = Problem("dispatch", max_wait=600.0, moves=True)
TRAINING_DAYS = {30: (100,), 150: (100, 400)}  # by the size of the fleet


def days_of(part: str, vehicles: int = 50, copies: int = 1) -> Episodes:
    """Another number of vehicles stands at even steps along the 50. Each request comes `copies` times."""
    days = read_episodes(Source(path=str(CITY / part)), MOVING)
    assert days.place is not None
    count, arrivals = len(days), np.arange(days.arrival_start[-1]).repeat(copies)
    days = days.rearrange(np.arange(count), arrivals, days.arrival_start * copies, days.episode_ids)
    assert days.place is not None
    return replace(
        days,
        resource_ids=tuple(f"car{number}" for number in range(vehicles)),
        resource_start=np.arange(count + 1) * vehicles,
        resource=np.tile(np.arange(vehicles, dtype=np.int32), count),
        capacity=np.ones(count * vehicles),
        place=np.tile(days.place[np.arange(vehicles) * 50 // vehicles], count),
    )


def trained(train: Episodes, days: int) -> Policy:
    """The base config, with no tuning."""
    return train_once(
        make_trainer(train, train.take([0]), np.ones(1), MOVING, None, TrainingConfig(), 0), days
    )


def results(policies: dict[str, Policy], test: Episodes) -> list[list[str]]:
    outcomes = {name: rollout(policy, test) for name, policy in policies.items()}
    return [
        [
            name,
            f"{one.value.mean():,.0f}",
            f"{np.mean(one.choice != SKIP):.0%}",
            f"{one.moves['cost'].sum() / len(test):,.0f}",
            *(
                "" if name in (rule, "nearest") else lead(one.value, outcomes[rule].value)
                for rule in ("planned", "flow")
            ),
        ]
        for name, one in outcomes.items()
    ]


HEADINGS = ["Value a day", "Served", "Cost of moves", "Over planned", "Over flow"]


def run(folder: Path) -> None:
    """A default run on the past days. Its rules are fitted again on all of them, as its export is."""
    project, past, test = folder / "city", days_of("past"), days_of("test")
    flags = ["--data", str(CITY / "past"), "--problem", "dispatch", "--max-wait", "600", "--moves"]
    figures = pipeline.measure(project, {}, *flags).cells()
    report(project, past, test)
    print(table(["A default run", ""], figures.items()))


def report(project: Path, past: Episodes, test: Episodes) -> None:
    policies = {name: fit_rule(name, MOVING, past) for name in ("nearest", "planned", "flow")}
    policies[f"exported: {read_record(project / 'models/policy')['selected']}"] = read_policy(
        project / "models/policy"
    )
    print(table(["50 cars", *HEADINGS], results(policies, test)), end="\n\n")
    tuned, base = (
        rollout(read_policy(project / path), test).value
        for path in ("models/tuned", f"models/tuned/{BASE_NETWORK}")
    )
    print(f"The tuned network, over the base config's: {lead(tuned, base)}\n")


def fleets(_folder: Path) -> None:
    for vehicles, lengths in TRAINING_DAYS.items():
        past = days_of("past", vehicles)
        policies = {name: fit_rule(name, MOVING, past) for name in ("planned", "flow")}
        policies |= {f"network, {days} days": trained(past, days) for days in lengths}
        print(
            table([f"{vehicles} cars", *HEADINGS], results(policies, days_of("test", vehicles))), end="\n\n"
        )


def tick_times(policy: Policy, day: Episodes) -> list[float]:
    """The CPU-milliseconds of each tick of a day."""
    played, spent = DispatchRun(policy, day), []
    played.job = played.make_jobs()
    assert day.start is not None and day.end is not None and day.time is not None
    step = round(MOVING.move_every * SECOND)
    for now in range(day.start[0], day.end[0], step):
        began = time.process_time()
        played.tick(now)
        spent.append(1000 * (time.process_time() - began))
        played.job["stop"] = np.searchsorted(day.time, now + step)
        played.advance(played.job)
    return spent


def ticks(_folder: Path) -> None:
    """The same city, with as many times the requests as it has times 50 vehicles."""
    columns = []
    for vehicles in (200, 2000):
        past = days_of("past", vehicles, vehicles // 50).take([20, 21])
        policies = {name: fit_rule(name, MOVING, past.take([0])) for name in ("planned",)}
        policies["the network"] = trained(past.take([0]), 6)
        columns.append({name: tick_times(policy, past.take([1]))[1:] for name, policy in policies.items()})
    small, large = ({name: (statistics.mean(ms), max(ms)) for name, ms in one.items()} for one in columns)
    rows = [
        [
            name,
            *(f"{mean:.2f} ({most:.1f})" for mean, most in (small[name], large[name])),
            f"{large[name][0] / small[name][0]:.1f}",
        ]
        for name in small
    ]
    print(table(["A mean (and the longest) tick, in CPU-ms", "200 vehicles", "2,000", "Factor"], rows))


PARTS = {"run": run, "fleets": fleets, "ticks": ticks}


if __name__ == "__main__":
    run_parts(PARTS)
