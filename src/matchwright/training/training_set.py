"""The episodes that a network trains on, and what is worked out from them once."""

from functools import cached_property

from matchwright.data.arrays import Episodes, Floats, Indices
from matchwright.data.measures import counts_matches, spread_sample, without_hopeless_edges
from matchwright.data.resample import resampled, with_other_levels, with_uncertain_lengths
from matchwright.policies.play import play
from matchwright.policies.policy import Guard, Policy
from matchwright.problems import Problem, Trait
from matchwright.training.settings import LearnerSettings

_POOL_EPISODES, _POOL_EDGES = 20_000, 3_000_000


class TrainingSet:
    def __init__(
        self, train: Episodes, problem: Problem, guard: Guard | None, learner: LearnerSettings, seed: int
    ) -> None:
        self.problem = problem
        # Thinning a day of returning resources would change how often they are all busy.
        window = learner.window if problem.has(Trait.CAPACITY_ONLY_FALLS) else None
        pool = resampled(without_hopeless_edges(train, problem), _POOL_EPISODES, _POOL_EDGES, seed, window)
        highest_level = 3.0 if guard is None else 1.0  # a guard assumes that values stay within its maxima
        self.episodes = with_other_levels(pool, problem, learner.variety, highest_level, seed)
        if learner.forecast_noise:
            self.episodes = with_uncertain_lengths(self.episodes, learner.forecast_noise, seed)
        self.expert_choice = None if guard is None else play(guard.expert, self.episodes, seed).choice

    @property
    def edges_each(self) -> float:
        return len(self.episodes.value) / len(self.episodes)

    @property
    def arrivals_each(self) -> float:
        return float(self.episodes.arrival_counts.mean())

    @cached_property
    def greedy_values(self) -> Floats:
        return play(Policy("greedy", self.problem), self.episodes).value

    @cached_property
    def labelled(self) -> tuple[Episodes, Indices]:
        """As many episodes as can be solved in seconds, with their optimal choices."""
        from matchwright.bounds import solve_optima

        is_flow = self.problem.has(Trait.CAPACITY_ONLY_FALLS) and counts_matches(self.episodes, self.problem)
        episodes = spread_sample(self.episodes, 2_000_000 if is_flow else 100_000)
        return episodes, solve_optima(episodes, self.problem).choice
