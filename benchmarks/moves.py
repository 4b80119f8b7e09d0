"""What moving idle vehicles earns, and what it costs: `python -m benchmarks.moves [PART]...`

The parts are run, fleets, estimates and ticks. All read green-city, in the outside data: New York's green-cab
trips of November 2025, with a wait of 600 seconds and empty driving at 6 an hour.
"""

import statistics
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import pipeline
from benchmarks.dispatch import lead
from benchmarks.support import OUTSIDE, detail, run_parts, table, train_once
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
TRAINING_DAYS = 300  # of a network that is not tuned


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


def movers(train: Episodes, days: int) -> dict[str, Policy]:
    """The rules, and a network of the base config that has trained on so many `days`."""
    trainer = make_trainer(train, train.take([0]), np.ones(1), MOVING, None, TrainingConfig(), 0)
    rules = {name: fit_rule(name, MOVING, train) for name in ("planned", "flow")}
    return rules | {"network": train_once(trainer, days)}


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
    detail(table(["A default run", ""], figures.items()))
    print(f"The run takes {figures['CPU time of all processes']} of CPU time, and {figures['Peak memory']}.")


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
    for vehicles in (30, 150):
        rows = results(movers(days_of("past", vehicles), TRAINING_DAYS), days_of("test", vehicles))
        print(table([f"{vehicles} cars", *HEADINGS], rows), end="\n\n")


def on_estimates(policy: Policy, day: Episodes) -> tuple[float, float, float]:
    """A day's value, that of its late pick-ups, and their share, where no trip's duration is known ahead.

    As live, the policy takes the travel table's time, and hears of a job's end when it comes. It expects an
    overdue vehicle in a minute. Trips take their logged time, and a pick-up that turns out late still pays.
    """
    run = DispatchRun(policy, day)
    requests, logged, known = run.requests, run.requests["duration"].copy(), run.fleet.vehicles
    requests["duration"] = run.travel.drive[requests["origin"], requests["destination"]]
    known[:], run.vehicles, run.job = run.vehicles, known, run.make_jobs()
    job, log = run.job[0], run.log
    ends, earlier_ends = known["free"].copy(), known["free"].copy()  # the real ones
    span = np.zeros(len(known), np.int64)  # that each vehicle's last job is expected to take
    is_late = np.zeros(len(log), bool)
    events = [(now, -1) for now in range(job["start"], job["end"], round(MOVING.move_every * SECOND))]
    for now, index in sorted([*events, *zip(requests["time"], range(len(log)), strict=True)]):
        soon, job["fresh"] = now + 60 * SECOND, True
        known["earlier_end"] = np.where(earlier_ends <= now, earlier_ends, known["earlier_end"].clip(soon))
        expected = np.maximum(known["hired"], known["earlier_end"]) + span
        known["free"] = np.where(ends <= now, ends, expected.clip(soon))
        if index < 0:
            moves = run.tick(now)
            ends[moves["resource"]], span[moves["resource"]] = moves["arrives"], moves["arrives"] - now
            continue
        job["stop"] = index + 1
        run.advance(run.job)
        made = log[index]
        if (taker := made["choice"]) != SKIP:
            pick_up = max(now, ends[taker]) + made["pick_up"] - made["leaves"]
            earlier_ends[taker], ends[taker] = ends[taker], pick_up + logged[index]
            span[taker], is_late[index] = made["ends"] - made["leaves"], pick_up - now > run.travel.max_wait
    return job["value"], log["gain"][is_late].sum(), is_late.sum() / job["matches"]


def estimates(_folder: Path) -> None:
    """Whether a lead rests on the logged durations. Fitted on 16 past days, and played on the other 7."""
    past = days_of("past")
    held_back, rows = past.take(np.arange(16, 23)), []
    for name, policy in movers(past.take(np.arange(16)), TRAINING_DAYS).items():
        value, late, share = np.mean(
            [on_estimates(policy, held_back.take([day])) for day in range(7)], axis=0
        )
        amounts = (rollout(policy, held_back).value.mean(), value, value - late)
        rows.append([name, *(f"{amount:,.0f}" for amount in amounts), f"{share:.1%}"])
    print(table(["Value a day", "Logged durations", "Estimates", "Less late pick-ups", "Late"], rows))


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
        policies = movers(past.take([0]), 20)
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


PARTS = {"run": run, "fleets": fleets, "estimates": estimates, "ticks": ticks}


if __name__ == "__main__":
    run_parts(PARTS)
