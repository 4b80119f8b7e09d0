"""Roughly how fast a network trains, so that one default budget suits short and long episodes alike."""

from matchwright.data.arrays import Episodes
from matchwright.problems import Problem, Trait
from matchwright.training.settings import NetworkSettings

# Microseconds on one core of an AMD EPYC, fitted to runs of the built-in generators.
_ARRIVAL, _EDGE, _KERNEL_WEIGHT = 0.02, 0.08, 3.5e-5
_RETURNING_ARRIVAL = 0.25  # for keeping the jobs under way, and crediting each choice on its own
_TORCH_ARRIVAL, _TORCH_WEIGHT, _TORCH_CALL = 2.0, 1e-4, 250.0
_GRAPH_OVERHEAD = 1.5  # a pass through the graph costs more than its weights suggest

_SHORT_EPISODE = 150  # arrivals


def trial_seconds(network: NetworkSettings, problem: Problem, arrivals: float) -> float:
    """A trial's default length. On one-shot episodes of few `arrivals`, `price` starts near its ceiling."""
    if problem.has(Trait.MOVES):
        return 1.5
    if problem.environment.learns_slowly:
        return 4.0
    is_one_shot = problem.has(Trait.CAPACITY_ONLY_FALLS)
    return 1.0 if network.network == "price" and is_one_shot and arrivals <= _SHORT_EPISODE else 2.0


def share_of_tuning(problem: Problem) -> float:
    """Before each block of a walk, a network trains on for this share of the steps that made it.

    With moves in the `problem`, new days teach more than tuning does: they show where the rare requests are.
    With returns, what is left to learn is small, and takes many days to tell from noise.
    """
    return 2.0 if problem.has(Trait.MOVES) or problem.has(Trait.DURATIONS) else 1 / 3


def episodes_per_second(network: NetworkSettings, episodes: Episodes, problem: Problem) -> float:
    """How fast one core trains a `network` of matching on these `episodes`."""
    hidden, layers = network.shape
    weights = hidden * (20 + hidden * (layers - 1))
    arrivals, edges = float(episodes.arrival_counts.mean()), len(episodes.value) / len(episodes)
    microseconds = 2.0 + arrivals * _ARRIVAL + edges * _EDGE
    if problem.has(Trait.DURATIONS):
        microseconds += arrivals * _RETURNING_ARRIVAL
    if network.network in ("price", "inv-ff", "inv-ff-hist"):
        microseconds += (edges + arrivals * (network.network != "price")) * weights * _KERNEL_WEIGHT
    else:
        resources = float(episodes.resource_counts.mean())
        passes = arrivals if network.network in ("ff", "ff-hist") else 2 * arrivals + edges
        if network.network == "gnn-hist":
            passes *= _GRAPH_OVERHEAD
        side_by_side = max(8.0, min(512.0, 300_000 / max(edges, 1.0)))
        microseconds += arrivals * (_TORCH_ARRIVAL * resources / 10 + _TORCH_CALL / side_by_side)
        microseconds += passes * weights * _TORCH_WEIGHT
    return 1e6 / microseconds
