"""Policies on altered copies of some episodes: the stress tests, and the price of safety."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from matchwright.bounds import needs_integer_programme, solve_optima
from matchwright.data.arrays import Episodes, Floats, Offsets, owners
from matchwright.errors import InputError
from matchwright.evaluation import alterations as alter
from matchwright.evaluation.progress import Mapper, in_turn
from matchwright.evaluation.rollouts import Player, Rollouts, sample_indices, sizes
from matchwright.evaluation.statistics import ratios
from matchwright.plugins import is_import_path
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rollout import Outcome, rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem, Trait

_Alteration = Callable[[Episodes, Problem, Generator], Episodes]


@dataclass(frozen=True)
class Scenario:
    """A stress test, with the traits that it `needs` of a problem and those that rule it out."""

    name: str
    description: str
    alter: _Alteration
    needs: tuple[Trait, ...] = ()
    unless: tuple[Trait, ...] = ()
    is_spike: bool = False  # the values that it changes are not counted

    def suits(self, problem: Problem) -> bool:
        return not problem.lacks(self.needs) and not any(map(problem.has, self.unless))


def _values(factor: float) -> _Alteration:
    return lambda episodes, problem, random: alter.scale_values(episodes, problem, factor)


def _arrivals(factor: float) -> _Alteration:
    return lambda episodes, problem, random: alter.scale_arrivals(episodes, factor, random)


def _twice_the_volume(episodes: Episodes, problem: Problem, random: Generator) -> Episodes:
    return replace(alter.resized(episodes, 2, random).with_minimums_times(2), capacity=2 * episodes.capacity)


SCENARIOS = (
    Scenario("Unchanged", "The sample as it is, for reference.", lambda episodes, problem, random: episodes),
    Scenario(
        "Half the size",
        "Half the resources and half the arrivals.",
        lambda episodes, problem, random: alter.resized(alter.keep_resources(episodes, 0.5), 0.5, random),
    ),
    Scenario(
        "Twice the size",
        "Twice the arrivals, and as many new resources as old.",
        lambda episodes, problem, random: alter.double_resources(alter.resized(episodes, 2, random), random),
        unless=(Trait.BUNDLES,),
    ),
    Scenario(
        "Half the resources",
        "The same arrivals compete for less.",
        lambda episodes, problem, random: alter.keep_resources(episodes, 0.5),
    ),
    Scenario(
        "Twice the resources",
        "The same arrivals, and as many new resources as old.",
        lambda episodes, problem, random: alter.double_resources(episodes, random),
        unless=(Trait.BUNDLES,),
    ),
    Scenario("More than forecast", "50% more arrivals than the policy expects.", _arrivals(1.5)),
    Scenario("Fewer than forecast", "Half the arrivals that the policy expects.", _arrivals(0.5)),
    Scenario(
        "Half the volume",
        "Half the arrivals, and half of each capacity.",
        lambda episodes, problem, random: alter.scaled_down(episodes, 0.5),
        needs=(Trait.LISTED_EDGES,),
    ),
    Scenario(
        "Twice the volume",
        "Twice the arrivals, and twice each capacity.",
        _twice_the_volume,
        needs=(Trait.LISTED_EDGES,),
    ),
    Scenario("Values tripled", "Every value is 3 times as high.", _values(3)),
    Scenario("Values up 50%", "Every value is 50% higher.", _values(1.5)),
    Scenario("Values down 30%", "Every value is 30% lower.", _values(0.7)),
    Scenario("Values down 70%", "Every value is 70% lower.", _values(0.3)),
    Scenario(
        "Values uneven",
        "The values of each resource, topic or origin move by up to a factor of 2.",
        alter.shift_values_unevenly,
    ),
    Scenario(
        "A spike",
        f"One early value in each episode is {alter.SPIKE} times the usual. That value is not counted.",
        alter.add_spike,
        needs=(Trait.EDGE_VALUES, Trait.SINGLE_RESOURCES, Trait.ONLY_GAINS),
        unless=(Trait.USE_IS_VALUE,),  # no budget could pay it
        is_spike=True,
    ),
    Scenario(
        "Illegal edges",
        f"Arrivals offer {alter.SPIKE} times the usual value to a new resource that has no capacity.",
        lambda episodes, problem, random: alter.add_illegal_edges(episodes, problem),
        needs=(Trait.EDGE_VALUES, Trait.SINGLE_RESOURCES),
    ),
    Scenario(
        "Cheapest first",
        "Hostile order: the most valuable arrivals come last.",
        lambda episodes, problem, random: alter.cheapest_first(episodes, problem),
        needs=(Trait.REORDERABLE,),
    ),
    Scenario(
        "Flexible first",
        "Hostile order: arrivals with the fewest options come last.",
        lambda episodes, problem, random: alter.flexible_first(episodes),
        needs=(Trait.REORDERABLE,),
    ),
    Scenario(
        "A resource lost",
        "The one most in demand is closed from the start.",
        lambda episodes, problem, random: alter.lose_resource(episodes, problem),
        needs=(Trait.LISTED_EDGES,),
    ),
    Scenario(
        "Longer jobs",
        "Every job takes 30% longer, as the policy is told.",
        lambda episodes, problem, random: alter.scale_durations(episodes, 1.3),
        needs=(Trait.DURATIONS,),
    ),
    Scenario(
        "Jobs overrun",
        "Every job takes 30% longer than the policy is told.",
        lambda episodes, problem, random: alter.overrun(episodes, 1.3),
        needs=(Trait.DURATIONS,),
    ),
    Scenario(
        "Slower roads",
        "Every drive, empty or loaded, takes 30% longer.",
        lambda episodes, problem, random: alter.scale_durations(episodes, 1.3),
        needs=(Trait.PLACES,),
    ),
    Scenario(
        "Demand reversed",
        "Every request goes the other way.",
        lambda episodes, problem, random: replace(
            episodes, origin=episodes.destination, destination=episodes.origin
        ),
        needs=(Trait.PLACES,),
    ),
)


_MOST_SIZE = 100_000
# Even the bound of an integer programme costs many times what an assignment does.
_MOST_PROGRAMMES, _MOST_PROGRAMME_SIZE = 20, 10_000
# Against greedy nothing is solved, so a large fleet's day stays whole.
_MOST_AGAINST_GREEDY, _MOST_SIZE_AGAINST_GREEDY = 20, 150_000
_MOST_WITH_MOVES = 4  # ticks make an episode many times slower to play

_COLLAPSE = 0.8
"""A policy has collapsed in a test if it earns less than this share of what the yardstick rule does."""
_MOST_SCREENED, _MOST_SCREENED_SIZE = 20, 50_000


@dataclass(frozen=True)
class StressResult:
    """One scenario's altered episodes, and how each policy did in them."""

    name: str
    description: str
    episodes: Episodes
    reference: Floats  # [E] what ratios divide by: the optimum, a bound on it, or greedy's value
    exact: bool  # the reference is the optimum itself
    spikes: Offsets  # edges whose value counts neither for a policy nor for the reference
    ratios: dict[str, Floats | None] = field(default_factory=dict)  # by policy; None where it cannot play
    failures: dict[str, str] = field(default_factory=dict)  # by policy, why it cannot

    def with_players(self, players: Mapping[str, Player], seed: int) -> "StressResult":
        """The result with these players' ratios in place of its own."""
        found: dict[str, Floats | None] = dict.fromkeys(players)
        failures = {}
        for name, player in players.items():
            try:
                found[name] = self._ratios(player.rollout(self.episodes, seed))
            except InputError as error:
                failures[name] = str(error)
            except Exception as error:
                # A user's code may know only the real resources, and these episodes have new ones.
                if not any(map(_runs_own_code, player.versions)):
                    raise
                failures[name] = f"{type(error).__name__}: {error}"
        return replace(self, ratios=found, failures=failures)

    def ratios_of(self, player: Player, seed: int) -> Floats | None:
        """[E] the player's ratios, or None if it cannot play these episodes."""
        return self.with_players({"": player}, seed).ratios[""]

    def _ratios(self, outcome: Outcome) -> Floats:
        episodes = self.episodes
        arrival = owners(episodes.edge_start)[self.spikes]
        episode = owners(episodes.arrival_start)[arrival]
        spike = episodes.value[self.spikes]
        is_taken = outcome.choice[arrival] == episodes.edge_resource[self.spikes]
        earned = outcome.value - np.bincount(episode, spike * is_taken, len(episodes))
        reference = self.reference - np.bincount(episode, spike, len(episodes))
        # What is left of a reference that was only the spike is rounding.
        return ratios(earned, np.where(np.abs(reference) > 1e-9 * np.abs(self.reference), reference, 0.0))

    def mean_ratios(self) -> dict[str, float | None]:
        return {name: None if ratio is None else float(ratio.mean()) for name, ratio in self.ratios.items()}


@dataclass(frozen=True)
class Stress:
    """All the stress tests of a backtest."""

    episodes: int
    share: float  # of its arrivals and capacities, which an episode too large to stress whole has kept
    results: tuple[StressResult, ...]  # the first is the sample unchanged
    is_against_greedy: bool
    yardstick: str = "greedy"  # the rule that this then means

    def hardest(self, name: str) -> StressResult | None:
        """The test in which the policy `name` has its lowest mean ratio."""
        played = [result for result in self.results[1:] if result.ratios.get(name) is not None]
        return min(played, key=lambda result: result.mean_ratios()[name] or 0.0, default=None)


def run_stress_tests(rollouts: Rollouts, most_episodes: int, mapper: Mapper = in_turn) -> Stress | None:
    """Every player in every scenario that suits the problem.

    Args:
        rollouts: The players, and the episodes to take a sample of.
        most_episodes: In that sample. With 0 nothing is tested.
        mapper: Makes a call for each scenario.
    """
    if not most_episodes or not rollouts.players:
        return None
    problem = rollouts.problem
    sample, share = _sample(rollouts.episodes, *_limits(rollouts, most_episodes))
    calls = [(index, sample, problem, rollouts.players, rollouts.seed) for index in _suited(problem)]
    results = tuple(mapper(_run_scenario, calls))
    return Stress(len(sample), share, results, _is_against_greedy(problem), problem.yardstick)


def find_collapse(policy: Policy, episodes: Episodes, seed: int) -> str | None:
    """The first stress test in which the policy earns far less than greedy, if there is one.

    Args:
        policy: What to test.
        episodes: A small sample of them is altered. For a selection, they must be past ones.
        seed: For the alterations, and for rules that draw lots.
    """
    most = _MOST_WITH_MOVES if policy.problem.has(Trait.MOVES) else _MOST_SCREENED
    sample, _ = _sample(episodes, most, _MOST_SCREENED_SIZE)
    for index in _suited(policy.problem)[1:]:
        result = _altered(index, sample, policy.problem, seed, is_against_greedy=True)
        ratio = result.ratios_of(Player((policy,)), seed)
        if ratio is not None and ratio.mean() < _COLLAPSE:
            return result.name
    return None


def _suited(problem: Problem) -> list[int]:
    return [index for index, scenario in enumerate(SCENARIOS) if scenario.suits(problem)]


def _sample(episodes: Episodes, most_episodes: int, most_size: int) -> tuple[Episodes, float]:
    """An episode that is too large by itself keeps a share of its arrivals, which is returned too."""
    sample = episodes.take(sample_indices(episodes, most_episodes, most_size))
    share = min(1.0, most_size / max(1, int(sizes(sample).sum())))
    return alter.scaled_down(sample, share) if share < 1 else sample, share


def _runs_own_code(policy: Policy) -> bool:
    return is_import_path(policy.name) or (policy.guard is not None and _runs_own_code(policy.guard.expert))


def _is_against_greedy(problem: Problem) -> bool:
    """Where resources come back, hindsight gives only a bound: slow to find, and looser in some tests."""
    return not problem.has(Trait.CAPACITY_ONLY_FALLS)


def _limits(rollouts: Rollouts, most_episodes: int) -> tuple[int, int]:
    """The most episodes of the sample, and its largest size."""
    if _is_against_greedy(rollouts.problem):
        most = _MOST_WITH_MOVES if rollouts.problem.has(Trait.MOVES) else _MOST_AGAINST_GREEDY
        return min(most_episodes, most), _MOST_SIZE_AGAINST_GREEDY
    # Overlapping topics call for branching too, which only solving reveals.
    if rollouts.problem.has(Trait.TOPICS) or needs_integer_programme(rollouts.episodes, rollouts.problem):
        return min(most_episodes, _MOST_PROGRAMMES), _MOST_PROGRAMME_SIZE
    return most_episodes, _MOST_SIZE


def _run_scenario(
    index: int, sample: Episodes, problem: Problem, players: dict[str, Player], seed: int
) -> StressResult:
    return _altered(index, sample, problem, seed, _is_against_greedy(problem)).with_players(players, seed)


def _altered(
    index: int, sample: Episodes, problem: Problem, seed: int, is_against_greedy: bool
) -> StressResult:
    scenario = SCENARIOS[index]
    episodes = scenario.alter(sample, problem, np.random.default_rng([seed, index]))
    spikes = np.flatnonzero(episodes.value != sample.value) if scenario.is_spike else np.zeros(0, np.int64)
    if is_against_greedy:
        reference, exact = rollout(fit_rule(problem.yardstick, problem, None), episodes).value, False
    else:
        optima = solve_optima(episodes, problem, bound_only=True)
        reference, exact = optima.value, bool(optima.exact.all())
    return StressResult(scenario.name, scenario.description, episodes, reference, exact, spikes)


_MOST_GUARDED = 2_000
_MOST_GUARDED_SIZE = 1_000_000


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

    Args:
        rollouts: The backtest.
        selected: The policy's name in it.
        rhos: The strengths. No guard, and the policy's own, are always among them.
        settings: The guard, for a policy that has none.
        train: Gives that guard its maxima. By default they are those of the rollouts' episodes.
        stressed: A stress test to play under each guard too.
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
    expert_value = (
        player.changed(lambda policy: (policy.guard or guard).expert).rollout(sample, rollouts.seed).value
    )

    points = []
    for rho in sorted({0.0, guard.rho, *rhos}):
        safe = player.changed(partial(_at_rho, guard=guard, rho=rho))
        outcome = safe.rollout(sample, rollouts.seed)
        under_stress = stressed.ratios_of(safe, rollouts.seed) if stressed else None
        ratio = ratios(outcome.value, rollouts.optima.value[which])
        points.append(
            SafetyPoint(
                rho=rho,
                value=float(outcome.value.mean()),
                ratio=float(ratio.mean()),
                worst_ratio=float(ratio.min()),
                worst_against_expert=float(ratios(outcome.value, expert_value).min()),
                stressed_ratio=None if under_stress is None else float(under_stress.mean()),
                overridden=int(np.count_nonzero(outcome.overridden)) / max(1, len(outcome.overridden)),
            )
        )
    return PriceOfSafety(guard.expert.name, guard.slack, len(which), tuple(points))


def _at_rho(policy: Policy, guard: Guard, rho: float) -> Policy:
    return guarded(policy, replace(policy.guard or guard, rho=rho))
