"""What moving idle vehicles earns, and what it costs: `python -m benchmarks.moves [PART]...`

The parts are run, fleets, estimates and ticks. All read green-city, in the outside data: New York's green-cab
trips of November 2025, with a wait of 600 seconds and empty driving at 6 an hour.
"""

import heapq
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
from matchwright.serving.live import LivePolicy
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import make_trainer
from tests.serving.cases import calls

CITY = OUTSIDE / "logs/green-city"
MAX_WAIT = 600.0
MOVING = Problem("dispatch", max_wait=MAX_WAIT, moves=True)
END, TICK, REQUEST = range(3)  # the order of live events at one moment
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
    del policies["nearest"]
    print(estimates_table(policies, test, "Live, on the test days"), end="\n\n")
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
    """A live day's value, that of its late pick-ups, and their share, where no duration is known ahead.

    The caller gives no duration, asks for every tick's moves, and reports each job's end when it comes. Trips
    take their logged time. A driver who is sent somewhere goes once the earlier jobs are done.
    """
    start, trips = calls(replace(day, stated_forecast=np.full(1, np.nan)), 0)
    assert day.start is not None and day.end is not None and day.time is not None and day.origin is not None
    assert day.trip_duration is not None and day.travel_duration is not None and day.place is not None
    live = LivePolicy(policy, "").start(**start, end=day.end[0] / SECOND)
    ticks = np.arange(day.start[0] / SECOND, day.end[0] / SECOND, MOVING.move_every).tolist()
    events = [(now, TICK, 0) for now in ticks]
    events += [(now / SECOND, REQUEST, index) for index, now in enumerate(day.time.tolist())]
    heapq.heapify(events)
    place = dict(zip(day.roster(0), day.place.tolist(), strict=True))
    free, late = dict.fromkeys(place, 0.0), []  # as they really are
    while events:
        now, kind, index = heapq.heappop(events)
        if kind == END:
            live.end_job(index, now)
        elif kind == TICK:
            for move in live.moves(now):
                assert move.arrives is not None
                free[move.resource] = max(now, free[move.resource]) + move.arrives.timestamp() - now
                place[move.resource] = day.place_ids.index(move.destination)
        elif taker := live.decide(**trips[index] | {"id": index, "duration": None}).resource:
            pick_up = max(now, free[taker]) + day.travel_duration[place[taker], day.origin[index]]
            free[taker] = pick_up + day.trip_duration[index].item()
            place[taker] = day.place_ids.index(trips[index]["destination"])
            heapq.heappush(events, (float(free[taker]), END, index))
            if pick_up - now > MAX_WAIT + 0.001:
                late.append(trips[index]["value"])
    status = live.status()
    return status.value, sum(late), len(late) / status.matched


def estimates_table(policies: dict[str, Policy], days: Episodes, title: str) -> str:
    rows = []
    for name, policy in policies.items():
        played = [on_estimates(policy, days.take([day])) for day in range(len(days))]
        value, late, share = np.mean(played, axis=0)
        amounts = (rollout(policy, days).value.mean(), value, value - late)
        rows.append([name, *(f"{amount:,.0f}" for amount in amounts), f"{share:.1%}"])
    return table([title, "Logged durations", "Estimates", "Less late fares", "Late"], rows)


def estimates(_folder: Path) -> None:
    """Whether a lead rests on the logged durations. Fitted on 16 past days, and played on the other 7."""
    past = days_of("past")
    policies = movers(past.take(np.arange(16)), TRAINING_DAYS)
    print(estimates_table(policies, past.take(np.arange(16, 23)), "Live, on past days"))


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
