"""Every constant of the tuner."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Function = str | Callable[..., Any]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ExploitSettings(_Section):
    share: float = Field(
        default=0.25, ge=0, le=0.5, description="The worst share copies a member of the best share."
    )
    noise: float = Field(
        default=1.0, ge=0, description="A copy needs a gap above this many paired standard errors."
    )
    burn_in: int = Field(
        default=0, ge=0, description="The first generations, in which only broken members are replaced."
    )


class ExploreSettings(_Section):
    factors: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        default=(0.8, 1.2), min_length=1, description="A value in a range is multiplied by one of these."
    )
    redraw: float = Field(
        default=0.25, ge=0, le=1, description="Chance that a value is drawn afresh instead."
    )
    function: Function | None = Field(
        default=None, description="module:name of f(config, rng) -> config, run last."
    )


class SamplingSettings(_Section):
    pool: int = Field(default=50, ge=1, description="Valid candidates to collect before the model chooses.")
    batch: int = Field(default=256, ge=1, description="Candidates drawn at a time.")
    barren_batches: int = Field(
        default=5, ge=1, description="Barren batches in a row that halve the pool's target."
    )
    measured_share: float = Field(
        default=0.2, ge=0, le=1, description="Share of the pool for the best tried configs."
    )
    population: int = Field(
        default=256, ge=1, description="Candidates in each round of evolution under the model."
    )
    rounds: int = Field(default=4, ge=0, description="Rounds of evolution under the model.")
    mutated_share: float = Field(default=0.85, ge=0, le=1, description="Share of each round that is mutated.")
    round_retries: int = Field(
        default=2, ge=0, description="Further tries of a round that finds nothing new."
    )
    plain_share: float = Field(
        default=0.2, ge=0, le=1, description="Chance that a child is a plain mutation."
    )


class CostModelSettings(_Section):
    enabled: bool = Field(
        default=True, description="Let XGBoost choose among candidates; false gives plain PBT."
    )
    trees: int = Field(default=60, ge=1, description="Trees in each fit.")
    depth: int = Field(default=2, ge=1, le=8, description="Depth of each tree.")
    min_rows: int = Field(default=8, ge=2, description="Trials, history included, needed for the first fit.")
    max_rows: int = Field(
        default=512, ge=2, description="Most trials taken from history, the last journals first."
    )
    min_trust: float = Field(
        default=0.05, ge=-1, le=1, description="The model steers while its rank correlation stays above this."
    )
    significance: float = Field(
        default=1.65, ge=0, description="Standard errors by which it must also beat chance."
    )
    history_weight: int = Field(
        default=2, ge=1, description="Generations that all history counts as in that trust."
    )


class EarlyStoppingSettings(_Section):
    rule: Function | None = Field(
        default="median", description="median, null, or module:name of f(scores, rivals) -> whether to stop."
    )
    patience: int = Field(
        default=3, ge=1, description="Evaluations with no new best before the median rule acts."
    )


class PlateauSettings(_Section):
    patience: int = Field(
        default=0, ge=0, description="Generations with no gain before one last is run; 0 runs them all."
    )
    min_gain: float = Field(
        default=0.002, ge=0, description="What counts as a gain, as a share of the best score."
    )


class ScoutSettings(_Section):
    count: int = Field(default=0, ge=0, description="Short trials before the first generation; 0 is none.")
    length: float = Field(default=0.25, gt=0, le=1, description="A scout's steps, as a share of `steps`.")
    keep: int = Field(default=4, ge=1, description="Best scouts whose configs start the first generation.")


class TuneSettings(_Section):
    """How to tune. A function may be given as itself or as `module:name`."""

    enabled: bool = Field(
        default=True, description="False trains the base config alone, for `epochs` epochs."
    )
    population: int = Field(default=8, ge=1, description="Members trained side by side.")
    sizes: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        default=(), description="Members in the first generations, such as [12, 12, 6]; then `population`."
    )
    generations: int = Field(default=8, ge=1, description="Rounds of training, scoring and copying.")
    steps: int = Field(
        default=1000, ge=1, description="Training steps of a member in a generation or an epoch."
    )
    epochs: int = Field(
        default=8, ge=1, description="With tuning off: epochs to train, with a checkpoint after each."
    )
    objective: str = Field(default="score", min_length=1, description="The evaluation metric to tune for.")
    direction: Literal["max", "min"] = Field(
        default="max", description="Whether more (max) or less (min) is better."
    )
    report_interval: int | None = Field(
        default=None, ge=0, description="Steps between points of the curves; null is 20 a trial, 0 none."
    )
    space: dict[str, Any] = Field(
        default_factory=dict, description="Nested; a leaf is a list, {low, high, log}, {choice} or {sample}."
    )
    constraints: tuple[Function, ...] = Field(
        default=(), description="Conditions such as 'a.b * c <= 4', or module:name of f(config) -> bool."
    )
    frozen: tuple[str, ...] = Field(
        default=(), description="Dotted keys that shape the network and never mutate."
    )
    keep: int = Field(
        default=3, ge=1, description="Best checkpoints kept of the last generation, and of the run."
    )
    keep_base: bool = Field(
        default=False, description="Never replace the base config, so that the gain over it is measured."
    )
    max_failures: int = Field(default=3, ge=1, description="This many failed trials abort the run.")
    retries: int = Field(default=2, ge=0, description="Reruns of a trial after a lost worker or a time-out.")
    timeout: float | None = Field(
        default=None, gt=0, description="Seconds that a trial may take; null is no limit."
    )
    scouts: ScoutSettings = Field(default_factory=ScoutSettings, description="A wide, short search first.")
    plateau: PlateauSettings = Field(
        default_factory=PlateauSettings, description="When tuning has stopped paying."
    )
    exploit: ExploitSettings = Field(default_factory=ExploitSettings, description="Who copies whom.")
    explore: ExploreSettings = Field(default_factory=ExploreSettings, description="How a copy is mutated.")
    sampling: SamplingSettings = Field(default_factory=SamplingSettings, description="How candidates arise.")
    cost_model: CostModelSettings = Field(default_factory=CostModelSettings, description="What ranks them.")
    early_stopping: EarlyStoppingSettings = Field(
        default_factory=EarlyStoppingSettings, description="When a trial ends before its last step."
    )
