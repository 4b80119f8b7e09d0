"""The backtest that served days are held against: a project's own, or a replay of a log."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from matchwright.bounds import Optima, load_optima
from matchwright.data.arrays import Episodes, Floats
from matchwright.data.store import load_episodes
from matchwright.errors import InputError
from matchwright.evaluation.comparison.lineup import read_lineup
from matchwright.evaluation.comparison.progress import solve_with_progress
from matchwright.evaluation.plays import player_for
from matchwright.evaluation.selection import read_record
from matchwright.inputs import Inputs
from matchwright.layout import Layout
from matchwright.policies.policy import Policy
from matchwright.policies.store import DESCRIPTION_FILE, fingerprint, read_policy
from matchwright.problems import Problem


@dataclass(frozen=True, eq=False)
class Baseline:
    episodes: Episodes
    optima: Optima
    values: dict[str, Floats]  # [E] what each served policy earns in them, by its fingerprint
    source: str  # in words

    def take(self, kept: list[int]) -> "Baseline":
        values = {key: earned[kept] for key, earned in self.values.items()}
        return Baseline(self.episodes.take(kept), self.optima.take(self.episodes, kept), values, self.source)


def project_baseline(root: Path, problem: Problem, policies: Mapping[str, Policy]) -> Baseline:
    layout = Layout(root)
    if not (layout.split("test").is_dir() and (layout.policy / DESCRIPTION_FILE).is_file()):
        raise InputError(
            f"{root.resolve()} holds no finished run to hold the served days against. Name a project with "
            "-C DIR, or a log of earlier days with --baseline DATA."
        )
    exported = read_policy(layout.policy)
    if exported.problem != problem:
        raise InputError(
            f"{root.resolve()} is a project for {exported.problem}, and what was served is {problem}. "
            "Name a log of earlier days with --baseline DATA."
        )
    test = load_episodes(layout.split("test") / "episodes")
    blocks = read_record(layout.policy).get("blocks", ())
    walked = {name: value for block in blocks for name, value in block["values"].items()}
    values = {}
    for key, policy in policies.items():
        # After a walk forward the export has seen the test, and the walk's own values are the honest ones.
        if fingerprint(policy) == fingerprint(exported) and walked.keys() >= set(test.episode_ids):
            values[key] = np.array([walked[name] for name in test.episode_ids])
        else:
            values[key] = values_of(policy, test)
    return Baseline(test, load_optima(layout.split("test") / "optima"), values, "the project's test split")


def log_baseline(data: str, inputs: Inputs, problem: Problem, policies: Mapping[str, Policy]) -> Baseline:
    if inputs.problem_given and inputs.problem() != problem:
        raise InputError(
            f"--problem: the flags describe {inputs.problem()}, unlike what was served, which is {problem}. "
            "Leave them out."
        )
    newest_first = dict(reversed(list(policies.items())))
    episodes = read_lineup(inputs.source(data), None, problem, newest_first).episodes
    values = {key: values_of(policy, episodes) for key, policy in policies.items()}
    return Baseline(episodes, solve_with_progress(episodes, problem), values, data)


def values_of(policy: Policy, episodes: Episodes) -> Floats:
    return player_for(policy, episodes).play(episodes, seed=0).value
