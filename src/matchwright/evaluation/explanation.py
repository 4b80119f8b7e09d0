"""What `matchwright explain` does: why one past arrival went where it did, in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from matchwright.data.arrays import SKIP
from matchwright.environments.carry import as_played
from matchwright.errors import InputError, suggest
from matchwright.evaluation.brief import Brief, Shown, TextTable, amount
from matchwright.evaluation.environments import specifics
from matchwright.evaluation.lineup import RuleOptions, look_up, problem_of, read_lineup
from matchwright.evaluation.rollouts import CHOSEN, player_for
from matchwright.inputs import Inputs
from matchwright.policies.last_step import step_at
from matchwright.policies.own_rules import shown_name
from matchwright.policies.policy import Policy
from matchwright.problems import Trait
from matchwright.serving.clock import as_datetime
from matchwright.serving.database import open_database
from matchwright.serving.events import Amendment
from matchwright.serving.results import Decision, decision_from, decision_of, fields_of

_MOST_OFFERS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Shown):
    """One arrival's last decision, and what else became of it."""

    policy: Policy
    episode: str
    arrival: str
    time: int | None
    decision: Decision
    declined_by: Sequence[Any] = ()  # in order
    paid: float | None = None  # if its value was corrected
    is_cancelled: bool = False

    def to_dict(self) -> dict[str, Any]:
        """What `explain --json` prints."""
        about = {"episode": self.episode, "arrival": self.arrival, "policy": shown_name(self.policy.name)}
        later = {"declined_by": list(self.declined_by), "paid": self.paid, "cancelled": self.is_cancelled}
        return about | fields_of(self.decision) | later

    def _brief(self) -> Brief:
        decision, policy, scores = self.decision, self.policy, self.decision.scores
        moment = as_datetime(self.time, "UTC" if policy.forecast is None else policy.forecast.time_zone)
        when = f", at {moment:%Y-%m-%d %H:%M:%S %Z}" if moment else ""
        scope = f"Arrival {self.arrival} of episode {self.episode}{when}, under {shown_name(policy.name)}"
        headline = "It was turned down."
        if decision.resource is not None:
            headline = f"It went to {decision.resource}, for {amount(decision.value)}."
        points = {"Before": " ".join(f"{name} declined it." for name in self.declined_by), "Why": self._why()}
        if self.is_cancelled:
            points["Later"] = "It was cancelled, and earned nothing."
        elif self.paid is not None:
            points["Later"] = f"It really paid {amount(self.paid)}."
        if len(scores) > _MOST_OFFERS:
            points["Notes"] = f"These are the best {_MOST_OFFERS} of {len(scores):,} offers. --json has all."
        rows = []
        for offer in scores[:_MOST_OFFERS]:
            figures = (offer.gain, offer.price, offer.score)
            rows.append([str(offer.resource), *("" if one is None else amount(one) for one in figures)])
        marked = [row for row, offer in enumerate(scores) if offer.resource == decision.resource]
        tables = [TextTable(["resource", "gain", "price", "score"], rows, marked)] if rows else []
        return Brief(scope, headline, points, tables)

    def _why(self) -> str:
        decision, problem, second = self.decision, self.policy.problem, self.decision.runner_up
        by_resource = {one.resource: one for one in decision.scores}
        if decision.reason == "no-offer":
            return specifics(problem).NO_OFFER.format(problem)
        if decision.reason == "must-accept":
            return "The policy would have turned it down, but no request that can be served may be."
        if decision.reason == "guard":
            return (
                "The policy's own choice risked falling too far behind the guard's expert, so the guard "
                + ("skipped it." if decision.resource is None else "followed the expert.")
            )
        best = by_resource.get(second if decision.resource is None else decision.resource)
        figures = ""
        if best is not None and best.price is not None:
            held = "the time of the job" if problem.has(Trait.SHIFTS) else "a unit of its capacity"
            figures = f" {best.resource} gains {amount(best.gain)}, and {held} is priced at "
            figures += f"{amount(best.price)}."
        if decision.reason == "not-worth-it":
            return (
                f"It could have been served, but the policy expects more from keeping the capacity.{figures}"
            )
        if len(by_resource) < 2 and second is None:
            return f"It had no other offer.{figures}"
        if second is None:
            return "The policy picked this offer."
        return f"The policy ranked this offer first, before that of {second}.{figures}"


def explain_logged(
    data: str,
    inputs: Inputs,
    policy: str,
    fit: str | None,
    options: RuleOptions,
    episode: str | None,
    arrival: str,
) -> Explanation:
    """Play a log as `compare` does, up to one arrival. The only episode need not be named."""
    if policy == CHOSEN:
        raise InputError(
            f"--policy: a log does not say why it has {CHOSEN!r}. Name a policy, or explain served.db."
        )
    contenders = look_up({policy: policy}, "--policy", fit is not None)
    lineup = read_lineup(inputs, data, fit, problem_of(inputs, contenders, data), contenders, options)
    episodes, problem = lineup.episodes, lineup.problem
    index = _find(episode, episodes.episode_ids, "--episode")
    player = player_for(lineup.policies(contenders)[policy], episodes)
    if problem.carry_over:
        episodes = as_played(episodes, problem, player.rollout(episodes, options.seed))
    ((played, one),) = player.turns(episodes.take([index]))
    step = _find(arrival, one.arrival_names().tolist(), "--arrival")
    made = step_at(played, one, step, options.seed)
    weighed = made.weigh(made.offers) if made.offers else ()
    choices = {made.choice, made.runner_up, *(offer[0] for offer in weighed)} - {SKIP}
    names: Any = {choice: one.choice_name(0, choice) for choice in choices}
    decision = decision_of(made, names, step, arrival, False, "guard" if played.guard else "must-accept")
    time = None if one.time is None else int(one.time[step])
    is_cancelled = one.cancelled_after is not None and bool(np.isfinite(one.cancelled_after[step]))
    return Explanation(played, one.episode_ids[0], arrival, time, decision, is_cancelled=is_cancelled)


def explain_served(state: Path, episode: str | None, arrival: str) -> Explanation:
    """What a server stored when it decided. An arrival that had no id goes by its step."""
    with open_database(state, to_serve=False) as database:
        rows = database.episodes()
        row = rows[_find(episode, [one.id for one in rows], "--episode")]
        stored = list(database.decisions(row))
        names = [one.id or str(step) for step, one in enumerate(stored)]
        _find(arrival, names, "--arrival")
        steps = [step for step, one in enumerate(stored) if one.id == arrival] or [int(arrival)]
        *declined, decision = (decision_from(orjson.loads(stored[step].reply)) for step in steps)
        reports = (one for _, one in database.reports(row) if isinstance(one, Amendment))
        later = {one.kind: one for one in reports if one.match.step == steps[-1]}
        paid = later["correct"].paid if "correct" in later else None
        policy, time = database.policy(row.policy), stored[steps[-1]].time
    refusers = [one.resource for one in declined]
    return Explanation(policy, row.id, arrival, time, decision, refusers, paid, "cancel" in later)


def _find(name: str | None, names: Sequence[str], flag: str) -> int:
    if name is None and len(names) == 1:
        return 0
    if name is None or name not in names:
        trouble = f"there are {len(names):,}, so name one" if name is None else f"there is no {name!r}"
        raise InputError(f"{flag}: {trouble}. {suggest(name or '', names[:10_000]) if names else ''}")
    return names.index(name)
