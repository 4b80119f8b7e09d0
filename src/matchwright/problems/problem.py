"""Which problem is being played. Only this package reads a problem's flags."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError, suggest
from matchwright.problems import contracts, places, returns, scorings, shifts
from matchwright.problems.variant import MATCHING, PLAIN_TRAITS, EnvironmentSpec, Trait, Variant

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

_OF_ONE_KIND = {  # by field: what messages call it, and the kind that it is a variant of
    "free_disposal": ("free disposal", "matching"),
    "pooled": ("pooled scoring", "matching"),
    "returning": ("returning", "matching"),
    "part_pay": ("part-pay", "adwords"),
    "max_wait": ("max-wait", "dispatch"),
    "moves": ("moves", "dispatch"),
    "empty_cost": ("empty-cost", "dispatch"),
}
_NAMES = {
    "free_disposal": "matching with free disposal",
    "pooled": "pooled matching",
    "returning": "matching with returning resources",
    "part_pay": "adwords with part-pay",
    "moves": "dispatch with moves",
}
_AMOUNTS = {
    "max_wait": "is no wait. Give 0 or more seconds",
    "max_overtime": "will not do. Give 0 or more seconds",
    "empty_cost": "is no cost. Give 0 or more an hour",
}
_ALWAYS_STORED = ("kind", "free_disposal", "part_pay", "pooled")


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
        if fault := next(self._faults(), None):
            raise InputError(f"problem: {fault}")

    def _faults(self) -> Iterator[str]:
        if self.kind not in KINDS:
            yield f"{self.kind!r} is not a kind of problem. {suggest(self.kind, KINDS)}"
        given = self._given()
        chosen = dict(entry for field, entry in _OF_ONE_KIND.items() if field in given)
        for name, kind in chosen.items():
            if kind != self.kind:
                fix = f"Choose the problem {kind}, or turn {name} off."
                yield f"{name} is a variant of {kind}, not of {self.kind}. {fix}"
        if self.kind == "matching" and len(chosen) > 1:
            yield f"{' and '.join(list(chosen)[:2])} exclude each other. Turn one off."
        if self.has_contracts and not self.takes_contracts:
            yield (
                f"{self._contracts} go only with plain matching, and with adwords that pays whole bids. "
                "Turn them off, or choose one of those."
            )
        if self.kind == "dispatch" and self.max_wait is None:
            yield (
                "dispatch needs the longest wait for a pick-up. Give --max-wait SECONDS, "
                "or problem.max_wait in params.yaml."
            )
        for field, value in given.items():
            flag = field.replace("_", "-")
            if field in ("max_overtime", "carry_over") and not self.has(Trait.SHIFTS):
                fix = "Add --returning or --problem dispatch, or leave it out."
                yield f"{flag} is for jobs that take time. {fix}"
            if field in _AMOUNTS and not 0 <= value < math.inf:
                yield f"{flag} {value} {_AMOUNTS[field]}."
        if not 1 <= self.move_every <= 1e9:
            yield f"move-every {self.move_every} will not do. Give 1 or more seconds."
        if "move_every" in given and not self.moves:
            yield "move-every is the time between moves. Add --moves, or leave it out."

    def _given(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        return {name: getattr(self, name) for name, usual in defaults.items() if getattr(self, name) != usual}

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
        name = next((name for field, name in _NAMES.items() if getattr(self, field)), self.kind)
        name += f" with {self._contracts}" if self.has_contracts else ""
        return f"{name} ({', '.join(self.terms)})" if self.terms else name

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
        """Whether the problem has a trait."""
        return trait in self.traits

    def lacks(self, needed: Iterable[Trait]) -> str | None:
        """The first of the `needed` traits that is missing, in words that follow "it needs"."""
        return next((trait.value for trait in needed if trait not in self.traits), None)

    def check(self, episodes: "Episodes") -> None:
        """Kernels check no bounds, so refuse episodes that lack a column which this problem reads."""
        for variant in self.variants:
            if variant.check is not None:
                variant.check(episodes)
        self.check_costs(episodes)

    def check_costs(self, episodes: "Episodes") -> None:
        """Refuse moves that nothing puts a price on."""
        is_priced = episodes.travel_cost is not None and episodes.travel_cost.any()
        if self.moves and self.empty_cost is None and not is_priced:
            raise InputError(
                "problem: moves need a price for empty driving, or vehicles would drive all day. Give "
                "--empty-cost PER_HOUR (problem.empty_cost in params.yaml), or a travel table with a cost."
            )

    def empty_costs(self, episodes: "Episodes") -> "Floats":
        """[P, P] what driving empty from one place to another costs."""
        assert episodes.travel_duration is not None
        if self.empty_cost is None and episodes.travel_cost is not None:
            return episodes.travel_cost
        seconds = episodes.travel_duration.copy()
        seconds[seconds == math.inf] = 0.0
        return seconds * ((self.empty_cost or 0.0) / 3600)

    def as_json(self) -> dict[str, Any]:
        """Mechanics that are off are left out, so that a policy without them keeps its fingerprint."""
        kept = {*_ALWAYS_STORED, *self._given(), *(["move_every"] if self.moves else [])}
        return {name: value for name, value in asdict(self).items() if name in kept}
