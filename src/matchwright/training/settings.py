"""What can be set, and tuned, about training, and how long it takes by default."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from matchwright.data.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.plugins import import_object, is_import_path
from matchwright.problems import Problem, Trait

_SHAPES = {  # units, layers
    "price": (32, 2),
    "inv-ff": (100, 2),
    "inv-ff-hist": (100, 2),
    "ff": (100, 3),
    "ff-hist": (100, 3),
    "gnn-hist": (200, 2),
}
_USERS_SHAPE = (64, 2)
NETWORKS = tuple(_SHAPES)
FIXED_ROSTER_NETWORKS = ("ff", "ff-hist")


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class OptimizerSettings(_Section):
    """Adam, and what is done to its gradients."""

    lr: float = Field(default=0.008, gt=0, description="Adam's learning rate at the start of the run")
    decay: float = Field(
        default=0.03, gt=0, le=1, description="Share of that rate left at the end of the run"
    )
    momentum: float = Field(default=0.9, ge=0, lt=1, description="Adam's first beta")
    max_norm: float = Field(
        default=1.0, gt=0, description="Largest gradient norm of each group of parameters"
    )
    layer_scale: dict[str, float] = Field(
        default_factory=dict,
        description="Factors for layers' gradients, such as {embedding: 0} to freeze one",
    )


class LearnerSettings(_Section):
    """REINFORCE and imitation."""

    baseline: Literal["shared", "none", "average", "greedy", "rollout", "critic"] = Field(
        default="shared", description="REINFORCE's baseline: shared, none, average, greedy, rollout or critic"
    )
    batch: int = Field(
        default=512, ge=1, description="Episodes played for one update; fewer if they are long"
    )
    rollouts: int = Field(default=8, ge=2, description="Plays of each episode, under the shared baseline")
    entropy: float = Field(
        default=0.005, ge=0, description="Bonus for undecided choices, in typical gains per nat"
    )
    average: float = Field(default=0.8, ge=0, lt=1, description="Memory of the moving-average baseline")
    n_step: int | None = Field(
        default=None, ge=1, description="Arrivals between updates; null is the whole episode"
    )
    imitation: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="Share of the run, at its start, that imitates the optimum; 1 is all",
    )
    skip_weight: float = Field(
        default=0.3, ge=0, description="Weight of a skip in imitation, against 1 for a match"
    )
    thinning: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="Rows of less surprise are sampled for the gradient; 0 keeps all",
    )
    detours: float = Field(
        default=0.2, ge=0, lt=1, description="Share of short episodes sent to a late state with capacity left"
    )
    window: int = Field(
        default=2_000, ge=1, description="Longer episodes are scaled down to this many arrivals"
    )
    forecast_noise: float = Field(
        default=0.0, ge=0, le=1, description="Spread of training episodes' lengths around their forecast"
    )
    variety: float = Field(
        default=0.04,
        ge=0,
        le=1,
        description="Share of training episodes at other values, and at other volumes",
    )
    credit: Literal["auto", "episode", "onward", "paired"] = Field(
        default="auto",
        description="A choice gets the episode's value, that onward, or its gain over a skip; auto chooses",
    )
    horizon: float = Field(
        default=12.0,
        gt=0,
        description="With returns, how far ahead onward credit counts, in lengths of a usual job",
    )
    evaluations: int = Field(
        default=1, ge=1, description="Validations in each trial; tune.early_stopping acts on all but the last"
    )
    guard_temperature: float = Field(
        default=0.0,
        ge=0,
        description="Softness of the guard in training, in typical gains; 0 is as in serving",
    )
    device: str = Field(
        default="cpu",
        pattern=r"^(cpu|mps|cuda(:\d+)?)$",
        description="cpu, mps, cuda:N, or cuda to use every GPU",
    )

    @property
    def uses_critic(self) -> bool:
        return self.n_step is not None or self.baseline == "critic"

    def uses_return_to_go(self, is_returning: bool) -> bool:
        """Whether a choice is credited with what came after it, and not with the whole episode."""
        if self.credit == "auto":
            return is_returning and self.baseline == "shared" and self.n_step is None
        return self.credit == "onward"

    def uses_branches(self, problem: Problem, network: str) -> bool:
        """Whether prices are fitted to paired plays with and without a job, in place of REINFORCE."""
        is_asked = self.credit == "paired" or (self.credit == "auto" and self.uses_return_to_go(True))
        return is_asked and network == "price" and problem.has(Trait.DURATIONS) and not problem.must_accept


class NetworkSettings(_Section):
    """The network's kind and shape."""

    network: str = Field(default="price", description=f"{', '.join(NETWORKS)} or module:Class")
    hidden: int | None = Field(
        default=None, ge=1, le=4096, description="Units in a layer; null is the network's own"
    )
    layers: int | None = Field(
        default=None, ge=1, le=16, description="Hidden layers; null is the network's own"
    )
    embedding: bool = Field(
        default=True, description="Let the price network learn a vector for each resource's id"
    )
    anchor: bool = Field(
        default=True,
        description="Start ff, inv-ff and gnn networks from a fitted price rule, not from nothing",
    )
    sharpness: float = Field(
        default=40.0, gt=0, description="How closely the price network's draws follow its scores"
    )

    @property
    def adds_to_anchor(self) -> bool:
        """The price network has its own way to use the anchor, and a user's network none."""
        return self.anchor and self.network in NETWORKS and self.network != "price"

    @property
    def shape(self) -> tuple[int, int]:
        hidden, layers = _SHAPES.get(self.network, _USERS_SHAPE)
        return self.hidden or hidden, self.layers or layers


class TrainingConfig(_Section):
    """The `train` section of params.yaml."""

    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings, description="Adam")
    learner: LearnerSettings = Field(default_factory=LearnerSettings, description="REINFORCE and imitation")
    policy: NetworkSettings = Field(default_factory=NetworkSettings, description="The network")


DEFAULT_SPACE: dict[str, Any] = {
    "optimizer": {"lr": {"low": 0.0005, "high": 0.03, "log": True}},
    "learner": {
        "batch": [256, 512, 1024],
        "rollouts": [4, 8, 16],
        "entropy": {"low": 0.0001, "high": 0.03, "log": True},
    },
    "policy": {"sharpness": {"low": 8.0, "high": 200.0, "log": True}},
}
REGRESSION_SPACE: dict[str, Any] = {
    "optimizer": {"lr": {"low": 0.003, "high": 0.03, "log": True}, "momentum": [0.8, 0.9, 0.95]},
    "learner": {"batch": [256, 512, 1024]},
}
"""In its place with moves or paired plays. They draw no choice, so entropy and sharpness have no effect."""

FROZEN_KEYS = ("policy.network", "policy.hidden", "policy.layers", "policy.embedding", "policy.anchor")
UNTUNABLE_KEYS = ("learner.window", "learner.forecast_noise", "learner.variety")
"""They shape the training episodes, which all members share."""


_ONLY_CHOICES: dict[str, dict[str, object]] = {
    "matching": {},
    "dispatch": {
        "policy.network": "price",
        "learner.baseline": "shared",
        "learner.n_step": "null",
        "learner.imitation": 0,
        "learner.credit": "onward",
    },
}
"""The settings of which an environment's training loop supports one value alone."""


def check_training(config: TrainingConfig, problem: Problem, train: Episodes | None = None) -> None:
    """Refuse a network that cannot work here, and say what would."""
    name = config.policy.network
    _check_supported(config, problem)
    if is_import_path(name):
        import_object(name, "policy.network")
    elif name not in NETWORKS:
        raise InputError(
            f"policy.network: {name!r} is not a network. {suggest(name, NETWORKS)} "
            "A network of your own is named module:Class."
        )
    learner = config.learner
    if learner.credit == "onward" and (learner.baseline != "shared" or learner.n_step is not None):
        raise InputError(
            "learner.credit: 'onward' compares plays of the same whole episode. "
            "Set learner.baseline to shared and learner.n_step to null."
        )
    if learner.credit == "paired" and not learner.uses_branches(problem, name):
        raise InputError(
            "learner.credit: 'paired' needs the price network, returning resources and skips. Set it to auto."
        )
    if name in FIXED_ROSTER_NETWORKS and train is not None and not train.has_fixed_roster:
        others = ", ".join(other for other in NETWORKS if other not in FIXED_ROSTER_NETWORKS)
        raise InputError(
            f"policy.network: {name!r} needs the same resources in every episode, and the roster of this "
            f"{problem} problem changes. These would work: {others}."
        )


def _check_supported(config: TrainingConfig, problem: Problem) -> None:
    name, learner = problem.environment.name, config.learner
    given = {
        "policy.network": config.policy.network,
        "learner.baseline": learner.baseline,
        "learner.n_step": learner.n_step or "null",
        "learner.imitation": learner.imitation,
        "learner.credit": learner.credit.replace("auto", "onward"),
    }
    if given["policy.network"] != "price" and (
        need := problem.lacks([Trait.SINGLE_RESOURCES, Trait.ONLY_GAINS])
    ):
        raise InputError(
            f"policy.network: {config.policy.network} needs {need}. For {problem}, set it to price."
        )
    for key, only in _ONLY_CHOICES[name].items():
        if given[key] != only:
            raise InputError(f"{key}: {name} cannot be trained with {given[key]}. Set it to {only}.")


# Roughly how fast a network trains, so that one default budget suits short and long episodes alike. These are
# microseconds on one core of an AMD EPYC, fitted to runs of the built-in generators.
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
    if LearnerSettings().uses_branches(problem, network.network):
        return 0.6
    is_one_shot = problem.has(Trait.CAPACITY_ONLY_FALLS)
    return 1.0 if network.network == "price" and is_one_shot and arrivals <= _SHORT_EPISODE else 2.0


def share_of_tuning(problem: Problem) -> float:
    """Before each block of a walk, a network trains on for this share of the steps that made it.

    With moves in the `problem`, new days teach more than tuning does: they show where the rare requests are.
    With paired plays, what is left to learn is small, and takes many days to tell from noise.
    """
    return 2.0 if problem.has(Trait.MOVES) or LearnerSettings().uses_branches(problem, "price") else 1 / 3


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
