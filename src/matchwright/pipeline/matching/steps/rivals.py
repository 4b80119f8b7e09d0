"""The rivals stage: every classical rule that suits the problem, fitted on the training split."""

from collections.abc import Mapping

from matchwright.data.arrays import Episodes
from matchwright.files import atomic_folder
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.run import Run
from matchwright.pipeline.matching.steps.stored import stored_episodes
from matchwright.policies.guard import make_guard
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.sets import write_policies
from matchwright.problems import Problem
from matchwright.tuning.workers import Shared


def rival_names(run: Run, train: Episodes) -> list[str]:
    rules = run.params.rivals.rules
    return suitable_rules(run.problem, train) if rules == "auto" else list(dict.fromkeys(rules))


def fit_rules(run: Run, train: Episodes) -> dict[str, Policy]:
    """The rules that params.yaml names, by name, fitted on the workers."""
    names, params = rival_names(run, train), run.params
    with run.workers.sharing(train) as shared:
        calls = [(name, run.problem, shared, params.seed, params.rivals.ties) for name in names]
        return dict(zip(names, run.workers.map(_fit_on_shared, calls), strict=True))


def _fit_on_shared(name: str, problem: Problem, train: Shared, seed: int, ties: str) -> Policy:
    return fit_rule(name, problem, train.get(), seed, ties)


def guard_for(params: Params, train: Episodes) -> Guard | None:
    """The guard that the params ask for. Training and selection each build it, and get the same."""
    if not params.guard.rho:
        return None
    expert = fit_rule(params.guard.expert, params.problem.build(), train, params.seed)
    return make_guard(params.guard, expert, train)


def store_rivals(run: Run, rules: Mapping[str, Policy]) -> None:
    """Write a policy folder for each rule to models/rivals."""
    with atomic_folder(run.layout.rivals) as draft:
        write_policies(rules, draft)
    run.note(", ".join(rules))


def fit_rivals(run: Run) -> None:
    """The whole stage in one call."""
    store_rivals(run, fit_rules(run, stored_episodes(run, "train")))
