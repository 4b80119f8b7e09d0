"""The keywords of `fit`, checked and turned into a project's params before any data is read."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from matchwright.data.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.evaluation.lineup import (
    check_flags,
    check_guard_flags,
    check_guard_suits,
    read_forecast_flag,
)
from matchwright.layout import NETWORK
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.params_file import changed_text, parse_params, render_params
from matchwright.plugins import is_import_path
from matchwright.policies.guard import make_guard
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import RULE_NAMES, fit_rule
from matchwright.problems import Problem
from matchwright.training.settings import NETWORKS, check_training

BEST = "best"
_SECTIONS = ("data.split", "rivals", "train", "tune", "guard")


@dataclass(frozen=True)
class FitSettings:
    wanted: str  # a rule's name, NETWORK or BEST
    problem: Problem
    params: Params
    seconds: float
    workers: int

    @property
    def is_one_rule(self) -> bool:
        return self.wanted not in (NETWORK, BEST)

    def fit_rule(self, name: str, train: Episodes) -> Policy:
        return fit_rule(name, self.problem, train, self.params.seed, self.params.rivals.ties)

    def guard(self, train: Episodes) -> Guard | None:
        settings = self.params.guard
        return make_guard(settings, self.fit_rule(settings.expert, train), train) if settings.rho else None


def read_fit_settings(
    policy: object,
    problem: Problem,
    set_param: Mapping[str, Any],
    *,
    seed: int,
    ties: str | None,
    forecast: str | int | None,
    rho: float | None,
    slack: float | None,
    expert: str | None,
    seconds: float,
    workers: int,
) -> FitSettings:
    name = _policy_name(policy)
    check_flags(seed, ties or "first", audit=None, effort=1)
    check_guard_flags(rho, slack, expert)
    if not (isinstance(seconds, Real) and 0 < seconds < math.inf):
        raise InputError(f"seconds: {seconds!r} is no time to train for. Give a number above 0.")
    if not (isinstance(workers, int) and workers >= 1):
        raise InputError(f"workers: {workers!r} is no number of processes. Give 1 or more.")
    keywords = {
        "seed": int(seed),
        **{f"problem.{key}": value for key, value in asdict(problem).items()},
        "rivals.ties": ties,
        "data.split.forecast": None if forecast is None else read_forecast_flag(forecast),
        "guard.rho": None if rho is None else float(rho),
        "guard.slack": None if slack is None else float(slack),
        "guard.expert": expert,
        "train.policy.network": name if name in NETWORKS else None,
    }
    params = _params(set_param, {key: value for key, value in keywords.items() if value is not None})
    settings = FitSettings(NETWORK if name in NETWORKS else name, problem, params, seconds, workers)
    if params.guard.rho:
        check_guard_suits(problem)
    if not settings.is_one_rule:
        check_training(params.train, problem)
    return settings


def _policy_name(policy: object) -> str:
    known = (BEST, NETWORK, *NETWORKS, *RULE_NAMES)
    if isinstance(policy, str) and (policy in known or is_import_path(policy)):
        return policy
    hint = suggest(str(policy), known)
    raise InputError(f"policy: {policy!r:.60} is no rule or network, and not 'best'. {hint}")


def _params(set_param: Mapping[str, Any], keywords: dict[str, Any]) -> Params:
    if not isinstance(set_param, Mapping):
        raise InputError(
            f"set_param: {set_param!r:.60} is no dict. Give one such as {{'tune.enabled': True}}."
        )
    for key in set_param:
        if not str(key).startswith(tuple(f"{section}." for section in _SECTIONS)):
            raise InputError(f"set_param: fit does not read {key!r}. Give keys under {', '.join(_SECTIONS)}.")
        if key in keywords:
            raise InputError(f"set_param: {key!r} is set by a keyword too. Leave out one of the two.")
    try:
        text = changed_text(render_params(Params()), {"tune.enabled": False, **set_param, **keywords})
        params: Params = parse_params(text)
    except InputError as error:
        raise InputError(str(error).replace("params.yaml:", "set_param:")) from None
    return params
