"""Policies played side by side on the same episodes."""

from dataclasses import dataclass

from matchwright.backtest.summary import Role
from matchwright.episodes.arrays import Episodes
from matchwright.policies.play import Outcome, play, replay
from matchwright.policies.policy import Policy
from matchwright.problems import Problem
from matchwright.simulator.optimum import Optima

CHOSEN = "chosen"
"""The decisions that the log says were really made."""

YARDSTICK = "best-online"


@dataclass(frozen=True)
class Plays:
    episodes: Episodes
    optima: Optima
    problem: Problem
    policies: dict[str, Policy]
    outcomes: dict[str, Outcome]  # those of the policies, and of CHOSEN where the log has it
    seed: int

    def role(self, name: str) -> Role:
        if name not in self.policies:
            return "log"
        policy = self.policies[name].unguarded()
        if not policy.is_rule:
            return "learned"
        return "yardstick" if policy.name == YARDSTICK else "rule"


def play_all(
    episodes: Episodes, optima: Optima, problem: Problem, policies: dict[str, Policy], seed: int
) -> Plays:
    outcomes = {name: play(policy, episodes, seed) for name, policy in policies.items()}
    if episodes.chosen is not None:
        outcomes.setdefault(CHOSEN, replay(episodes, problem, episodes.chosen))
    return Plays(episodes, optima, problem, policies, outcomes, seed)
