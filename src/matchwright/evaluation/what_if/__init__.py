"""`what_if`: the same days played twice, as they were and with a change."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.data.arrays import Episodes, Flags
from matchwright.data.splits import with_forecast
from matchwright.data.store import load_episodes
from matchwright.environments.carry import as_played
from matchwright.errors import InputError
from matchwright.evaluation import lineup
from matchwright.evaluation.alterations import lending_cycles
from matchwright.evaluation.backtest import measure_service, weigh_evidence
from matchwright.evaluation.brief import counted
from matchwright.evaluation.environments import dispatch, matching, specifics
from matchwright.evaluation.lineup import Contender, Entry, Lineup, RuleOptions, Ties
from matchwright.evaluation.progress import Progress
from matchwright.evaluation.rollouts import CHOSEN, Player, clock_mismatch, forecast_of, player_for
from matchwright.evaluation.selection import read_selection
from matchwright.evaluation.what_if.answers import Answer, Basis, Played, Ranking, Single, Sweep
from matchwright.evaluation.what_if.changes import Change, Question, read_question, with_demand
from matchwright.inputs import Inputs
from matchwright.layout import Layout
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, needs_fit
from matchwright.policies.store import fingerprint

_MOST_RANKED = 1000
_Alteration = Callable[[Episodes], Episodes]


def what_if(
    data: Any = None,
    policy: Entry | None = None,
    *,
    project: str | PathLike[str] | None = None,
    set_capacity: Any = None,
    add_capacity: Any = None,
    scale_capacity: Any = None,
    set_fleet: Any = None,
    scale_demand: Any = None,
    rank: bool = False,
    cost: float | None = None,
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
    """What a policy would earn with other capacities, fleet or demand, as `matchwright what-if` says.

    A list in place of one number sweeps that setting.

    Args:
        data: The log, as a path or a frame. The default is the project's test split.
        policy: A rule's name, a folder, a function, or what `fit` or `load_policy` returned. The default is
            the project's exported policy, or with no project greedy, or with moves planned.
        project: The folder of a project that has been run.
        set_capacity: Capacities by resource, as in {"Queens": 250}.
        add_capacity: What to add to them, or to take away.
        scale_capacity: A factor on every capacity.
        set_fleet: In dispatch, the number of vehicles.
        scale_demand: A factor on the number of arrivals.
        rank: Try one more unit of each resource, or one more vehicle at each place.
        cost: What one vehicle, or one unit of a swept capacity, costs an episode. A sweep then gives the
            size that earns most after that cost.
        fit: An earlier log, to fit a named rule on: as it was, and with the change.
        no_refit: Fit the rule only on that log as it was.
        seed: For random draws.
        ties: Whether a named rule gives a tie to the first resource, or to a random one.
        forecast: The count of arrivals that the policy is given: learned (none), exact, mean or a number.
        unit: What values are counted in, such as EUR.
        report: A file for a page with the plot.
        progress: False turns the progress bar off.
        **flags: The input flags, such as `cut="day"`.

    Raises:
        InputError: A mistake in the log or in a keyword.
    """
    capacities = {
        "scale_capacity": scale_capacity,
        "set_capacity": set_capacity,
        "add_capacity": add_capacity,
    }
    question = read_question(cost, capacities | {"set_fleet": set_fleet, "scale_demand": scale_demand})
    if rank and question.changes != [{}]:
        raise InputError("--rank adds one unit to each resource as it is. Leave out the other changes.")
    inputs, options = Inputs.from_keywords(**flags), RuleOptions.from_flags(seed, ties, forecast)
    layout = None if project is None else lineup.finished_project(Path(project), "a log as DATA")
    if layout is not None and data is None:
        if given := [*inputs.keywords(), *([] if fit is None else ["fit"])]:
            flag = lineup.flag_of(given[0])
            raise InputError(
                f"{flag} goes with DATA, and a project has read its own. Give DATA, or leave it out."
            )
        lineup.check_outputs({"--report": report})
        replay = _on_project(layout, policy, options)
    else:
        if policy is None:
            policy = inputs.problem().yardstick if layout is None else layout.policy
        contenders = _one_contender(policy, has_fit=fit is not None)
        problem = lineup.problem_of(inputs, contenders, data)
        question.check_suits(problem)
        log = lineup.read_lineup(inputs, data, fit, problem, contenders, options, {"--report": report})
        replay = _Replay.of(log, contenders)

    answer = _answer(replace(replay, refits=replay.refits and not no_refit), question, rank, unit, progress)
    if report:
        answer.write_report(report)
    return answer


def _one_contender(policy: Entry, has_fit: bool) -> dict[str, Contender]:
    if policy == CHOSEN:
        raise InputError("--policy: your log's decisions cannot answer a change. Name a rule or a policy.")
    return lineup.look_up(lineup.name_entries([policy]), "--policy", has_fit)


def _on_project(layout: Layout, policy: Entry | None, options: RuleOptions) -> "_Replay":
    """On the test split. A named rule is fitted on the training split."""
    selection = read_selection(layout.policy)
    train, test = (load_episodes(layout.split(name) / "episodes") for name in ("train", "test"))
    if options.forecast == "learned":
        options = replace(options, forecast=forecast_of(test))
    log = Lineup(selection.policy.problem, with_forecast(test, options.forecast, train), train, options)
    if policy is not None:
        contenders = _one_contender(policy, has_fit=True)
        finished = lineup.finished_policies(contenders).values()
        if list(map(fingerprint, finished)) != [fingerprint(selection.policy)]:
            return _Replay.of(log, contenders)
    # After a walk the export has seen the test, so each day goes to the fit that came before it.
    player = selection.players({})[selection.label]
    return _Replay(log, selection.label, selection.policy, player)


@dataclass(frozen=True)
class _Replay:
    """One policy, to roll out on changed copies of the episodes."""

    log: Lineup
    name: str
    given: Policy | str  # a finished policy, or a rule's name
    player: Player
    refits: bool = False
    learned: Flags | None = None
    caution: str = ""

    @classmethod
    def of(cls, log: Lineup, contenders: Mapping[str, Contender]) -> "_Replay":
        [(name, contender)], policies = contenders.items(), log.policies(contenders)
        refits = isinstance(contender.policy, str) and log.fit is not None
        learned, caution = log.learned(contenders, policies)
        return cls(log, name, contender.policy, Player((policies[name],)), refits, learned, caution)

    def fitting(self) -> str:
        if self.refits:
            return "Yes. The rule was fitted again on the earlier days, changed in the same way."
        if isinstance(self.given, Policy):
            rule, advice = self.given.name, "one fitted for the change may earn more"
            if self.given.is_rule and rule in RULE_NAMES and needs_fit(rule):
                advice = f"to refit it, give --policy {rule}, and with DATA also --fit"
            return f"No. The policy played as it was saved; {advice}."
        if self.log.fit is None:
            return "No. The rule was played with no fitting."
        return "No. The rule was fitted once, on the earlier days as they were."

    def play(self, kept: Flags, alter: _Alteration | None = None) -> Played:
        """What the policy makes of the altered episodes that are `kept`."""
        log, problem, options, player = self.log, self.log.problem, self.log.options, self.player
        episodes, train = log.episodes, log.fit
        if alter is not None:
            episodes = alter(episodes)
            if self.refits and train is not None:
                train = alter(train)
                train = with_forecast(train, options.forecast, train)
                player = Player((replace(log, episodes=episodes, fit=train).policy(self.given),))
            episodes = with_forecast(episodes, options.forecast, train)
        outcome = player_for(player, episodes).rollout(episodes, options.seed)
        service = measure_service(as_played(episodes, problem, outcome), problem, outcome, kept)
        stranded = "" if alter else specifics(problem).stranding(episodes, problem, outcome, self.name)
        return Played(outcome.value[kept], *service, float(episodes.resource_counts[kept].mean()), stranded)

    def changed(self, episodes: Episodes, change: Change) -> Episodes:
        for (lever, name), number in change.items():
            match lever:
                case "scale_capacity":
                    episodes = matching.scale_capacity(episodes, number)
                case "set_capacity":
                    episodes = matching.set_capacity(episodes, number, name)
                case "add_capacity":
                    episodes = matching.add_capacity(episodes, number, name)
                case "set_fleet":  # A fleet that no table placed is spread anew, as it would be with --fleet.
                    saved = {self.name: self.given} if isinstance(self.given, Policy) else {}
                    episodes, _ = dispatch.completed(
                        dispatch.with_fleet(episodes, int(number)), self.log.fit, saved
                    )
                case "scale_demand":
                    episodes = with_demand(episodes, number, self.log.options.seed)
        return episodes


def _answer(replay: _Replay, question: Question, rank: bool, unit: str, progress: bool) -> Answer:
    problem, episodes, options = replay.log.problem, replay.log.episodes, replay.log.options
    question.check_suits(problem)
    question.check_names(episodes)
    if options.forecast == "learned" and (mismatch := clock_mismatch(episodes, [replay.player.latest])):
        logging.getLogger(__name__).warning("warning: %s", mismatch)
    players = {replay.name: player_for(replay.player, episodes)}
    evidence = weigh_evidence(episodes, players, options.seed, replay.learned)
    cautions = (evidence.caution, replay.caution, _repeated_arrivals(episodes, question))
    basis = Basis(
        policy=replay.name,
        problem=problem,
        episodes=episodes if evidence.tested.all() else episodes.take(np.flatnonzero(evidence.tested)),
        unchanged=replay.play(evidence.tested),
        refitted=replay.refits,
        fitting=replay.fitting(),
        unit=unit,
        caution=" ".join(filter(None, cautions)),
        no_verdict=evidence.no_verdict,
    )

    def replayed(alterations: Collection[_Alteration]) -> list[Played]:
        with Progress(len(alterations), progress and len(alterations) > 1) as bar:
            return bar.map(replay.play, [(evidence.tested, one) for one in alterations])

    if rank:
        additions = specifics(problem).additions(episodes)
        if len(additions) > _MOST_RANKED:
            raise InputError(
                f"--rank: there are {len(additions):,} to try, and the limit is {_MOST_RANKED:,}. "
                "Ask about one with --add-capacity NAME=1, or --set-fleet N."
            )
        return Ranking(basis, dict(zip(additions, replayed(additions.values()), strict=True)))
    values = replayed([partial(replay.changed, change=change) for change in question.changes])
    return Sweep(basis, question, values) if question.swept else Single(basis, question.changes[0], values[0])


def _repeated_arrivals(episodes: Episodes, question: Question) -> str:
    factor = max(change.get(("scale_demand", ""), 0) for change in question.changes)
    count = sum(len(cycle) for cycle in lending_cycles(episodes) if len(cycle) < factor) if factor > 1 else 0
    if not count:
        return ""
    return (
        f"In {counted(count, 'episode')} some arrivals come twice, at other times, since too few others "
        "have the same roster and hours to lend theirs."
    )
