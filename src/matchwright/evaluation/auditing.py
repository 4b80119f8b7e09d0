"""An independent check of the engine, on a bounded sample of every policy's decisions."""

import numpy as np

from matchwright.data.arrays import offsets, owners
from matchwright.environments.audit import AuditError, audit
from matchwright.evaluation.plays import Plays
from matchwright.evaluation.sampling import sample_indices

_ARRIVALS_PER_EPISODE = 100
"""The budget that each audited episode adds. A longer episode is audited as far as the budget goes."""


def audit_sample(plays: Plays, most_episodes: int) -> int:
    """Raise AuditError unless the sample's choices are legal and earn what was reported. Returns its size."""
    if not most_episodes:
        return 0
    episodes = plays.episodes
    budget = most_episodes * _ARRIVALS_PER_EPISODE
    typical = max(1, int(episodes.arrival_counts.mean()))
    which = sample_indices(episodes, int(np.clip(budget // typical, 1, most_episodes)))
    counts = np.diff(np.minimum(offsets(episodes.arrival_counts[which]), budget))
    starts = offsets(counts)
    arrivals = np.arange(starts[-1]) + np.repeat(episodes.arrival_start[which] - starts[:-1], counts)
    sample = episodes.rearrange(which, arrivals, starts, [episodes.episode_ids[index] for index in which])
    is_whole = counts == episodes.arrival_counts[which]

    for name, outcome in plays.outcomes.items():
        audited = audit(sample, plays.problem, outcome.choice[arrivals])
        so_far = np.bincount(owners(starts), outcome.gain[arrivals], len(which))
        reported = np.where(is_whole, outcome.value[which], so_far)
        for index in np.flatnonzero(~np.isclose(audited, reported, rtol=1e-9, atol=0)):
            raise AuditError(
                f"{name} earned {reported[index]} in episode {sample.episode_ids[index]!r}, "
                f"but the audit finds {audited[index]}."
            )
    return len(arrivals)
