"""What a rollout keeps for the gradient.

The derivative of a log-softmax is known when the choice is drawn. So a rollout needs no autograd: it keeps
each row of features with the derivative, and one batched pass through the network finishes the chain rule.
"""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.policies.engine.chance import PER_STEP, PER_THINNING, uniform

BEST, SAMPLE, IMITATE = range(3)


class Tape(NamedTuple):
    mode: int
    sharpness: float  # logits are scores times this
    thinning: float  # a row of less surprise is kept only now and then, and weighted to stay unbiased
    skip_weight: float  # in imitation, of a label that skips
    length: np.ndarray  # [1] rows written
    rows: np.ndarray  # [N, features]
    slot: np.ndarray  # [N]
    job: np.ndarray  # [N]
    step: np.ndarray  # [N]
    log_chance_slope: np.ndarray  # [N] d log P(choice) / d output
    entropy_slope: np.ndarray  # [N] d entropy / d output
    gains: np.ndarray  # [jobs, arrivals] what each step earned; empty unless the credit needs it


def make_tape(rows: int, features: int) -> Tape:
    return Tape(
        mode=BEST,
        sharpness=1.0,
        thinning=0.0,
        skip_weight=1.0,
        length=np.zeros(1, np.int64),
        rows=np.empty((rows, features), np.float32),
        slot=np.empty(rows, np.int64),
        job=np.empty(rows, np.int64),
        step=np.empty(rows, np.int64),
        log_chance_slope=np.empty(rows, np.float32),
        entropy_slope=np.empty(rows, np.float32),
        gains=np.zeros((0, 0)),
    )


NO_TAPE = make_tape(0, 0)


@inlined
def softmax(tape: Tape, offers: np.ndarray, count: int) -> float:
    """Give offers 0 to `count`, the last being the skip, their chances, and return the entropy.

    Scores become the chances' logarithms.
    """
    top = offers[count].score
    for index in range(count):
        top = max(top, offers[index].score)
    mass = 0.0
    for index in range(count + 1):
        offer = offers[index]
        offer.score = (offer.score - top) * tape.sharpness
        offer.chance = 1.0 if offer.score == 0.0 else math.exp(offer.score)
        mass += offer.chance
    log_mass, per_mass, entropy = math.log(mass), 1.0 / mass, 0.0
    for index in range(count + 1):
        offer = offers[index]
        offer.score -= log_mass
        offer.chance *= per_mass
        entropy -= offer.chance * offer.score
    return entropy


@inlined
def draw(offers: np.ndarray, count: int, seed: int, step: int) -> int:
    """An index from 0 to `count`, by the offers' chances."""
    remaining, picked = uniform(seed, PER_STEP, step), 0
    for index in range(count):
        remaining -= offers[index].chance
        picked += remaining > 0.0
    return picked


@inlined
def count_choice(job: Record, offer: Record, entropy: float) -> None:
    job.log_chance += offer.score
    job.entropy += entropy
    job.decisions += 1


@inlined
def thinning_bar(tape: Tape, seed: int, step: int) -> float:
    """A row is kept if its *surprise*, the gap between its chance and what happened, is above this.

    One bar serves all the rows of a choice, so that their opposite slopes are kept or dropped together.
    """
    return uniform(seed, PER_THINNING, step) * tape.thinning


@inlined
def record(
    tape: Tape,
    row: np.ndarray,
    slot: int,
    job: int,
    step: int,
    offer: Record,
    picked: bool,
    entropy: float,
    weight: float,
) -> None:
    at = tape.length[0]
    tape.length[0] = at + 1
    for column in range(len(row)):
        tape.rows[at, column] = row[column]
    slope = offer.slope * tape.sharpness * weight
    tape.slot[at], tape.job[at], tape.step[at] = slot, job, step
    tape.log_chance_slope[at] = slope * (picked - offer.chance)
    tape.entropy_slope[at] = -slope * offer.chance * (offer.score + entropy)
