"""The rivals stage: every classical rule that suits the problem, fitted on the training split."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from matchwright.data.arrays import Episodes
from matchwright.evaluation.progress import Mapper
from matchwright.files import atomic_folder
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.run import Run
from matchwright.policies.guard import make_guard
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.store import write_policies
from matchwright.tuning.workers import Shared


def rival_names(params: Params, train: Episodes) -> list[str]:
    """The rules that the params name, or else all that suit the training episodes. An incumbent wins ties."""
    rules, incumbent = params.rivals.rules, params.rivals.incumbent
    names = suitable_rules(params.problem.build(), train) if rules == "auto" else rules
    return list(dict.fromkeys([incumbent, *names] if incumbent else names))


def fitted_rivals(params: Params, train: Episodes, mapper: Mapper) -> dict[str, Policy]:
    """The rules, by name, for a project and for `fit` alike.

    Args:
        params: A project's settings.
        train: What to fit on.
        mapper: Makes a call for each rule.
    """
    names, problem = rival_names(params, train), params.problem.build()
    calls = [(name, problem, train, params.seed, params.rivals.ties) for name in names]
    rules = dict(zip(names, mapper(fit_rule, calls), strict=True))
    if incumbent := params.rivals.incumbent:  # The mark makes later stages stale when another is named.
        rules[incumbent] = rules[incumbent].with_settings(is_incumbent=True)
    return rules


def fit_rules(run: Run[Params], train: Episodes) -> dict[str, Policy]:
    """The rules that params.yaml names, by name, fitted on the workers. Each gets `train` only once."""
    with run.workers.sharing(train) as shared:

        def mapper(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
            light = [(function, *(shared if one is train else one for one in call)) for call in calls]
            return run.workers.map(_call_with_shared, light)

        return fitted_rivals(run.params, train, mapper)


def _call_with_shared(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*(one.get() if isinstance(one, Shared) else one for one in arguments))


def guard_for(params: Params, train: Episodes) -> Guard | None:
    """The guard that the params ask for. Training and selection each build it, and get the same."""
    if not params.guard.rho:
        return None
    expert = fit_rule(params.guard.expert, params.problem.build(), train, params.seed)
    return make_guard(params.guard, expert, train)


def store_rivals(run: Run[Params], rules: Mapping[str, Policy]) -> None:
    """Write a policy folder for each rule to models/rivals."""
    with atomic_folder(run.layout.rivals) as draft:
        write_policies(rules, draft)
    run.note(", ".join(rules))
