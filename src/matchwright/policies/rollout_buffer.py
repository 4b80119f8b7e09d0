"""Drawing a choice, and what a rollout keeps for the gradient. Both kernels inline these.

A random number is a hash of its place, so that no draw depends on the batch or on an earlier draw.

The derivative of a log-softmax is known when the choice is drawn. So a rollout needs no autograd: it keeps
each row of features with the derivative, and one batched pass through the network finishes the chain rule.
"""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined

# What a draw is for. A position or a step is the second coordinate.
PER_EPISODE, PER_RESOURCE, PER_STEP, PER_TIE, PER_SWITCH, PER_THINNING = range(6)


def episode_seed(seed: int, episode_id: str) -> int:
    """The seed of one episode's draws."""
    digest = hashlib.blake2b(f"{seed}:{episode_id}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@inlined
def uniform(seed: int, purpose: int, index: int) -> float:
    """A number strictly between 0 and 1, by the SplitMix64 mixing function (Steele, Lea and Flood, 2014)."""
    bits = np.uint64(seed) + np.uint64(index * 8 + purpose + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


BEST, SAMPLE, IMITATE = range(3)


class RolloutBuffer(NamedTuple):
    """How choices are made, and room for N rows of features."""

    mode: int  # BEST, SAMPLE or IMITATE
    sharpness: float  # logits are scores times this
    thinning: float  # a row of less surprise is kept only now and then, and weighted to stay unbiased
    skip_weight: float  # in imitation, of a label that skips
    length: np.ndarray  # [1] rows written
    rows: np.ndarray  # [N, features]
    slot: np.ndarray  # [N]
    job: np.ndarray  # [N]
    step: np.ndarray  # [N]
    log_prob_slope: np.ndarray  # [N] d log P(choice) / d output
    entropy_slope: np.ndarray  # [N] d entropy / d output
    gains: np.ndarray  # [jobs, arrivals] what each step earned; empty unless the credit needs it


def make_rollout_buffer(rows: int, features: int) -> RolloutBuffer:
    """An empty buffer, whose mode takes the best offer."""
    return RolloutBuffer(
        mode=BEST,
        sharpness=1.0,
        thinning=0.0,
        skip_weight=1.0,
        length=np.zeros(1, np.int64),
        rows=np.empty((rows, features), np.float32),
        slot=np.empty(rows, np.int64),
        job=np.empty(rows, np.int64),
        step=np.empty(rows, np.int64),
        log_prob_slope=np.empty(rows, np.float32),
        entropy_slope=np.empty(rows, np.float32),
        gains=np.zeros((0, 0)),
    )


NO_BUFFER = make_rollout_buffer(0, 0)


NEVER_DRAWN = -1e30
"""The score of a skip that is not allowed. An infinite one would spoil the entropy."""


@inlined
def softmax(buffer: RolloutBuffer, offers: np.ndarray, count: int) -> float:
    """Give offers 0 to `count`, the last being the skip, their chances, and return the entropy.

    Scores become the chances' logarithms.
    """
    top = offers[count].score
    for index in range(count):
        top = max(top, offers[index].score)
    mass = 0.0
    for index in range(count + 1):
        offer = offers[index]
        offer.score = (offer.score - top) * buffer.sharpness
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
    job.log_prob += offer.score
    job.entropy += entropy
    job.decisions += 1


@inlined
def thinning_bar(buffer: RolloutBuffer, seed: int, step: int) -> float:
    """A row is kept if its *surprise*, the gap between its chance and what happened, is above this.

    One bar serves all the rows of a choice, so that their opposite slopes are kept or dropped together.
    """
    return uniform(seed, PER_THINNING, step) * buffer.thinning


@inlined
def record(
    buffer: RolloutBuffer,
    row: np.ndarray,
    slot: int,
    job: int,
    step: int,
    offer: Record,
    picked: bool,
    entropy: float,
    weight: float,
) -> None:
    at = buffer.length[0]
    buffer.length[0] = at + 1
    for column in range(len(row)):
        buffer.rows[at, column] = row[column]
    slope = offer.slope * buffer.sharpness * weight
    buffer.slot[at], buffer.job[at], buffer.step[at] = slot, job, step
    buffer.log_prob_slope[at] = slope * (picked - offer.chance)
    buffer.entropy_slope[at] = -slope * offer.chance * (offer.score + entropy)
