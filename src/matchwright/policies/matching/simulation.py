"""A policy of matching at work on some episodes, packed into the arrays that the compiled loop reads."""

from __future__ import annotations

from typing import Any, Protocol, cast

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import ArrayLike

from matchwright.compiled import kernel, plain_array
from matchwright.data.arrays import SKIP, UNTOLD, Episodes, Extras
from matchwright.environments.interface import DECISION
from matchwright.environments.matching.environment import MatchingEnvironment
from matchwright.environments.matching.state import States, Stream, make_states, state_at
from matchwright.environments.matching.step import OFFER, edge_worth, fits, move_clock, write_offer
from matchwright.errors import InputError
from matchwright.policies.matching import chooser as kinds
from matchwright.policies.matching.chooser import Chooser
from matchwright.policies.matching.features import (
    ARRIVAL,
    CONTRACT,
    EPISODE_HISTORY,
    GUARD,
    JOBS,
    MATCH,
    PRICE,
    RESOURCE_HISTORY,
    RETURN,
)
from matchwright.policies.matching.forecast_state import PLAN, ForecastState, look_ahead
from matchwright.policies.matching.loop import JOB, SPARE_OFFERS, advance
from matchwright.policies.matching.reserve import PackedGuard, whole_reserve
from matchwright.policies.matching.scores import anchor_score
from matchwright.policies.perceptron import NO_PERCEPTRON, Perceptron, pack
from matchwright.policies.policy import Guard, Policy, slots
from matchwright.policies.rollout_buffer import NO_BUFFER
from matchwright.problems import Trait

TO_THE_END = 2**62
EXTRA_TABLES = ("resource", "arrival", "edge")

# Any other policy is steered from Python, and proposes its choices.
_KINDS = {
    "greedy": kinds.THRESHOLD,
    "threshold": kinds.THRESHOLD,
    "random-threshold": kinds.RANDOM_THRESHOLD,
    "ranking": kinds.RANKING,
    "perturbed-greedy": kinds.PERTURBED_GREEDY,
    "balance": kinds.BALANCE,
    "msvv": kinds.MSVV,
    "least-seen": kinds.LEAST_SEEN,
    "lp-prices": kinds.PACED_PRICES,
    "paced-prices": kinds.PACED_PRICES,
    "programmes": kinds.PACED_PRICES,
    "dual-descent": kinds.DUAL_DESCENT,
    "resolve": kinds.POSTED_PRICES,
    "exponential-average": kinds.EXPONENTIAL_AVERAGE,
    "best-online": kinds.BEST_ONLINE,
    "returning-prices": kinds.RETURNING_PRICES,
    "price": kinds.PRICE_NETWORK,
    "inv-ff": kinds.INVARIANT,
    "inv-ff-hist": kinds.INVARIANT_WITH_HISTORY,
}
_MOST_ENVS, _RESOURCES_IN_ALL_ENVS = 512, 8192
_FARTHEST_EXTRA = 5.0  # in standard deviations: an outlier should not throw a price


def kind_of(policy: Policy) -> int:
    """The branch of the kernel that decides for a policy."""
    return _KINDS.get(policy.name, kinds.PROPOSAL)


def feature_names(policy: Policy) -> tuple[str, ...]:
    """The columns of a row, for a network that runs in the kernel."""
    if policy.name != "price":
        history = RESOURCE_HISTORY._fields + EPISODE_HISTORY._fields if policy.name == "inv-ff-hist" else ()
        return MATCH._fields + ARRIVAL._fields + history
    settings = policy.settings
    return (
        *(RETURN if policy.problem.has(Trait.DURATIONS) else PRICE)._fields,
        *(CONTRACT._fields if policy.problem.has_contracts else ()),
        *(JOBS._fields if settings.get("sees_jobs") else ()),
        *(GUARD._fields if settings["sees_guard"] else ()),
        *(f"used/{name}" for name in policy.catalogue.resource_ids if settings["sees_roster"]),
        *(f"{table}/{column['name']}" for table in EXTRA_TABLES for column in settings["extras"][table]),
    )


def standardised_extras(policy: Policy, table: str, extras: Extras) -> np.ndarray:
    """Of the `extras` of a `table`, those that the policy was trained on, in its order and on its scale."""
    columns = policy.settings.get("extras", {}).get(table, [])
    if not columns:
        return plain_array(None, np.float32, 2)
    for column in columns:
        if column["name"] not in extras.names:
            raise InputError(
                f"policy {policy.name!r} was trained with the {table} feature {column['name']!r}, which this "
                f"input lacks. Name that column as a feature of the {table}s."
            )
    values = extras.values[:, [extras.names.index(column["name"]) for column in columns]]
    scaled = (values - [column["mean"] for column in columns]) / [column["spread"] for column in columns]
    return plain_array(np.nan_to_num(np.clip(scaled, -_FARTHEST_EXTRA, _FARTHEST_EXTRA)), np.float32, 2)


def _pack_chooser(policy: Policy, episodes: Episodes) -> Chooser:
    """The policy's numbers, with the slot of each roster row."""
    known, kind = policy.catalogue.resource_ids, kind_of(policy)
    # A user's network may call its weights anything.
    arrays = policy.fitted if kind == kinds.PROPOSAL else {**policy.arrays, **policy.fitted}
    defaults = Chooser._field_defaults
    return Chooser(
        kind=kind,
        slot=slots(known, episodes),
        prices=plain_array(arrays.get("prices", np.zeros(len(known) + 1)), np.float64),
        table=plain_array(arrays.get("table", np.zeros((len(known) + 1, 1))), np.float64, 2),
        subsidies=plain_array(arrays.get("subsidies", np.zeros(len(known) + 1)), np.float64),
        level_sizes=plain_array(arrays.get("level_sizes"), np.float64),
        powers=plain_array(arrays.get("powers", np.ones(len(kinds.POWER))), np.float64),
        usual_rates=plain_array(arrays.get("usual_rates"), np.float64),
        given=plain_array(None, np.int32),
        resource_extras=standardised_extras(policy, "resource", episodes.resource_extras),
        arrival_extras=standardised_extras(policy, "arrival", episodes.arrival_extras),
        edge_extras=standardised_extras(policy, "edge", episodes.edge_extras),
        random_ties=policy.settings.get("ties") == "random",
        legal_only="usual_rates" in arrays,
        **{name: type(defaults[name])(one) for name, one in policy.settings.items() if name in defaults},
    )


def pack_forecast(policy: Policy, episodes: Episodes) -> ForecastState:
    """The policy's forecast, with what it is told of each episode."""
    forecast, plans = policy.forecast, np.zeros(len(episodes), PLAN)
    stated = np.full(len(episodes), np.nan) if episodes.stated_forecast is None else episodes.stated_forecast
    has_clock = forecast is not None and forecast.has_clock and episodes.has_clock
    count = episodes.forecast
    if not has_clock:  # nothing can correct the user's own forecast
        count = np.where((count == UNTOLD) & ~np.isnan(stated), np.rint(stated), count)
    plans["forecast"], plans["stated"] = count, stated
    plans["scale"] = 1.0 if episodes.scale is None else episodes.scale
    if forecast is None:
        plans["forecast"][count == UNTOLD] = policy.catalogue.forecast or 1
        return ForecastState(plans, np.zeros(0), np.zeros(0), np.zeros(0), 0.0, 0.0, 0.0)
    week = plain_array(forecast.week if has_clock else None, np.float64)
    remaining = plain_array(forecast.remaining, np.float64)
    curve = plain_array(forecast.curve, np.float64)
    return ForecastState(plans, week, curve, remaining, forecast.longest, forecast.usual, forecast.steadiness)


def _pack_perceptron(policy: Policy) -> Perceptron:
    """The policy's weights, if its network runs in the kernel."""
    if kind_of(policy) < kinds.PRICE_NETWORK:
        return NO_PERCEPTRON
    # The kernel writes every feature into rows as wide as the first layer, and checks no bounds.
    inputs, features = policy.arrays["layers.0.weight"].shape[1], len(feature_names(policy))
    if inputs != features:
        raise InputError(
            f"policy {policy.name!r} has weights for {inputs} inputs, and its settings describe {features}. "
            "Train it again."
        )
    return pack(policy.arrays, len(policy.catalogue.resource_ids) + 1)


def _pack_guard(guard: Guard | None, episodes: Episodes, expert_choice: np.ndarray | None) -> PackedGuard:
    """The `guard`, or an inactive one, with its maxima by roster row and its `expert_choice` by arrival."""
    choice = plain_array(expert_choice, np.int32)
    if guard is None:
        return PackedGuard(False, False, 0.0, 0.0, 0.0, np.zeros(0), np.zeros(0), choice)
    slot = slots(guard.resource_ids, episodes)
    rho, slack = float(guard.rho), float(guard.slack)
    return PackedGuard(
        True, guard.unit_uses, rho, slack, 0.0, guard.largest_rate[slot], guard.largest_use[slot], choice
    )


class Controller(Protocol):
    """The part of a policy that the compiled loop does not hold. Its job i is always at index i."""

    def new_memory(self, env_count: int, resources: int) -> dict[str, np.ndarray]:
        """All that it remembers within an episode, as zeros for `env_count` rosters of up to `resources`."""

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        """Write the unfinished jobs' proposals, or their prices. Returns for how many arrivals that holds."""


def env_count_for(episodes: Episodes) -> int:
    """How many episodes a controller steers side by side."""
    widest = max(int(episodes.resource_counts.max(initial=1)), 1)
    return max(1, min(len(episodes), _MOST_ENVS, _RESOURCES_IN_ALL_ENVS // widest))


class Simulation(MatchingEnvironment):
    """The environment with a policy in it: the arguments of the compiled loop, held together.

    Args:
        controller: The policy's part outside the loop, if it has one.
        env_count: How many episodes can be under way side by side.
        expert_choice: The guard's expert's choice for each arrival, which never depends on ours.
        keep_log: Whether `log` gets a DECISION for each arrival.
    """

    def __init__(
        self,
        policy: Policy,
        episodes: Episodes,
        controller: Controller | None = None,
        *,
        env_count: int = 1,
        expert_choice: np.ndarray | None = None,
        keep_log: bool = False,
    ) -> None:
        super().__init__(policy.problem, episodes, env_count)
        self.policy, self.controller = policy, controller
        self.chooser = _pack_chooser(policy, episodes)
        self.forecast_state = pack_forecast(policy, episodes)
        self.perceptron = _pack_perceptron(policy)
        self.guard = _pack_guard(policy.guard, episodes, expert_choice)
        self.buffer = NO_BUFFER
        self.memory: dict[str, np.ndarray] = {}
        self.expert_states = make_states(self.stream, env_count if policy.guard else 1, self.most_arrivals)
        self.offers = np.zeros(self.most_offers + SPARE_OFFERS, OFFER)
        self.rows = np.zeros((self.most_offers + 1, self.perceptron.inputs), np.float32)
        self.log = np.zeros(episodes.arrival_start[-1] if keep_log else 0, DECISION)
        self._kernel = advance

    def make_jobs(self, which: ArrayLike, seeds: ArrayLike, *, side_by_side: bool = False) -> np.ndarray:
        """Fresh JOBs for the episodes `which`, with a seed each.

        Unless they lie `side_by_side`, they share one state, and each must end in one go.
        """
        episodes = np.asarray(which, np.int64)
        jobs = np.zeros(len(episodes), JOB)
        jobs["episode"], jobs["seed"], jobs["fresh"], jobs["proposal"] = episodes, seeds, 1, SKIP
        jobs["next"], jobs["stop"] = (
            self.episodes.arrival_start[episodes],
            self.episodes.arrival_start[episodes + 1],
        )
        if side_by_side:
            if len(jobs) > self.env_count:
                raise ValueError(f"{len(jobs)} jobs do not fit in {self.env_count} states")
            jobs["env_index"] = np.arange(len(jobs))
        return jobs

    def advance(self, jobs: np.ndarray, most_arrivals: int = TO_THE_END) -> None:
        """Call the kernel, to decide `most_arrivals` in each of the `jobs`."""
        self._kernel(jobs, most_arrivals, *self.arguments())

    def fix_types(self, jobs: np.ndarray) -> None:
        """Skip Numba's check of the arguments' types, which takes longer than deciding one arrival.

        From now on `jobs`, and any attribute, may be replaced only by one of the same type.
        """
        if is_jitted(advance):
            types = tuple(map(numba.typeof, (jobs, TO_THE_END, *self.arguments())))
            self._kernel = cast(Any, advance).compile(types)

    def arguments(self) -> tuple:
        """Those of the kernel `advance`, after its first two."""
        return (
            self.stream, self.states, self.expert_states, self.chooser,
            self.forecast_state, self.perceptron, self.guard, self.buffer, self.offers, self.rows, self.log,
        )  # fmt: skip

    def begin(self, jobs: np.ndarray) -> None:
        """Open the episodes of jobs that lie side by side, and decide nothing yet."""
        self.advance(jobs, 0)
        self.memory = {} if self.controller is None else self.controller.new_memory(len(jobs), self.width)

    def finish(self, jobs: np.ndarray) -> None:
        """Play jobs up to their stops. With a controller, they must have begun."""
        if self.controller is None:
            self.advance(jobs)
        while self.controller is not None and np.any(jobs["next"] < jobs["stop"]):
            self.advance(jobs, self.controller.steer(self, jobs))

    def play(self, which: ArrayLike, seeds: ArrayLike) -> np.ndarray:
        """The finished JOBs of the episodes `which`. With a controller, they are at most `env_count`."""
        jobs = self.make_jobs(which, seeds, side_by_side=self.controller is not None)
        if self.controller is not None:
            self.begin(jobs)
        self.finish(jobs)
        return jobs

    def forgive(self, lost: float) -> float:
        """Lower the guard's floor by what a change to the first episode cost, as docs/guard.md says.

        The floor follows the expert's value, so that falls. Returns by how much.
        """
        if not self.guard.active:
            return 0.0
        lowered = max(lost, 0.0) / self.guard.rho + max(self.renew_reserve(), 0.0)
        self.expert_states.totals["value"][0] -= lowered
        return lowered

    def renew_reserve(self) -> float:
        """Work out the guard's reserve afresh, and return its rise."""
        totals = self.states.totals[0]
        before = totals["reserve"]
        totals["reserve"] = whole_reserve(self.guard, self.stream, self.states, self.expert_states)
        return float(totals["reserve"] - before)


def preview(simulation: Simulation, jobs: np.ndarray) -> np.ndarray:
    """[jobs, resources] OFFER. `edge` is -1 where there is none, and `gain` 0 where it is not legal.

    `score` is the anchor's, if the policy has one.
    It also moves each state's clock and forecast on to that arrival.
    """
    offers = np.zeros((len(jobs), simulation.width), OFFER)
    offers["edge"] = -1
    _write_offers(
        jobs, simulation.stream, simulation.forecast_state, simulation.states, simulation.chooser, offers
    )
    return offers


@kernel
def _write_offers(
    jobs: np.ndarray,
    stream: Stream,
    forecast_state: ForecastState,
    states: States,
    chooser: Chooser,
    offers: np.ndarray,
) -> None:
    for index in range(len(jobs)):
        arrival = jobs[index].next
        if arrival >= jobs[index].stop:
            continue
        state = state_at(states, jobs[index].env_index)
        move_clock(stream, state, arrival)
        look_ahead(forecast_state, stream, state.totals)
        for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
            position = stream.edge_resource[edge]
            offer, worth = offers[index, position], edge_worth(stream, state, arrival, edge)
            if fits(stream, state, edge):
                write_offer(offer, stream, state, arrival, edge, worth)
                if chooser.anchor_weight > 0.0:
                    offer.score = anchor_score(chooser, forecast_state, stream, state, offer)
            elif not chooser.legal_only:
                offer.resource, offer.edge, offer.worth, offer.use = position, edge, worth, stream.use[edge]
