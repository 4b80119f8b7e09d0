"""Stress tests: every policy on altered copies of a sample of the test split."""

from dataclasses import dataclass, replace

import numpy as np

from matchwright.backtest.players import Mapper, Player, in_turn
from matchwright.backtest.plays import Plays
from matchwright.backtest.sampling import sample_indices, sizes
from matchwright.backtest.statistics import ratios
from matchwright.backtest.stress.alterations import scaled_down
from matchwright.backtest.stress.scenarios import SCENARIOS
from matchwright.episodes.arrays import Episodes, Floats, Offsets, owners
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.simulator.optimum import Optima, needs_integer_programme, solve_optima

_MOST_SIZE = 100_000
# Even the bound of an integer programme costs many times what an assignment does.
_MOST_PROGRAMMES, _MOST_PROGRAMME_SIZE = 20, 10_000


@dataclass(frozen=True)
class StressResult:
    name: str
    description: str
    episodes: Episodes
    optima: Optima
    spikes: Offsets  # edges whose value counts neither for a policy nor for the optimum
    ratios: dict[str, Floats | None]  # by policy, for each episode; None where it cannot play

    @property
    def exact(self) -> bool:
        return bool(self.optima.exact.all())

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
        optimum = self.optima.value - np.bincount(episode, spike, len(episodes))
        # What is left of an optimum that was only the spike is rounding.
        return ratios(earned, np.where(optimum > 1e-9 * self.optima.value, optimum, 0.0))

    def mean_ratios(self) -> dict[str, float | None]:
        return {name: None if ratio is None else float(ratio.mean()) for name, ratio in self.ratios.items()}


@dataclass(frozen=True)
class Stress:
    episodes: int
    share: float  # of its arrivals and capacities, which an episode too large to stress whole has kept
    results: tuple[StressResult, ...]  # the first is the sample unchanged

    def hardest(self, name: str) -> StressResult | None:
        played = [
            (mean, index)
            for index, result in enumerate(self.results)
            if index and (mean := result.mean_ratios().get(name)) is not None
        ]
        return self.results[min(played)[1]] if played else None


def run_stress_tests(plays: Plays, most_episodes: int, mapper: Mapper = in_turn) -> Stress | None:
    if not most_episodes or not plays.players:
        return None
    problem, most_size = plays.problem, _MOST_SIZE
    if _is_slow_to_bound(plays):
        most_episodes, most_size = min(most_episodes, _MOST_PROGRAMMES), _MOST_PROGRAMME_SIZE
    sample = plays.episodes.take(sample_indices(plays.episodes, most_episodes, most_size))
    share = min(1.0, most_size / max(1, int(sizes(sample).sum())))
    if share < 1:
        sample = scaled_down(sample, share)
    calls = [
        (index, sample, problem, plays.players, plays.seed)
        for index, scenario in enumerate(SCENARIOS)
        if scenario.suits(problem)
    ]
    return Stress(len(sample), share, tuple(mapper(_run_scenario, calls)))


def _is_slow_to_bound(plays: Plays) -> bool:
    # Overlapping topics call for branching too, which only solving reveals.
    if plays.problem.has(Trait.TOPICS) or plays.problem.has(Trait.NEEDS_CLOCK):
        return True
    return needs_integer_programme(plays.episodes, plays.problem)


def _run_scenario(
    index: int, sample: Episodes, problem: Problem, players: dict[str, Player], seed: int
) -> StressResult:
    scenario = SCENARIOS[index]
    altered = scenario.alter(sample, problem, np.random.default_rng([seed, index]))
    spikes = np.flatnonzero(altered.value != sample.value) if scenario.is_spike else np.zeros(0, np.int64)
    optima = solve_optima(altered, problem, bound_only=True)
    result = StressResult(scenario.name, scenario.description, altered, optima, spikes, {})
    return replace(result, ratios={name: result.ratios_of(player, seed) for name, player in players.items()})
