"""A user's rule: a function from a Request to a resource's id, or None to skip, in any environment."""

from dataclasses import dataclass

from matchwright.data.arrays import SKIP
from matchwright.environments.interface import Environment
from matchwright.errors import InputError
from matchwright.plugins import import_object


@dataclass(frozen=True)
class Offer:
    """A legal match of positive gain."""

    resource: str  # its id
    gain: float  # what the match would earn
    use: float  # the capacity that it would take
    left: float  # of the resource's capacity
    capacity: float
    seen: int  # the resource's earlier edges in this episode
    wait: float = 0.0  # in dispatch: seconds until the pick-up


@dataclass(frozen=True)
class Request:
    """An arrival that has at least one offer."""

    offers: tuple[Offer, ...]  # in the order of the roster
    step: int  # how many arrivals came before
    forecast: int  # how many are expected in all
    seed: int  # the same throughout an episode, for a rule that draws at random


class OwnRule:
    """Shows an environment's candidates to a user's function.

    Args:
        name: The function's import path, `module:function`.
    """

    def __init__(self, name: str) -> None:
        self._name, self._function = name, import_object(name, "rule")
        if not callable(self._function):
            raise InputError(f"rule: {name!r} is not a function. Name one that takes a Request.")

    def choose(
        self, environment: Environment, arrival: int, first_row: int, step: int, forecast: int, seed: int
    ) -> int:
        """The position that the function picks, or SKIP. It is asked only if there is an offer.

        Args:
            environment: With the episode under way.
            arrival: The next one to decide.
            first_row: Of the episode's roster.
            step: How many arrivals came before.
            forecast: How many are expected in all.
            seed: The episode's.
        """
        candidates, episodes = environment.candidates(arrival), environment.episodes
        if not len(candidates):
            return SKIP
        positions = candidates["resource"]
        ids = [episodes.resource_ids[index] for index in episodes.resource[first_row + positions].tolist()]
        offers = tuple(
            Offer(name, *fields[1:]) for name, fields in zip(ids, candidates.tolist(), strict=True)
        )
        answer = self._function(Request(offers, int(step), int(forecast), int(seed) % 2**63))
        if answer is None:
            return SKIP
        if answer not in ids:
            raise InputError(
                f"rule {self._name!r} chose {answer!r} at step {step}, but was offered {ids}. "
                "Return the resource of one of request.offers, or None."
            )
        return int(positions[ids.index(answer)])
