"""Policies on altered copies of some episodes: the stress tests, and the price of safety."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from matchwright.bounds import needs_integer_programme, solve_optima
from matchwright.bounds.optima import ratios
from matchwright.data.arrays import Episodes, Floats, Offsets, owners
from matchwright.errors import InputError
from matchwright.evaluation import alterations as alter
from matchwright.evaluation.environments import dispatch, matching, specifics
from matchwright.evaluation.progress import Mapper, in_turn
from matchwright.evaluation.rollouts import Player, Rollouts, sample_indices, sizes
from matchwright.plugins import is_import_path
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem, Trait

_MOST_SIZE = 100_000
# Even the bound of an integer programme costs many times what an assignment does.
_MOST_PROGRAMMES, _MOST_PROGRAMME_SIZE = 20, 10_000
# Against greedy nothing is solved, so a large fleet's day stays whole.
_MOST_AGAINST_GREEDY, _MOST_SIZE_AGAINST_GREEDY = 20, 150_000
_MOST_WITH_MOVES = 4  # ticks make an episode many times slower to play
_MOST_SCREENED_SIZE = 50_000
_MOST_GUARDED, _MOST_GUARDED_SIZE = 2_000, 1_000_000

_COLLAPSE = 0.8
"""A policy has collapsed in a test if it earns less than this share of what the yardstick rule does."""

_Alteration = Callable[[Episodes, Problem, Generator], Episodes]


@dataclass(frozen=True)
class Scenario:
    """A stress test, with the traits that it `needs` of a problem and one that rules it out."""

    name: str
    description: str
    alter: _Alteration
    needs: tuple[Trait, ...] = ()
    unless: Trait | None = None

    def suits(self, problem: Problem) -> bool:
        return not problem.lacks(self.needs) and not (self.unless and problem.has(self.unless))


def scaled_down(episodes: Episodes, problem: Problem, share: float) -> Episodes:
    """An evenly spaced share of each episode's arrivals, and that share of its capacities or vehicles."""
    thinned = alter.with_arrivals(episodes, *alter.evenly_spaced(episodes.arrival_start, share))
    smaller = specifics(problem).keep_supply(thinned, share, bool(np.all(episodes.use == 1)))
    return alter.announced(smaller, episodes, share)


def _size(resources: float, arrivals: float) -> _Alteration:
    """Factors on both, as the policy expects. Resources are halved or doubled."""

    def change(episodes: Episodes, problem: Problem, random: Generator) -> Episodes:
        if resources < 1:
            episodes = specifics(problem).keep_resources(episodes, resources)
        if arrivals != 1:
            episodes = alter.resized(episodes, arrivals, random)
        return alter.double_resources(episodes, random) if resources > 1 else episodes

    return change


def _volume(factor: float) -> _Alteration:
    def change(episodes: Episodes, problem: Problem, random: Generator) -> Episodes:
        if factor < 1:
            return scaled_down(episodes, problem, factor)
        return alter.scaled(alter.resized(episodes, factor, random), factor, "capacity", "minimum")

    return change


def _arrivals(factor: float) -> _Alteration:
    return lambda episodes, problem, random: alter.scale_arrivals(episodes, factor, random)


def _values(factor: float) -> _Alteration:
    return lambda episodes, problem, random: alter.scale_values(episodes, problem, factor)


def _uneven(episodes: Episodes, problem: Problem, random: Generator) -> Episodes:
    return specifics(problem).uneven_values(
        episodes, problem, lambda count: 2 ** random.uniform(-1, 1, count)
    )


def _slower(episodes: Episodes, *_: object) -> Episodes:
    return alter.scaled(episodes, 1.3, "duration", "actual_duration", "trip_duration", "travel_duration")


def _overrun(episodes: Episodes, *_: object) -> Episodes:
    actual = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
    return alter.scaled(replace(episodes, actual_duration=actual), 1.3, "actual_duration")


_EDGES, _JOBS, _PLACES = (Trait.LISTED_EDGES,), (Trait.DURATIONS,), (Trait.PLACES,)
_VALUED, _ANY_ORDER = (Trait.EDGE_VALUES, Trait.SINGLE_RESOURCES), (Trait.REORDERABLE,)

SCENARIOS = (
    Scenario("Unchanged", "The sample as it is, for reference.", _size(1, 1)),
    Scenario("Half the size", "Half the resources and half the arrivals.", _size(0.5, 0.5)),
    Scenario("Twice the size", "Twice the resources and the arrivals.", _size(2, 2), unless=Trait.BUNDLES),
    Scenario("Half the resources", "The same arrivals compete for less.", _size(0.5, 1)),
    Scenario("Twice the resources", "As many new ones as old.", _size(2, 1), unless=Trait.BUNDLES),
    Scenario("More than forecast", "50% more arrivals than the policy expects.", _arrivals(1.5)),
    Scenario("Fewer than forecast", "Half the arrivals that the policy expects.", _arrivals(0.5)),
    Scenario("Half the volume", "Half the arrivals, and half of each capacity.", _volume(0.5), _EDGES),
    Scenario("Twice the volume", "Twice the arrivals, and twice each capacity.", _volume(2), _EDGES),
    Scenario("Values tripled", "Every value is 3 times as high.", _values(3)),
    Scenario("Values up 50%", "Every value is 50% higher.", _values(1.5)),
    Scenario("Values down 30%", "Every value is 30% lower.", _values(0.7)),
    Scenario("Values down 70%", "Every value is 70% lower.", _values(0.3)),
    Scenario(
        "Values uneven", "Those of each resource, topic or origin move by up to a factor of 2.", _uneven
    ),
    Scenario(
        "A spike",
        f"One early value in each episode is {matching.SPIKE} times the usual. That value is not counted.",
        matching.add_spike,
        needs=(*_VALUED, Trait.ONLY_GAINS),
        unless=Trait.USE_IS_VALUE,  # no budget could pay it
    ),
    Scenario(
        "Illegal edges",
        f"Arrivals offer {matching.SPIKE} times the usual value to a new resource that has no capacity.",
        matching.add_illegal_edges,
        _VALUED,
    ),
    Scenario("Cheapest first", "The most valuable arrivals come last.", matching.cheapest_first, _ANY_ORDER),
    Scenario(
        "Flexible first", "Those with the fewest options come last.", matching.flexible_first, _ANY_ORDER
    ),
    Scenario("A resource lost", "The one most in demand is closed.", matching.lose_resource, _EDGES),
    Scenario("Longer jobs", "Every job takes 30% longer, as the policy is told.", _slower, _JOBS),
    Scenario("Jobs overrun", "Every job takes 30% longer than the policy is told.", _overrun, _JOBS),
    Scenario("Slower roads", "Every drive, empty or loaded, takes 30% longer.", _slower, _PLACES),
    Scenario("Demand reversed", "Every request goes the other way.", dispatch.reverse_demand, _PLACES),
)


@dataclass(frozen=True)
class StressResult:
    """One scenario's altered episodes, and how each policy did in them."""

    name: str
    description: str
    episodes: Episodes
    reference: Floats  # [E] what ratios divide by: the optimum, a bound on it, or greedy's value
    exact: bool  # the reference is the optimum itself
    spikes: Offsets  # edges whose value counts neither for a policy nor for the reference
    ratios: dict[str, Floats] = field(default_factory=dict)  # [E] by policy
    failures: dict[str, str] = field(default_factory=dict)  # by policy that cannot play, why

    def with_players(self, players: Mapping[str, Player], seed: int) -> "StressResult":
        """The result with these players' ratios in place of its own."""
        result = replace(self, ratios={}, failures={})
        for name, player in players.items():
            try:
                result.ratios[name] = self._ratios(player, seed)
            except InputError as error:
                result.failures[name] = str(error)
            except Exception as error:
                # A user's code may know only the real resources, and these episodes have new ones.
                if not any(map(_runs_own_code, player.versions)):
                    raise
                result.failures[name] = f"{type(error).__name__}: {error}"
        return result

    def mean(self, name: str) -> float | None:
        """The policy's mean ratio, or None if it did not play."""
        return float(self.ratios[name].mean()) if name in self.ratios else None

    def mean_of(self, player: Player, seed: int) -> float | None:
        """The same for a further player."""
        return self.with_players({"": player}, seed).mean("")

    def _ratios(self, player: Player, seed: int) -> Floats:
        episodes, outcome = self.episodes, player.rollout(self.episodes, seed)
        arrival = owners(episodes.edge_start)[self.spikes]
        episode, spike = owners(episodes.arrival_start)[arrival], episodes.value[self.spikes]
        is_taken = outcome.choice[arrival] == episodes.edge_resource[self.spikes]
        earned = outcome.value - np.bincount(episode, spike * is_taken, len(episodes))
        reference = self.reference - np.bincount(episode, spike, len(episodes))
        # What is left of a reference that was only the spike is rounding.
        return ratios(earned, np.where(np.abs(reference) > 1e-9 * np.abs(self.reference), reference, 0.0))


@dataclass(frozen=True)
class Stress:
    """All the stress tests of a backtest."""

    episodes: int
    share: float  # of its arrivals and capacities, which an episode too large to stress whole has kept
    results: tuple[StressResult, ...]  # the first is the sample unchanged
    yardstick: str | None  # the rule that ratios divide by, in place of hindsight

    def hardest(self, name: str) -> StressResult | None:
        """The test in which the policy `name` has its lowest mean ratio."""
        played = [result for result in self.results[1:] if name in result.ratios]
        return min(played, key=lambda result: result.ratios[name].mean(), default=None)


def run_stress_tests(rollouts: Rollouts, most_episodes: int, mapper: Mapper = in_turn) -> Stress | None:
    """Every player in every scenario that suits the problem, on a sample of the episodes."""
    if not most_episodes or not rollouts.players:
        return None
    problem, most, size, yardstick = rollouts.problem, most_episodes, _MOST_SIZE, None
    if not problem.has(Trait.CAPACITY_ONLY_FALLS):
        # Hindsight then gives only a bound: slow to find, and looser in some tests.
        most, size, yardstick = _most_against_greedy(problem), _MOST_SIZE_AGAINST_GREEDY, problem.yardstick
    elif problem.has(Trait.TOPICS) or needs_integer_programme(rollouts.episodes, problem):
        # Overlapping topics call for branching too, which only solving reveals.
        most, size = _MOST_PROGRAMMES, _MOST_PROGRAMME_SIZE
    sample, share = _sample(rollouts.episodes, problem, min(most, most_episodes), size)
    calls = [
        (index, sample, problem, rollouts.players, rollouts.seed, yardstick) for index in _suited(problem)
    ]
    return Stress(len(sample), share, tuple(mapper(_run_scenario, calls)), yardstick)


def find_collapse(policy: Policy, past: Episodes, seed: int) -> str | None:
    """The first stress test of some `past` episodes in which the policy earns far less than greedy."""
    problem, players = policy.problem, {"": Player((policy,))}
    sample, _ = _sample(past, problem, _most_against_greedy(problem), _MOST_SCREENED_SIZE)
    for index in _suited(problem)[1:]:
        result = _run_scenario(index, sample, problem, players, seed, problem.yardstick)
        if (mean := result.mean("")) is not None and mean < _COLLAPSE:
            return result.name
    return None


def _most_against_greedy(problem: Problem) -> int:
    return _MOST_WITH_MOVES if problem.has(Trait.MOVES) else _MOST_AGAINST_GREEDY


def _suited(problem: Problem) -> list[int]:
    return [index for index, scenario in enumerate(SCENARIOS) if scenario.suits(problem)]


def _sample(
    episodes: Episodes, problem: Problem, most_episodes: int, most_size: int
) -> tuple[Episodes, float]:
    """An episode that is too large by itself keeps a share of its arrivals, which is returned too."""
    sample = episodes.take(sample_indices(episodes, most_episodes, most_size))
    share = min(1.0, most_size / max(1, int(sizes(sample).sum())))
    return scaled_down(sample, problem, share) if share < 1 else sample, share


def _runs_own_code(policy: Policy) -> bool:
    return is_import_path(policy.name) or (policy.guard is not None and _runs_own_code(policy.guard.expert))


def _run_scenario(
    index: int,
    sample: Episodes,
    problem: Problem,
    players: dict[str, Player],
    seed: int,
    yardstick: str | None,
) -> StressResult:
    scenario, spikes = SCENARIOS[index], np.zeros(0, np.int64)
    episodes = scenario.alter(sample, problem, np.random.default_rng([seed, index]))
    if scenario.alter is matching.add_spike:
        spikes = np.flatnonzero(episodes.value != sample.value)
    if yardstick:
        reference, exact = rollout(fit_rule(yardstick, problem, None), episodes).value, False
    else:
        optima = solve_optima(episodes, problem, bound_only=True)
        reference, exact = optima.value, bool(optima.exact.all())
    result = StressResult(scenario.name, scenario.description, episodes, reference, exact, spikes)
    return result.with_players(players, seed)


@dataclass(frozen=True)
class SafetyPoint:
    """The selected policy under a guard of one rho."""

    rho: float
    value: float
    ratio: float
    worst_ratio: float
    worst_against_expert: float  # the least of our value over the expert's
    stressed_ratio: float | None  # the mean in the stress test given
    overridden: float  # the share of arrivals


@dataclass(frozen=True)
class PriceOfSafety:
    """What the guard costs and what it saves, as rho grows."""

    expert: str
    slack: float
    episodes: int
    points: tuple[SafetyPoint, ...]  # from rho 0, which is no guard


def measure_price_of_safety(
    rollouts: Rollouts,
    selected: str,
    rhos: tuple[float, ...],
    settings: GuardSettings,
    train: Episodes | None,
    stressed: StressResult | None = None,
) -> PriceOfSafety | None:
    """Roll out one policy under guards of several strengths, without training it again.

    A policy with no guard gets that of `settings`, with the maxima of `train` or else of these episodes.
    """
    if not rhos or selected not in rollouts.players or not rollouts.problem.has(Trait.HAS_RESERVE):
        return None
    player = rollouts.players[selected]
    guard = player.latest.guard
    if guard is None:
        known = rollouts.policies.get(settings.expert)
        expert = known or fit_rule(settings.expert, rollouts.problem, train, rollouts.seed)
        guard = make_guard(settings, expert, train or rollouts.episodes)
    which = sample_indices(rollouts.episodes, _MOST_GUARDED, _MOST_GUARDED_SIZE)
    sample = rollouts.episodes if len(which) == len(rollouts.episodes) else rollouts.episodes.take(which)
    experts = player.changed(lambda policy: (policy.guard or guard).expert)
    expert_value = experts.rollout(sample, rollouts.seed).value

    points = []
    for rho in sorted({0.0, guard.rho, *rhos}):
        safe = player.changed(partial(_at_rho, guard=guard, rho=rho))
        outcome = safe.rollout(sample, rollouts.seed)
        ratio = ratios(outcome.value, rollouts.optima.value[which])
        points.append(
            SafetyPoint(
                rho=rho,
                value=float(outcome.value.mean()),
                ratio=float(ratio.mean()),
                worst_ratio=float(ratio.min()),
                worst_against_expert=float(ratios(outcome.value, expert_value).min()),
                stressed_ratio=stressed.mean_of(safe, rollouts.seed) if stressed else None,
                overridden=int(np.count_nonzero(outcome.overridden)) / max(1, len(outcome.overridden)),
            )
        )
    return PriceOfSafety(guard.expert.name, guard.slack, len(which), tuple(points))


def _at_rho(policy: Policy, guard: Guard, rho: float) -> Policy:
    return guarded(policy, replace(policy.guard or guard, rho=rho))
