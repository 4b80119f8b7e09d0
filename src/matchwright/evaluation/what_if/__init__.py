"""`what_if`: the same days played twice, as they were and with a change."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.data.arrays import Episodes, Floats
from matchwright.data.splits import Forecast, with_forecast
from matchwright.errors import InputError
from matchwright.evaluation.lineup import (
    Entry,
    Lineup,
    Ties,
    check_flags,
    check_outputs,
    finished_policies,
    name_entries,
    problem_of,
    read_forecast_flag,
    read_lineup,
    resolve_entries,
    with_travel,
)
from matchwright.evaluation.progress import Progress
from matchwright.evaluation.rollouts import CHOSEN, clock_mismatch, player_for
from matchwright.evaluation.what_if.answers import Answer, Basis, Ranking, Single, Sweep
from matchwright.evaluation.what_if.changes import (
    Change,
    read_question,
    with_capacities,
    with_demand,
    with_fleet,
    with_vehicle_at,
)
from matchwright.inputs import Inputs
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, needs_fit

MOST_RANKED = 1000
_Alteration = Callable[[Episodes], Episodes]


def what_if(
    data: Any = None,
    policy: Entry = "greedy",
    *,
    set_capacity: Any = None,
    add_capacity: Any = None,
    scale_capacity: Any = None,
    set_fleet: Any = None,
    scale_demand: Any = None,
    rank: bool = False,
    fit: Any = None,
    no_refit: bool = False,
    seed: int = 0,
    ties: Ties = "first",
    forecast: str | int = "learned",
    unit: str = "",
    report: str | PathLike[str] | None = None,
    progress: bool = True,
    **flags: Any,
) -> Answer:
    """What `policy` would earn on `data`, a path or a frame, with other capacities, fleet or demand.

    Capacities are dicts, as in set_capacity={"Queens": 250}. A list in place of one number sweeps that
    setting, and `rank` tries one more unit of each resource. Keywords are the flags of `matchwright what-if`.
    """
    question = read_question(
        scale_capacity=scale_capacity,
        set_capacity=set_capacity,
        add_capacity=add_capacity,
        set_fleet=set_fleet,
        scale_demand=scale_demand,
    )
    if rank and question.changes != [Change()]:
        raise InputError("--rank adds one unit to each resource as it is. Leave out the other changes.")
    check_flags(seed, ties, audit=None, effort=1)
    inputs, told = Inputs.from_keywords(**flags), read_forecast_flag(forecast)
    [(name, entry)] = resolve_entries(name_entries([policy]), "--policy", fit is not None).items()
    if entry == CHOSEN:
        raise InputError("--policy: your log's decisions cannot answer a change. Name a rule or a policy.")
    finished = finished_policies({name: entry})
    problem = inputs.problem() if inputs.problem_given else problem_of(finished)
    question.changes[0].check_suits(problem)
    source, fit_source = inputs.source(data), None if fit is None else inputs.fit_source(fit, data)
    page = None if report is None else Path(report)
    check_outputs({"--report": page}, source, fit_source)

    lineup = read_lineup(source, fit_source, problem, finished, forecast=told, seed=seed, ties=ties)
    question.changes[0].check_names(lineup.episodes)
    if told == "learned" and (mismatch := clock_mismatch(lineup.episodes, finished.values())):
        logging.getLogger(__name__).warning("warning: %s", mismatch)
    replay = _Replay(lineup, entry, finished, told, may_refit=not no_refit)
    basis = Basis(name, problem, lineup.episodes, replay.unchanged(), replay.refits, replay.fitting(), unit)
    if rank:
        answer: Answer = Ranking(basis, _rank(replay, progress))
    else:
        with Progress(len(question.changes), progress and bool(question.swept)) as bar:
            values = bar.map(replay.changed, [(change,) for change in question.changes])
        answer = (
            Sweep(basis, question, values)
            if question.swept
            else Single(basis, question.changes[0], values[0])
        )
    if page:
        answer.write_report(page)
    return answer


class _Replay:
    """Rollouts one policy on changed copies of the episodes."""

    def __init__(
        self,
        lineup: Lineup,
        entry: Policy | str,
        finished: Mapping[str, Policy],
        told: Forecast,
        may_refit: bool,
    ) -> None:
        self.lineup, self._entry, self._finished, self._told = lineup, entry, finished, told
        self.refits = may_refit and isinstance(entry, str) and lineup.fit is not None
        self._policy = lineup.policy(entry)

    def fitting(self) -> str:
        if self.refits:
            return "Yes. The rule was fitted again on the days of --fit, changed in the same way."
        if isinstance(self._entry, Policy):
            advice = "one fitted for the change may earn more"
            if self._policy.is_rule and self._policy.name in RULE_NAMES and needs_fit(self._policy.name):
                advice = f"to refit it, give --policy {self._policy.name} --fit DATA"
            return f"No. The policy played as it was saved; {advice}."
        if self.lineup.fit is None:
            return "No. The rule was played with no fitting."
        return "No. The rule was fitted once, on the days of --fit as they were."

    def unchanged(self) -> Floats:
        return self._play(self._policy, self.lineup.episodes)

    def changed(self, change: Change) -> Floats:
        return self.values(partial(self._apply, change=change))

    def values(self, alter: _Alteration) -> Floats:
        lineup, policy = self.lineup, self._policy
        episodes, train = alter(lineup.episodes), lineup.fit
        if self.refits and train is not None:
            train = alter(train)
            train = with_forecast(train, self._told, train)
            policy = replace(lineup, episodes=episodes, fit=train).policy(self._entry)
        return self._play(policy, with_forecast(episodes, self._told, train))

    def _play(self, policy: Policy, episodes: Episodes) -> Floats:
        return player_for(policy, episodes).rollout(episodes, self.lineup.seed).value

    def _apply(self, episodes: Episodes, change: Change) -> Episodes:
        episodes = with_capacities(episodes, change)
        if change.set_fleet is not None:
            # A fleet that no table placed is spread anew, as it would be with --fleet.
            episodes, _ = with_travel(with_fleet(episodes, change.set_fleet), self.lineup.fit, self._finished)
        if change.scale_demand is not None:
            episodes = with_demand(episodes, change.scale_demand, self.lineup.seed)
        return episodes


def _rank(replay: _Replay, progress: bool) -> dict[str, Floats]:
    """Each episode's value with one more unit of each resource, or one more vehicle at each place."""
    episodes = replay.lineup.episodes
    if episodes.origin is not None:
        names = [episodes.place_ids[index] for index in np.unique(episodes.origin)]
        alterations = [partial(_with_vehicle_at, place=name) for name in names]
    else:
        names = [episodes.resource_ids[index] for index in np.unique(episodes.resource)]
        alterations = [partial(with_capacities, change=Change(add_capacity={name: 1})) for name in names]
    if len(names) > MOST_RANKED:
        raise InputError(
            f"--rank: there are {len(names):,} to try, and the limit is {MOST_RANKED:,}. "
            "Ask about one with --add-capacity NAME=1, or --set-fleet N."
        )
    with Progress(len(names), progress) as bar:
        return dict(zip(names, bar.map(replay.values, [(alter,) for alter in alterations]), strict=True))


def _with_vehicle_at(episodes: Episodes, place: str) -> Episodes:
    if place not in episodes.place_ids:  # The days to fit on may lack it.
        return episodes
    return with_vehicle_at(episodes, episodes.place_ids.index(place))
