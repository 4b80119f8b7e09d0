"""What one more vehicle would add to a fleet that moves, measured with *phantoms*.

A phantom is a vehicle that the fleet does not have. It changes nothing, so one day's play can follow many, in
places where no real vehicle goes. It decides by the same value function, and is paid the difference between
the world with it and the world without. If it takes a job or a move that a real vehicle got, the job is done
either way. It then earns only what it does better, and carries on as that vehicle, which it has set free.
This is perturbation analysis (Ho and Cao, 1991), and the targets are those of TD(lambda) (Sutton, 1988).
"""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined, kernel
from matchwright.data.arrays import EARLIEST, NONE, SKIP, Floats
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.state import NEVER, Fleet, TravelMatrix, slowed
from matchwright.environments.interface import MOVE
from matchwright.policies.dispatch.loop import Scorer, advance, begin_tick
from matchwright.policies.dispatch.moving import (
    Survey,
    best_move,
    make_nobody,
    make_survey,
    move_by_worth,
    worth_of,
)
from matchwright.policies.dispatch.run import BootstrapDays
from matchwright.policies.dispatch.value_function import called
from matchwright.policies.rollout_buffer import PER_RESOURCE, uniform

_LARGE_FLEET = 100

_LIFETIME = 0.25  # horizons until a phantom is placed anew
_LATER = 0.5  # typical jobs by which a phantom may come later than the vehicle whose move it spares

PHANTOM = np.dtype(
    [
        ("place", "i8"),
        ("free", "i8"),
        ("earlier_end", "i8"),
        ("shift_end", "i8"),
        ("step", "i8"),  # its latest, or NONE if it is still to be placed
        # Scratch, of its best choice at a tick
        ("reward", "f8"),
        ("worth", "f8"),  # with that reward
        ("lost", "f8"),  # the score of the move that it was spared
    ],
    align=True,
)

STEP = np.dtype(
    [
        ("time", "i8"),
        ("place", "i8"),
        ("earlier", "i8"),  # the same phantom's step before this, or NONE
        ("reward", "f8"),  # of the decision that led here, in typical gains
        ("weight", "f8"),  # as in a STATE
        ("worth", "f8"),
        ("target", "f8"),  # NaN until a later step gives it
    ],
    align=True,
)
"""A phantom as it stood after a decision."""


class Phantoms(NamedTuple):
    """Those of the episode in hand, and room for N steps."""

    phantoms: np.ndarray  # PHANTOM
    spare: np.ndarray  # [V] PHANTOM, scratch for the real vehicles that they would set free
    body: np.ndarray  # [1] VEHICLE that stands for the one in hand
    must_accept: bool
    lifetime: float  # the mean time until one is placed anew
    length: np.ndarray  # [1] steps so far
    steps: np.ndarray  # [N] STEP
    rows: np.ndarray  # [N, features]


def phantom_steps(
    run: BootstrapDays, jobs: np.ndarray, count: int, trace: float
) -> tuple[np.ndarray, np.ndarray]:
    """Play newly drawn `jobs` once each. Returns the STEPs that have a target, and their features.

    It keeps `count` phantoms at a time, or more in a large fleet. A target follows what happened for `trace`
    horizons, and then trusts a worth.
    """
    scorer, vehicles = run.scorer, len(run.fleet.vehicles)
    horizon = scorer.table.job_time / scorer.table.fading
    ticks = [np.arange(job["start"], job["end"], scorer.forecast.every) for job in jobs]
    count = round(count * math.sqrt(max(vehicles / _LARGE_FLEET, 1.0)))
    room = count * (2 * sum(map(len, ticks)) + len(run.log))  # pages that are never written take no memory
    world = Phantoms(
        phantoms=np.zeros(count, PHANTOM),
        spare=np.zeros(vehicles + 1, PHANTOM),
        body=make_nobody(),
        must_accept=run.problem.must_accept,
        lifetime=_LIFETIME * horizon,
        length=np.zeros(1, np.int64),
        steps=np.empty(room, STEP),
        rows=np.empty((room, scorer.rows.shape[1]), np.float32),
    )
    survey, moves = make_survey(len(scorer.slot), vehicles), np.zeros(vehicles, MOVE)
    for index, times in enumerate(ticks):
        job = jobs[index : index + 1]
        _follow(
            job, run.arguments(job)[1:], run.requests, run.vehicles, run.log, run.travel, run.fleet, scorer,
            survey, moves, world, run.slowness_at(times),
        )  # fmt: skip
    steps = world.steps[: world.length[0]]
    fill_targets(steps, 1 / horizon, 1 / (trace * horizon))
    [kept] = np.nonzero(~np.isnan(steps["target"]))
    return steps[kept], world.rows.take(kept, axis=0)


@inlined
def _worth(world: Phantoms, scorer: Scorer, fleet: Fleet, job: Record, one: Record) -> float:
    """The scorer's first row then describes the phantom."""
    body = world.body[0]
    # Of a vehicle that is elsewhere, `describe` takes the last job for the one before.
    body.free, body.shift_end = one.earlier_end, one.shift_end
    return worth_of(scorer, fleet, job, body, NONE, one.place, max(one.free, job.time))


@inlined
def _put(one: Record, place: int, free: int, earlier_end: int, shift_end: int) -> None:
    one.place, one.free, one.earlier_end, one.shift_end = place, free, earlier_end, shift_end


@inlined
def _become(one: Record, other: Record) -> None:
    _put(one, other.place, other.free, other.earlier_end, other.shift_end)


@called
def _keep_step(
    world: Phantoms, scorer: Scorer, fleet: Fleet, job: Record, one: Record, reward: float
) -> None:
    at = world.length[0]
    step = world.steps[at]
    step.worth = _worth(world, scorer, fleet, job, one)
    step.time, step.place, step.earlier, step.reward = job.time, one.place, one.step, reward
    step.weight, step.target = scorer.states[0].weight, math.nan
    for column in range(world.rows.shape[1]):
        world.rows[at, column] = scorer.rows[0, column]
    one.step, world.length[0] = at, at + 1


@inlined
def _real_worth(scorer: Scorer, fleet: Fleet, job: Record, position: int, free: int) -> float:
    """Of a real vehicle, if its last job ended at this time."""
    vehicle = fleet.vehicles[position]
    return worth_of(scorer, fleet, job, vehicle, position, vehicle.place, max(free, job.time))


@called
def _meet_request(
    world: Phantoms, scorer: Scorer, travel: TravelMatrix, fleet: Fleet, job: Record,
    request: Record, decision: Record,
) -> None:  # fmt: skip
    """After the real decision, let each phantom that is in time take the request, if that pays."""
    after, taker, lost, worth_after = world.spare[0], decision.choice, 0.0, math.nan
    for index in range(len(world.phantoms)):
        one = world.phantoms[index]
        pick_up = max(job.time, one.free) + slowed(travel.drive[one.place, request.origin], request.slowness)
        is_legal = pick_up - job.time <= travel.max_wait and one.earlier_end <= job.time < one.shift_end
        if one.step == NONE or not is_legal:
            continue
        gain = (request.value - travel.cost[one.place, request.origin]) / job.unit
        if taker == SKIP:
            _put(after, request.destination, pick_up + request.duration, one.free, one.shift_end)
            worth_after = _worth(world, scorer, fleet, job, after)
        else:
            if math.isnan(worth_after):
                _put(after, decision.place, decision.leaves, EARLIEST, fleet.vehicles[taker].shift_end)
                worth_after = _worth(world, scorer, fleet, job, after)
                lost = decision.gain / job.unit + _real_worth(scorer, fleet, job, taker, decision.ends)
            gain += _real_worth(scorer, fleet, job, taker, pick_up + request.duration) - lost
        is_forced = world.must_accept and taker == SKIP
        if is_forced or gain + worth_after > _worth(world, scorer, fleet, job, one):
            _become(one, after)
            _keep_step(world, scorer, fleet, job, one, gain)


@called
def _choose(
    world: Phantoms, survey: Survey, scorer: Scorer, travel: TravelMatrix, fleet: Fleet, job: Record,
    one: Record,
) -> None:  # fmt: skip
    """Let a phantom move if it is idle and that pays, and note its `reward` and its `worth` with that."""
    one.reward, one.worth = 0.0, _worth(world, scorer, fleet, job, one)
    if one.free <= job.time:
        body = world.body[0]
        hub, one.worth = best_move(survey, scorer, travel, fleet, job, body, NONE, one.place, one.worth)
        if hub != NONE:
            place = survey.hubs[hub].place
            one.reward = -travel.cost[one.place, place] / job.unit
            one.place, one.free = place, job.time + slowed(travel.drive[one.place, place], job.slowness)


@called
def _meet_tick(
    world: Phantoms, survey: Survey, scorer: Scorer, travel: TravelMatrix, fleet: Fleet, job: Record,
    moves: np.ndarray,
) -> None:  # fmt: skip
    """After the real moves, let each phantom stay, move, or spare a real vehicle its move."""
    for index in range(len(moves)):
        world.spare[index].worth = math.nan
    for number in range(len(world.phantoms)):
        one = world.phantoms[number]
        if one.step == NONE:
            continue
        place, free = one.place, max(one.free, job.time)
        one.reward, one.worth = 0.0, math.nan
        if free == job.time:
            _choose(world, survey, scorer, travel, fleet, job, one)
        for index in range(len(moves)):
            move, freed, arrives, cost = moves[index], world.spare[index], free, 0.0
            if move.destination != place:
                if free > job.time or move.origin == place:
                    continue
                arrives += slowed(travel.drive[place, move.destination], job.slowness)
                cost = travel.cost[place, move.destination]
            if arrives > move.arrives + _LATER * scorer.table.job_time:
                continue
            if math.isnan(one.worth):
                one.worth = _worth(world, scorer, fleet, job, one)
            if math.isnan(freed.worth):
                _put(freed, move.origin, job.time, EARLIEST, fleet.vehicles[move.resource].shift_end)
                _choose(world, survey, scorer, travel, fleet, job, freed)
                freed.lost = _real_worth(scorer, fleet, job, move.resource, move.arrives)
                freed.lost -= move.cost / job.unit
            saved = _real_worth(scorer, fleet, job, move.resource, arrives) - cost / job.unit - freed.lost
            if saved + freed.worth > one.worth:
                _become(one, freed)
                one.reward, one.worth = saved + freed.reward, saved + freed.worth
        _keep_step(world, scorer, fleet, job, one, one.reward)


@called
def _place_anew(
    world: Phantoms, survey: Survey, scorer: Scorer, fleet: Fleet, job: Record, one: Record,
    requests: np.ndarray, draws: int,
) -> None:  # fmt: skip
    """An exploring start: as after some request of today, or on the way to a hub, or where a vehicle is."""
    kind, which = uniform(job.seed, PER_RESOURCE, draws + 1), uniform(job.seed, PER_RESOURCE, draws + 2)
    delay, one.step = uniform(job.seed, PER_RESOURCE, draws + 3), NONE
    if not job.size:
        return
    vehicle = fleet.vehicles[int(uniform(job.seed, PER_RESOURCE, draws + 4) * job.size)]
    if not vehicle.is_queued:
        return
    place, free, earlier = vehicle.place, vehicle.free, vehicle.earlier_end
    if kind < 0.5 and len(requests):
        request, wait = requests[int(which * len(requests))], int(delay * scorer.table.max_wait)
        place, free = request.destination, job.time + min(wait, DAY) + request.duration
        earlier = job.time + wait if kind < 0.15 else EARLIEST
    elif kind < 0.85:
        place, earlier = survey.hubs[int(which * which * len(survey.hubs))].place, EARLIEST
        free = job.time + int(max(2.5 * delay - 0.3, 0.0) * scorer.table.job_time)
    _put(one, place, free, earlier, vehicle.shift_end)
    _keep_step(world, scorer, fleet, job, one, 0.0)


@kernel(allocates=True)
def _follow(
    jobs: np.ndarray, arguments: tuple, requests: np.ndarray, vehicles: np.ndarray, log: np.ndarray,
    travel: TravelMatrix, fleet: Fleet, scorer: Scorer, survey: Survey, moves: np.ndarray, world: Phantoms,
    slowness: Floats,
) -> None:  # fmt: skip
    """Play one fresh job, with a tick for each `slowness`. `arguments` are the others of `advance`."""
    job, every, phantoms = jobs[0], scorer.forecast.every, world.phantoms
    today, stop = requests[job.next : job.stop], job.stop
    for index in range(len(phantoms)):
        phantoms[index].step = NONE
    for tick in range(len(slowness)):
        begin_tick(jobs, vehicles, fleet, scorer, job.start + tick * every)
        job.slowness = slowness[tick]
        made = moves[: move_by_worth(jobs, travel, fleet, scorer, survey, moves)]
        _meet_tick(world, survey, scorer, travel, fleet, job, made)
        for index in range(len(phantoms)):
            one, draws = phantoms[index], 5 * (tick * len(phantoms) + index)
            is_spent = uniform(job.seed, PER_RESOURCE, draws) * world.lifetime < every
            if one.step == NONE or is_spent or job.time >= one.shift_end:
                _place_anew(world, survey, scorer, fleet, job, one, today, draws)
        while job.next < stop and requests[job.next].time < job.start + (tick + 1) * every:
            job.stop = job.next + 1
            advance(jobs, *arguments)
            if requests[job.next - 1].cancelled >= NEVER:  # or in hindsight a vehicle stays as it was
                _meet_request(world, scorer, travel, fleet, job, requests[job.next - 1], log[job.entry - 1])
    for index in range(len(phantoms)):
        if phantoms[index].step != NONE:
            world.steps[phantoms[index].step].target = 0.0


@kernel
def fill_targets(steps: np.ndarray, fading: float, trace: float) -> None:
    """Give each of the `steps` that has a later one its lambda-return.

    A gain counts for exp(-`fading` x the microseconds until it). `trace` does the same for what really
    happened, against the worths along the way.
    """
    for index in range(len(steps) - 1, -1, -1):
        step = steps[index]
        if step.earlier != NONE:
            gap, later = step.time - steps[step.earlier].time, step.worth
            if not math.isnan(step.target):
                later += math.exp(-trace * gap) * (step.target - step.worth)
            steps[step.earlier].target = math.exp(-fading * gap) * (step.reward + later)
