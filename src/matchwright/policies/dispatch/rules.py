"""The rules of dispatch. Three of them fit a value function, by temporal differences on each vehicle's jobs.

A job credits its vehicle with the gain, less the best score that the request had without that vehicle. So
the table learns what one more vehicle adds, and not what the average one earns. Each vehicle is a sample of
its own, which makes a large fleet no noisier than a small one.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchwright.data.arrays import NONE, SKIP, Episodes, Floats, Offsets, offsets
from matchwright.policies.dispatch.city import with_city, with_demand, with_fares, with_forecast, with_rates
from matchwright.policies.dispatch.loop import make_transitions
from matchwright.policies.dispatch.packing import pack_scorer, trips_as_arrays
from matchwright.policies.dispatch.run import (
    BootstrapDays,
    rollout_dispatch,
    spread_days,
    ticks_an_episode,
    trips_by_time_of_day,
)
from matchwright.policies.dispatch.slots import FLOW_NUMBERS
from matchwright.policies.dispatch.value_function import ENDING, SLOPES
from matchwright.policies.policy import Policy
from matchwright.policies.rule_book import Rule, RuleBook, remembered
from matchwright.problems import Trait

_HORIZONS = (6.0, 18.0, 54.0)
"""In typical jobs: a gain this much later counts for 1 / e. Where a trip can strand its vehicle for hours, a
long horizon is needed. Elsewhere a short one learns better."""

_TRIAL_REQUESTS = 100_000  # on which horizons are compared
_ROUNDS = 30
_REQUESTS_A_ROUND = 20_000
_MOST_TRANSITIONS = 60_000  # that one round's regression reads
_FULL_STEPS = 0.3  # the share of the rounds after which the steps shrink
_PLAN_SHARE = 0.3  # a plan goes stale with every match, so more of it earns less
_FLOW_REQUESTS, _FLOW_TICKS = 20_000, 1_200  # on which the numbers of `flow` are compared
_FLOW_STEP, _MOST_FLOW_STEPS = 1.6, 2
_DAMPING = 2.0
_OWN_KNOT, _OWN_SLOPE = 0.5, 0.3
"""The scales of a place's own terms. Under damping, smaller ones lean more on the shared terms."""


def _fit_worth(policy: Policy, train: Episodes, seed: int) -> Policy:
    return _best_fit(policy, train, seed, [ENDING])


@remembered
def _fit_supply(policy: Policy, train: Episodes, seed: int) -> Policy:
    return _best_fit(policy, train, seed, list(range(SLOPES)))


def _fit_lookahead(policy: Policy, train: Episodes, seed: int) -> Policy:
    policy = _fit_supply(policy, train, seed)
    trips = trips_as_arrays(trips_by_time_of_day(spread_days(train)))
    return replace(policy, fitted={**policy.fitted, **trips}).with_settings(plan_share=_PLAN_SHARE)


def _fit_flow(policy: Policy, train: Episodes, _seed: int) -> Policy:
    """Raise or lower each of its numbers in turn, for as long as that earns more on some training days."""
    affordable = _FLOW_TICKS / ticks_an_episode(train, policy.problem) * train.arrival_counts.mean()
    days = spread_days(train, int(min(affordable, _FLOW_REQUESTS)))
    best = with_forecast(policy, train)
    best = best.with_settings(horizon=_HORIZONS[-1], plan_share=1.0, **FLOW_NUMBERS)
    best_value = rollout_dispatch(best, days).value.sum()
    for name in FLOW_NUMBERS:
        for factor in (_FLOW_STEP, 1 / _FLOW_STEP):
            for _ in range(_MOST_FLOW_STEPS):
                other = best.with_settings(**{name: best.settings[name] * factor})
                if (value := rollout_dispatch(other, days).value.sum()) <= best_value:
                    break
                best, best_value = other, value
            if best.settings[name] != FLOW_NUMBERS[name]:
                break
    return best


class Samples(NamedTuple):
    """Vehicles as they stood after some decisions, in random order."""

    states: np.ndarray  # STATE, with the table's worth
    rows: np.ndarray  # their features
    target: Floats  # what each vehicle turned out to be worth


def _best_fit(policy: Policy, train: Episodes, seed: int, features: list[int]) -> Policy:
    """Lengthen the horizon for as long as that earns more on the training days."""
    blank, days = with_demand(policy, train), spread_days(train, _TRIAL_REQUESTS)
    best, best_value = blank, -math.inf
    for horizon in _HORIZONS:
        fitted = _fitted(blank.with_settings(horizon=horizon), train, seed, features)
        value = rollout_dispatch(fitted, days).value.sum()
        if value <= best_value:
            break
        best, best_value = fitted, value
    return best


def _fitted(policy: Policy, train: Episodes, seed: int, features: list[int]) -> Policy:
    """Play with the table, move it towards what the vehicles then earned, and repeat."""
    from scipy.sparse.linalg import lsqr

    train = spread_days(train)
    run, random = BootstrapDays(policy, train), np.random.default_rng(seed)
    places, knots = policy.fitted["worth"].shape
    terms = _Terms(places, knots, features)
    days_a_round = min(len(train), max(1, round(_REQUESTS_A_ROUND / max(train.arrival_counts.mean(), 1.0))))
    numbers = np.zeros(terms.count)
    for done in range(_ROUNDS):
        samples = sample_worths(run, run.draw_days(days_a_round, random), _MOST_TRANSITIONS, random)
        weight = samples.states["weight"].sum()
        if not weight:
            continue
        error = samples.target - samples.states["worth"]
        step = min(1.0, _FULL_STEPS * _ROUNDS / (done + 1)) ** 2
        numbers += step * lsqr(terms.matrix(samples), error, damp=_DAMPING, iter_lim=25)[0]
        policy = replace(policy, fitted={**policy.fitted, **terms.arrays(numbers)})
        policy = policy.with_settings(usual_worth=float(samples.states["worth"].sum() / weight))
        run.scorer = pack_scorer(policy, train, run.travel)
    return policy


def sample_worths(run: BootstrapDays, jobs: np.ndarray, most: int, random: np.random.Generator) -> Samples:
    """Roll out newly drawn `jobs` once each, and follow at `most` so many vehicles to their next jobs."""
    first_vehicle = offsets(jobs["size"])[:-1].repeat(jobs["stop"] - jobs["next"])
    run.transitions = transitions = make_transitions(len(run.log))
    run.advance(jobs)

    seen = random.permutation(np.flatnonzero(transitions.states["vehicle"] != NONE))[:most]
    entry, which = np.divmod(seen, 2)
    states, choice, time = transitions.states[entry, which], run.log["choice"], run.requests["time"]
    taker = np.where(choice == SKIP, NONE, first_vehicle + choice)
    next_job = _next_jobs(taker, first_vehicle[entry] + states["vehicle"], entry)
    delay = np.abs(time[next_job] - time[entry]) * run.scorer.table.fading / run.scorer.table.job_time
    target = np.where(next_job == NONE, 0.0, transitions.return_to_go[next_job] * np.exp(-delay))
    return Samples(states, transitions.rows[entry, which], target)


def _next_jobs(taker: Offsets, vehicle: Offsets, after: Offsets) -> Offsets:
    """For each vehicle, the first entry later than `after` that it took, or NONE."""
    count = len(taker)
    keys = np.append(np.sort(taker * count + np.arange(count)), np.iinfo(np.int64).max)
    found = keys[np.searchsorted(keys, vehicle * count + after, side="right")]
    return np.where(found // max(count, 1) == vehicle, found % max(count, 1), NONE)


class _Terms:
    """Worth = a constant + the place's term + the time's + the place's at that time + slopes x features."""

    def __init__(self, places: int, knots: int, features: list[int]) -> None:
        self._places, self._knots, self._features = places, knots, features
        self._starts = offsets([1, places, knots, places * knots, len(features), places * len(features)])
        self.count = int(self._starts[-1])

    def matrix(self, samples: Samples) -> object:
        """[samples, count] how much each term adds to each sample's worth."""
        from scipy.sparse import csr_array

        states, features = samples.states, samples.rows[:, self._features]
        place, each_feature = states["place"][:, None], np.arange(len(self._features))
        knots = (states["knot"][:, None] + [0, 1]) % self._knots
        shares, one = np.column_stack((1 - states["between"], states["between"])), np.ones(place.shape)
        terms = (
            (0 * place, one),
            (place, one),
            (knots, shares),
            (place * self._knots + knots, _OWN_KNOT * shares),
            (0 * place + each_feature, features),
            (place * len(each_feature) + each_feature, _OWN_SLOPE * features),
        )
        columns = np.hstack([start + index for start, (index, _) in zip(self._starts, terms, strict=False)])
        amounts = np.hstack([amount for _, amount in terms]) * states["weight"][:, None]
        row_starts = np.arange(len(states) + 1) * columns.shape[1]
        return csr_array((amounts.ravel(), columns.ravel(), row_starts), shape=(len(states), self.count))

    def arrays(self, numbers: Floats) -> dict[str, Floats]:
        constant, of_place, of_knot, own_knots, shared, own_slopes = np.split(numbers, self._starts[1:-1])
        slopes = np.zeros((self._places, SLOPES))
        slopes[:, self._features] = shared + _OWN_SLOPE * own_slopes.reshape(self._places, -1)
        worth = constant + of_place[:, None] + of_knot + _OWN_KNOT * own_knots.reshape(self._places, -1)
        return {"worth": worth, "slopes": slopes}


def _fit_rule(rule: Rule, policy: Policy, train: Episodes, seed: int) -> Policy:
    """Every rule remembers the city, so that it can dispatch live."""
    policy = with_city(policy, train)
    if policy.name == "planned":  # which can also play with no training data
        return with_fares(with_rates(policy, train), train)
    return policy if rule.fit is None else rule.fit(policy, train, seed)


_NEEDS = (Trait.PLACES,)


RULE_BOOK = RuleBook(
    {
        "greedy": Rule("Takes the vehicle of largest positive gain.", None, _NEEDS),
        "nearest": Rule(
            "Takes the vehicle that picks up soonest, of those with a positive gain.", None, _NEEDS
        ),
        "worth": Rule(
            "Adds to each gain the change in the vehicle's worth, by place and time of day.",
            _fit_worth,
            _NEEDS,
            ignores=Trait.MOVES,
        ),
        "supply": Rule(
            "Like worth, but a vehicle is worth less the more others are at or bound for its place.",
            _fit_supply,
            _NEEDS,
            ignores=Trait.MOVES,
        ),
        "lookahead": Rule(
            "Like supply, but also prices vehicles by their flow through futures sampled from past trips.",
            _fit_lookahead,
            _NEEDS,
            ignores=Trait.MOVES,
        ),
        "planned": Rule(
            "Like nearest, but at each tick it sends idle vehicles to where the next requests are likeliest.",
            None,
            (*_NEEDS, Trait.MOVES),
        ),
        "flow": Rule(
            "Like planned, at today's pace. It also turns down poor trips when few vehicles are idle.",
            _fit_flow,
            (*_NEEDS, Trait.MOVES),
        ),
    },
    _fit_rule,
)
