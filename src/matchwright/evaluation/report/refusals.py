"""Who is turned down: by the policy's choice, or since no resource could take them."""

from dataclasses import dataclass, replace

import numpy as np

from matchwright.data.arrays import NONE, SKIP, Episodes, Indices
from matchwright.environments.interface import PROBE, Outcome
from matchwright.environments.registry import make_environment
from matchwright.evaluation.rollouts import Rollouts, sample_indices
from matchwright.evaluation.statistics import PairedTest, paired_test
from matchwright.problems import Problem

SERVED, REFUSED, UNREACHABLE = range(3)

_MOST_EPISODES, _MOST_SIZE, _MOST_ROWS = 10_000, 5_000_000, 12


@dataclass(frozen=True)
class Fates:
    """What became of some arrivals."""

    served: int
    refused: int  # the policy skipped them, though a resource could have taken them
    unreachable: int

    @property
    def refused_share(self) -> float:
        """Of those that could have been served."""
        return self.refused / max(1, self.served + self.refused)


@dataclass(frozen=True)
class Refusals:
    """Of one policy, in a sample of the episodes."""

    episodes: int
    total: Fates
    groups: dict[str, dict[str, Fates]]  # by origin, destination or type: the names with most arrivals lost
    must_accept: PairedTest | None  # what the policy gains an episode if it may refuse nothing


def measure_refusals(rollouts: Rollouts, name: str) -> Refusals:
    """Part the arrivals that the policy `name` lost, and price a duty to accept."""
    which = sample_indices(rollouts.episodes, _MOST_EPISODES, _MOST_SIZE)
    sample, problem = rollouts.played_by(name).take(which), rollouts.problem
    fate = _fates(sample, problem, rollouts.outcomes[name].take(rollouts.episodes, which))
    total = Fates(*np.bincount(fate, minlength=3).tolist())
    columns = {
        "origin": (sample.origin, sample.place_ids),
        "destination": (sample.destination, sample.place_ids),
        "type": (sample.arrival_type, sample.type_ids),
    }
    groups = {key: _by_group(fate, codes, ids) for key, (codes, ids) in columns.items() if codes is not None}
    price = None
    if total.refused and name in rollouts.players:
        duty = replace(problem, must_accept=True)
        player = rollouts.players[name].changed(lambda policy: policy.unguarded().for_problem(duty))
        values = player.rollout(rollouts.played_by(name), rollouts.seed).value, rollouts.outcomes[name].value
        price = paired_test(*map(rollouts.by_day, values))
    return Refusals(len(sample), total, {key: rows for key, rows in groups.items() if rows}, price)


def _fates(episodes: Episodes, problem: Problem, outcome: Outcome) -> np.ndarray:
    """[A] SERVED, REFUSED or UNREACHABLE."""
    probes = np.where(outcome.choice == SKIP, PROBE, outcome.choice)
    _, decisions = make_environment(problem, episodes).replay(probes, outcome.moves)
    return np.where(outcome.choice != SKIP, SERVED, np.where(decisions["refused"], REFUSED, UNREACHABLE))


def _by_group(fate: np.ndarray, codes: Indices, ids: tuple[str, ...]) -> dict[str, Fates]:
    is_known = codes != NONE
    counts = np.bincount(3 * codes[is_known] + fate[is_known], minlength=3 * len(ids)).reshape(-1, 3)
    lost = counts[:, REFUSED] + counts[:, UNREACHABLE]
    # Half of the rows go to the most refused, who could otherwise hide among the unreachable.
    most_refused = np.argsort(-counts[:, REFUSED], kind="stable")[: _MOST_ROWS // 2]
    ranked = [*most_refused[counts[most_refused, REFUSED] > 0], *np.argsort(-lost, kind="stable")]
    shown = [code for code in dict.fromkeys(ranked) if lost[code]][:_MOST_ROWS]
    return {ids[code]: Fates(*counts[code].tolist()) for code in shown}
