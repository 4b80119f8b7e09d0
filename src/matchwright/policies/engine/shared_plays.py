"""Plays of one episode share their work for as long as they make the same choices.

A play *follows* an earlier one until its own draw differs. It then takes a copy of the leader's account and
goes on from there. On short episodes that saves over half of the work, and changes no choice.
"""

import numpy as np

from matchwright.compiled import inlined
from matchwright.data.arrays import SKIP
from matchwright.environments.ledger import Ledger, account_of, copy_lane
from matchwright.environments.moves import accept
from matchwright.environments.stream import Stream


def share_plays(jobs: np.ndarray, plays: int) -> None:
    """Each run of `plays` jobs is of one episode, and follows its first.

    The ledger then lacks a follower's account and `Tape.gains` its gains. No guard may be on.
    """
    jobs["behind"] = np.arange(len(jobs)) % plays
    jobs["later_plays"] = plays - 1 - jobs["behind"]


@inlined
def part_ways(
    jobs: np.ndarray, leader: int, stream: Stream, ledger: Ledger, arrival: int, offers: np.ndarray
) -> None:
    """Before the leader's pick is accepted: let the followers that picked otherwise go their own way."""
    stop = leader + jobs[leader].later_plays + 1
    for index in range(leader + 1, stop):
        job = jobs[index]
        if index - job.behind != leader or job.pick == jobs[leader].pick:
            continue
        for later in range(index, stop):  # those with the same pick now follow this one
            if later - jobs[later].behind == leader and jobs[later].pick == job.pick:
                jobs[later].behind = later - index

        copy_lane(ledger, jobs[leader].lane, job.lane)
        account = account_of(ledger, job.lane)
        if job.pick != SKIP:
            accept(offers[job.pick], stream, account, arrival)
        account.totals.seed = job.seed
        account.totals.step += 1
        job.next = arrival + 1
