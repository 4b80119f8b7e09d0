"""Stress tests: every policy on altered copies of a sample of the test split."""

from dataclasses import dataclass, replace

import numpy as np

from matchwright.bounds import needs_integer_programme, solve_optima
from matchwright.data.arrays import Episodes, Floats, Offsets, owners
from matchwright.errors import InputError
from matchwright.evaluation.players import Mapper, Player, in_turn
from matchwright.evaluation.plays import Plays
from matchwright.evaluation.sampling import sample_indices, sizes
from matchwright.evaluation.statistics import ratios
from matchwright.evaluation.stress.alterations import scaled_down
from matchwright.evaluation.stress.scenarios import SCENARIOS
from matchwright.policies.play import play
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem, Trait

_MOST_SIZE = 100_000
# Even the bound of an integer programme costs many times what an assignment does.
_MOST_PROGRAMMES, _MOST_PROGRAMME_SIZE = 20, 10_000
# Against greedy nothing is solved, so a large fleet's day stays whole.
_MOST_AGAINST_GREEDY, _MOST_SIZE_AGAINST_GREEDY = 20, 150_000


@dataclass(frozen=True)
class StressResult:
    name: str
    description: str
    episodes: Episodes
    reference: Floats  # [E] what ratios divide by: the optimum, a bound on it, or greedy's value
    exact: bool  # the reference is the optimum itself
    spikes: Offsets  # edges whose value counts neither for a policy nor for the reference
    ratios: dict[str, Floats | None]  # by policy, for each episode; None where it cannot play

    def ratios_of(self, player: Player, seed: int) -> Floats | None:
        episodes = self.episodes
        try:
            outcome = player.play(episodes, seed)
        except InputError:
            return None
        arrival = owners(episodes.edge_start)[self.spikes]
        episode = owners(episodes.arrival_start)[arrival]
        spike = episodes.value[self.spikes]
        is_taken = outcome.choice[arrival] == episodes.edge_resource[self.spikes]
        earned = outcome.value - np.bincount(episode, spike * is_taken, len(episodes))
        reference = self.reference - np.bincount(episode, spike, len(episodes))
        # What is left of a reference that was only the spike is rounding.
        return ratios(earned, np.where(reference > 1e-9 * self.reference, reference, 0.0))

    def mean_ratios(self) -> dict[str, float | None]:
        return {name: None if ratio is None else float(ratio.mean()) for name, ratio in self.ratios.items()}


@dataclass(frozen=True)
class Stress:
    episodes: int
    share: float  # of its arrivals and capacities, which an episode too large to stress whole has kept
    results: tuple[StressResult, ...]  # the first is the sample unchanged
    is_against_greedy: bool

    def hardest(self, name: str) -> StressResult | None:
        played = [result for result in self.results[1:] if result.ratios.get(name) is not None]
        return min(played, key=lambda result: result.mean_ratios()[name] or 0.0, default=None)


def run_stress_tests(plays: Plays, most_episodes: int, mapper: Mapper = in_turn) -> Stress | None:
    if not most_episodes or not plays.players:
        return None
    problem = plays.problem
    most_episodes, most_size = _limits(plays, most_episodes)
    sample = plays.episodes.take(sample_indices(plays.episodes, most_episodes, most_size))
    share = min(1.0, most_size / max(1, int(sizes(sample).sum())))
    if share < 1:
        sample = scaled_down(sample, share)
    calls = [
        (index, sample, problem, plays.players, plays.seed)
        for index, scenario in enumerate(SCENARIOS)
        if scenario.suits(problem)
    ]
    return Stress(len(sample), share, tuple(mapper(_run_scenario, calls)), _is_against_greedy(problem))


def _is_against_greedy(problem: Problem) -> bool:
    """Where resources come back, hindsight gives only a bound: slow to find, and looser in some tests."""
    return not problem.has(Trait.CAPACITY_ONLY_FALLS)


def _limits(plays: Plays, most_episodes: int) -> tuple[int, int]:
    """The most episodes of the sample, and its largest size."""
    if _is_against_greedy(plays.problem):
        return min(most_episodes, _MOST_AGAINST_GREEDY), _MOST_SIZE_AGAINST_GREEDY
    # Overlapping topics call for branching too, which only solving reveals.
    if plays.problem.has(Trait.TOPICS) or needs_integer_programme(plays.episodes, plays.problem):
        return min(most_episodes, _MOST_PROGRAMMES), _MOST_PROGRAMME_SIZE
    return most_episodes, _MOST_SIZE


def _reference(episodes: Episodes, problem: Problem) -> tuple[Floats, bool]:
    if _is_against_greedy(problem):
        return play(fit_rule("greedy", problem, None), episodes).value, False
    optima = solve_optima(episodes, problem, bound_only=True)
    return optima.value, bool(optima.exact.all())


def _run_scenario(
    index: int, sample: Episodes, problem: Problem, players: dict[str, Player], seed: int
) -> StressResult:
    scenario = SCENARIOS[index]
    altered = scenario.alter(sample, problem, np.random.default_rng([seed, index]))
    spikes = np.flatnonzero(altered.value != sample.value) if scenario.is_spike else np.zeros(0, np.int64)
    reference, exact = _reference(altered, problem)
    result = StressResult(scenario.name, scenario.description, altered, reference, exact, spikes, {})
    return replace(result, ratios={name: result.ratios_of(player, seed) for name, player in players.items()})
