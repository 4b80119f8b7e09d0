"""Pack a policy into the arrays that the compiled loop reads, for some episodes."""

import numpy as np

from matchwright.compiled import plain_array
from matchwright.data.arrays import UNTOLD, Episodes, Extras
from matchwright.errors import InputError
from matchwright.policies.matching import chooser as kinds
from matchwright.policies.matching.chooser import Chooser
from matchwright.policies.matching.contract_prices import CONTRACT_FEATURES
from matchwright.policies.matching.forecast_state import PLAN, ForecastState
from matchwright.policies.matching.history_features import (
    EPISODE_HISTORY,
    INVARIANT_FEATURES,
    RESOURCE_HISTORY,
)
from matchwright.policies.matching.price_features import GUARD_FEATURES, PRICE_FEATURES
from matchwright.policies.matching.reserve import PackedGuard
from matchwright.policies.matching.return_prices import JOB_FEATURES, POWERS, RETURN_FEATURES
from matchwright.policies.perceptron import NO_PERCEPTRON, Perceptron, pack
from matchwright.policies.policy import Guard, Policy, slots
from matchwright.problems import Trait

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
_NUMBERS = (
    "cutoff", "levels", "step", "exponent", "rate", "rate_spread", "unit",
    "worth_ceiling", "edge_spread", "episode_spread", "job_seconds", "job_use", "anchor_weight",
    "slack_load", "full_load", "urgency", "usual_count",
)  # fmt: skip
_FARTHEST_EXTRA = 5.0  # in standard deviations: an outlier should not throw a price


def kind_of(policy: Policy) -> int:
    """The branch of the kernel that decides for a policy."""
    return _KINDS.get(policy.name, kinds.PROPOSAL)


def feature_names(policy: Policy) -> tuple[str, ...]:
    """The columns of a row, for a network that runs in the kernel."""
    if policy.name == "price":
        settings = policy.settings
        return (
            *(RETURN_FEATURES if policy.problem.has(Trait.DURATIONS) else PRICE_FEATURES),
            *(CONTRACT_FEATURES if policy.problem.has_contracts else ()),
            *(JOB_FEATURES if settings.get("sees_jobs") else ()),
            *(GUARD_FEATURES if settings["sees_guard"] else ()),
            *(f"used/{name}" for name in policy.catalogue.resource_ids if settings["sees_roster"]),
            *(f"{table}/{column['name']}" for table in EXTRA_TABLES for column in settings["extras"][table]),
        )
    return (
        *INVARIANT_FEATURES,
        *((*RESOURCE_HISTORY, *EPISODE_HISTORY) if policy.name == "inv-ff-hist" else ()),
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


def pack_chooser(policy: Policy, episodes: Episodes) -> Chooser:
    """The policy's numbers, with the slot of each roster row."""
    known, kind = policy.catalogue.resource_ids, kind_of(policy)
    # A user's network may call its weights anything.
    arrays = policy.fitted if kind == kinds.PROPOSAL else {**policy.arrays, **policy.fitted}
    return Chooser(
        kind=kind,
        slot=slots(known, episodes),
        prices=plain_array(arrays.get("prices", np.zeros(len(known) + 1)), np.float64),
        table=plain_array(arrays.get("table", np.zeros((len(known) + 1, 1))), np.float64, 2),
        subsidies=plain_array(arrays.get("subsidies", np.zeros(len(known) + 1)), np.float64),
        level_sizes=plain_array(arrays.get("level_sizes"), np.float64),
        powers=plain_array(arrays.get("powers", np.ones(len(POWERS))), np.float64),
        usual_rates=plain_array(arrays.get("usual_rates"), np.float64),
        given=plain_array(None, np.int32),
        resource_extras=standardised_extras(policy, "resource", episodes.resource_extras),
        arrival_extras=standardised_extras(policy, "arrival", episodes.arrival_extras),
        edge_extras=standardised_extras(policy, "edge", episodes.edge_extras),
        random_ties=policy.settings.get("ties") == "random",
        sees_guard=bool(policy.settings.get("sees_guard")),
        sees_roster=bool(policy.settings.get("sees_roster")),
        sees_jobs=bool(policy.settings.get("sees_jobs")),
        legal_only="usual_rates" in arrays,
        **{name: float(policy.settings[name]) for name in _NUMBERS if name in policy.settings},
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


def pack_perceptron(policy: Policy) -> Perceptron:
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


def pack_guard(guard: Guard | None, episodes: Episodes, expert_choice: np.ndarray | None) -> PackedGuard:
    """The `guard`, or an inactive one, with its maxima by roster row and its `expert_choice` by arrival."""
    choice = plain_array(expert_choice, np.int32)
    if guard is None:
        return PackedGuard(False, False, 0.0, 0.0, 0.0, np.zeros(0), np.zeros(0), choice)
    slot = slots(guard.resource_ids, episodes)
    rho, slack = float(guard.rho), float(guard.slack)
    return PackedGuard(
        True, guard.unit_uses, rho, slack, 0.0, guard.largest_rate[slot], guard.largest_use[slot], choice
    )
