"""`fit`: a policy from a log, with no project."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from matchwright.data.arrays import Episodes, Flags
from matchwright.data.seen import Seen
from matchwright.data.splits import with_forecast
from matchwright.data.travel import with_estimates
from matchwright.evaluation.lineup import Ties
from matchwright.evaluation.progress import Progress
from matchwright.evaluation.report.brief import Brief, Shown, Table
from matchwright.evaluation.selection import Selection
from matchwright.evaluation.wording import counted
from matchwright.inputs import Inputs
from matchwright.pipeline.fit.fit_settings import BEST, FitSettings, read_fit_settings
from matchwright.policies.guard import guarded
from matchwright.policies.policy import Policy
from matchwright.policies.store import fingerprint, save_policy
from matchwright.readers import read_episodes
from matchwright.serving.live import LivePolicy


class FittedPolicy(Shown, LivePolicy):
    """What `fit` returns. It can be saved, compared, and started like a loaded policy."""

    def __init__(self, policy: Policy, train: Episodes, ratios: Mapping[str, float]) -> None:
        super().__init__(policy, fingerprint(policy))
        self._seen, self._ratios = Seen.of(train), dict(ratios)
        arrivals = counted(int(train.arrival_start[-1]), "arrival")
        self._scope = f"{counted(len(train), 'episode')} of {policy.problem}, {arrivals}"

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a policy folder, which `load_policy`, `compare` and `serve` take."""
        save_policy(self._policy, Path(folder))

    def _has_seen(self, episodes: Episodes) -> Flags:
        return self._seen.touches(episodes)

    def _brief(self) -> Brief:
        policy, points, tables = self._policy, {}, []
        if policy.guard:
            points["Guarantee"] = f"At least {policy.guard.rho:.0%} of what {policy.guard.expert.name} earns."
        if self._ratios:
            ranked = sorted(self._ratios.items(), key=lambda pair: -pair[1])
            rows = [[name, f"{ratio:.4f}"] for name, ratio in ranked]
            tables.append(Table(["candidate", "held-out ratio to the optimum or bound"], rows, marked=[0]))
        points["Next"] = "Compare it on later episodes, to see what it earns on days that it has not seen."
        headline = f"The {'rule' if policy.is_rule else 'network'} {policy.name} is fitted."
        return Brief(self._scope, headline, points, tables)


def fit(
    data: Any = None,
    policy: str = BEST,
    *,
    seed: int = 0,
    ties: Ties | None = None,
    forecast: str | int | None = None,
    rho: float | None = None,
    slack: float | None = None,
    expert: str | None = None,
    seconds: float = 40,
    workers: int = 1,
    set_param: Mapping[str, Any] | None = None,
    progress: bool = True,
    **flags: Any,
) -> FittedPolicy:
    """Fit `policy` on `data`, a path or a frame: a rule, a network such as "price", or the "best" of them.

    `seconds` is a nominal budget for a network. `set_param` takes keys of params.yaml, as in
    {"tune.enabled": True}, and `workers` processes share that tuning. The other keywords are the flags of
    `matchwright compare`.
    """
    inputs = Inputs.from_keywords(**flags)
    settings = read_fit_settings(
        policy,
        inputs.problem(),
        set_param or {},
        seed=seed,
        ties=ties,
        forecast=forecast,
        rho=rho,
        slack=slack,
        expert=expert,
        seconds=seconds,
        workers=workers,
    )
    with Progress(2, progress) as bar:
        bar.say("Reading")
        episodes = read_episodes(inputs.source(data), settings.problem)
        bar.advance()
        if settings.is_one_rule:
            bar.say(f"Fitting {policy}")
            return FittedPolicy(_fit_rule_on_all(policy, episodes, settings), episodes, {})
        selection = _select(episodes, settings, bar)
        return FittedPolicy(selection.policy, episodes, selection.ratios)


def _fit_rule_on_all(name: str, episodes: Episodes, settings: FitSettings) -> Policy:
    train = with_forecast(episodes, settings.params.data.split.forecast, episodes)
    train = with_estimates(train, train)
    return guarded(settings.fit_rule(name, train), settings.guard(train))


def _select(episodes: Episodes, settings: FitSettings, bar: Progress) -> Selection:
    from matchwright.pipeline.fit.training import train_and_select

    selection = train_and_select(episodes, settings, bar)
    if selection.policy.is_rule and not selection.refitted_on:
        return replace(selection, policy=_fit_rule_on_all(selection.name, episodes, settings))
    return selection
