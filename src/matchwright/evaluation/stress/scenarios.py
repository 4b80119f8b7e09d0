"""The stress tests, each with the traits that it needs of a problem."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from numpy.random import Generator

from matchwright.data.arrays import Episodes
from matchwright.evaluation.stress import alterations as alter
from matchwright.problems import Problem, Trait

_Alteration = Callable[[Episodes, Problem, Generator], Episodes]


@dataclass(frozen=True)
class Scenario:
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
    return replace(alter.resized(episodes, 2, random), capacity=2 * episodes.capacity)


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
        needs=(Trait.EDGE_VALUES,),
        unless=(Trait.USE_IS_VALUE,),  # no budget could pay it
        is_spike=True,
    ),
    Scenario(
        "Illegal edges",
        f"Arrivals offer {alter.SPIKE} times the usual value to a new resource that has no capacity.",
        lambda episodes, problem, random: alter.add_illegal_edges(episodes, problem),
        needs=(Trait.EDGE_VALUES,),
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
