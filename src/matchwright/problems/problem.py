"""Which problem is being played. Only this package reads a problem's flags."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError, suggest
from matchwright.problems import contracts, places, returns, scorings, shifts
from matchwright.problems.environment import MATCHING, EnvironmentSpec
from matchwright.problems.variant import PLAIN_TRAITS, Trait, Variant

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes, Floats

VARIANTS = (
    *scorings.VARIANTS,
    returns.VARIANT,
    places.VARIANT,
    places.MOVES,
    shifts.VARIANT,
    contracts.BUNDLES,
    contracts.MINIMUMS,
    Variant(
        is_on=lambda problem: problem.must_accept,
        removes=(Trait.HAS_RESERVE,),
        why_no_guard="The guard keeps its promise by turning requests down",
    ),
)
KINDS = ("matching", *(variant.kind for variant in VARIANTS if variant.kind))
MOVE_EVERY = 300.0


@dataclass(frozen=True)
class Problem:
    """A kind of problem and its variant; docs/problems.md defines each.

    Args:
        kind: One of KINDS.
        free_disposal: In matching, a resource takes any number of matches and is paid for its best.
        part_pay: In adwords, a bid above the budget that is left pays what is left.
        pooled: In matching, a group of resources is paid for its best match alone.
        returning: In matching, a match's use comes back when its job ends.
        max_wait: In dispatch, the most seconds from a request to its pick-up.
        moves: In dispatch, idle vehicles may be sent to other places at each tick.
        move_every: With moves, the seconds between ticks.
        empty_cost: In dispatch, the cost of an hour's empty driving, in place of the travel table's costs.
        bundles: In plain matching and adwords, an arrival's options may each take several resources.
        minimums: In those two, a resource pays a penalty for each unit that it falls short of its minimum.
        must_accept: No arrival that has a legal match is skipped, whatever the match gains.
        max_overtime: Where there are shifts, the most seconds that a job is expected to last beyond one.
        carry_over: Where resources come back, jobs under way keep them busy in the next episode.
    """

    kind: str = "matching"
    free_disposal: bool = False
    part_pay: bool = False
    pooled: bool = False
    returning: bool = False
    max_wait: float | None = None
    moves: bool = False
    move_every: float = MOVE_EVERY
    empty_cost: float | None = None
    bundles: bool = False
    minimums: bool = False
    must_accept: bool = False
    max_overtime: float | None = None
    carry_over: bool = False

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"problem: {self.kind!r} is not a kind of problem. {suggest(self.kind, KINDS)}")
        for variant, chosen, kind in (
            ("free disposal", self.free_disposal, "matching"),
            ("part-pay", self.part_pay, "adwords"),
            ("pooled scoring", self.pooled, "matching"),
            ("returning", self.returning, "matching"),
            ("max-wait", self.max_wait is not None, "dispatch"),
            ("moves", self.moves, "dispatch"),
            ("empty-cost", self.empty_cost is not None, "dispatch"),
        ):
            if chosen and self.kind != kind:
                raise InputError(
                    f"problem: {variant} is a variant of {kind}, not of {self.kind}. "
                    f"Choose the problem {kind}, or turn {variant} off."
                )
        flags = {
            "free disposal": self.free_disposal,
            "pooled scoring": self.pooled,
            "returning": self.returning,
        }
        chosen_flags = [name for name, is_on in flags.items() if is_on]
        if len(chosen_flags) > 1:
            raise InputError(f"problem: {' and '.join(chosen_flags[:2])} exclude each other. Turn one off.")
        if self._contracts and not self.takes_contracts:
            raise InputError(
                f"problem: {self._contracts} go only with plain matching, and with adwords that pays whole "
                "bids. Turn them off, or choose one of those."
            )
        if self.kind == "dispatch" and self.max_wait is None:
            raise InputError(
                "problem: dispatch needs the longest wait for a pick-up. Give --max-wait SECONDS, "
                "or problem.max_wait in params.yaml."
            )
        if self.max_wait is not None and not 0 <= self.max_wait < math.inf:
            raise InputError(f"problem: max-wait {self.max_wait} is no wait. Give 0 or more seconds.")
        for name, chosen in (
            ("max-overtime", self.max_overtime is not None),
            ("carry-over", self.carry_over),
        ):
            if chosen and not self.has(Trait.SHIFTS):
                raise InputError(
                    f"problem: {name} is for jobs that take time. Add --returning or --problem dispatch, or "
                    "leave it out."
                )
        if self.max_overtime is not None and not 0 <= self.max_overtime < math.inf:
            raise InputError(
                f"problem: max-overtime {self.max_overtime} will not do. Give 0 or more seconds."
            )
        if not 1 <= self.move_every <= 1e9:
            raise InputError(f"problem: move-every {self.move_every} will not do. Give 1 or more seconds.")
        if self.move_every != MOVE_EVERY and not self.moves:
            raise InputError("problem: move-every is the time between moves. Add --moves, or leave it out.")
        if self.empty_cost is not None and not 0 <= self.empty_cost < math.inf:
            raise InputError(f"problem: empty-cost {self.empty_cost} is no cost. Give 0 or more an hour.")

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets the fields alone: the cached variants hold functions."""
        return asdict(self)

    @property
    def takes_contracts(self) -> bool:
        """Whether it can have bundles and minimums."""
        others = self.free_disposal or self.part_pay or self.pooled or self.returning
        return self.kind in ("matching", "adwords") and not others

    @property
    def has_contracts(self) -> bool:
        """Whether it has bundles or minimums."""
        return self.bundles or self.minimums

    @property
    def _contracts(self) -> str:
        return " and ".join(name for name in ("bundles", "minimums") if getattr(self, name))

    @property
    def terms(self) -> list[str]:
        """In words, what holds beyond the rules of its kind and variant."""
        terms = {
            "must accept": self.must_accept,
            f"overtime up to {self.max_overtime or 0:g} s": self.max_overtime is not None,
            "jobs carry over": self.carry_over,
        }
        return [term for term, holds in terms.items() if holds]

    def __str__(self) -> str:
        return f"{self._name} ({', '.join(self.terms)})" if self.terms else self._name

    @property
    def _name(self) -> str:
        if self._contracts:
            return f"{self.kind} with {self._contracts}"
        if self.free_disposal:
            return "matching with free disposal"
        if self.pooled:
            return "pooled matching"
        if self.returning:
            return "matching with returning resources"
        if self.moves:
            return "dispatch with moves"
        return "adwords with part-pay" if self.part_pay else self.kind

    @cached_property
    def variants(self) -> tuple[Variant, ...]:
        """The scoring, unless it is plain, and the mechanics that are on."""
        return tuple(
            variant
            for variant in VARIANTS
            if variant.kind == self.kind or (variant.is_on and variant.is_on(self))
        )

    @cached_property
    def environment(self) -> EnvironmentSpec:
        """The environment that plays this problem."""
        return next((variant.environment for variant in self.variants if variant.environment), MATCHING)

    @cached_property
    def traits(self) -> frozenset[Trait]:
        added = {trait for variant in self.variants for trait in variant.adds}
        removed = {trait for variant in self.variants for trait in variant.removes}
        if any(variant.allows for variant in self.variants):
            removed.add(Trait.HAS_RESERVE)  # the guard's proof assumes that only capacity forbids a match
        return (PLAIN_TRAITS | added) - removed

    @property
    def yardstick(self) -> str:
        """The rule that needs no fitting and that others are measured against. It moves if they may."""
        return "planned" if self.moves else "greedy"

    def has(self, trait: Trait) -> bool:
        """Whether the problem has a trait.

        Args:
            trait: The one to ask for.
        """
        return trait in self.traits

    def lacks(self, needed: Iterable[Trait]) -> str | None:
        """The first of these traits that is missing, in words that follow "it needs".

        Args:
            needed: The traits to ask for.
        """
        return next((trait.value for trait in needed if trait not in self.traits), None)

    def check(self, episodes: "Episodes") -> None:
        """Kernels check no bounds, so refuse episodes that lack a column which this problem reads.

        Args:
            episodes: Those to play.
        """
        for variant in self.variants:
            if variant.check is not None:
                variant.check(episodes)
        self.check_costs(episodes)

    def check_costs(self, episodes: "Episodes") -> None:
        """Refuse moves that nothing puts a price on.

        Args:
            episodes: Those to play, whose travel times may still have to be estimated.
        """
        is_priced = episodes.travel_cost is not None and episodes.travel_cost.any()
        if self.moves and self.empty_cost is None and not is_priced:
            raise InputError(
                "problem: moves need a price for empty driving, or vehicles would drive all day. Give "
                "--empty-cost PER_HOUR (problem.empty_cost in params.yaml), or a travel table with a cost."
            )

    def empty_costs(self, episodes: "Episodes") -> "Floats":
        """[P, P] what driving empty from one place to another costs.

        Args:
            episodes: Of dispatch.
        """
        assert episodes.travel_duration is not None
        if self.empty_cost is None and episodes.travel_cost is not None:
            return episodes.travel_cost
        seconds = episodes.travel_duration.copy()
        seconds[seconds == math.inf] = 0.0
        return seconds * ((self.empty_cost or 0.0) / 3600)

    def as_json(self) -> dict[str, Any]:
        """Mechanics that are off are left out, so that a policy without them keeps its fingerprint."""
        fields = asdict(self)
        for name in ("returning", "bundles", "minimums", "must_accept", "carry_over"):
            if not fields[name]:
                del fields[name]
        for name in ("max_wait", "empty_cost", "max_overtime"):
            if fields[name] is None:
                del fields[name]
        if not self.moves:
            del fields["moves"], fields["move_every"]
        return fields
