"""What a user can set about tuning."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from matchwright.tuning import migrations
from matchwright.tuning.configs import find_function

Function = str | Callable[..., Any]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ExploreSettings(_Section):
    function: Function | None = Field(
        default=None, description="module:name of f(config, rng) -> config, run on each mutated config."
    )


class CostModelSettings(_Section):
    enabled: bool = Field(default=True, description="Let XGBoost pick new configs; false picks at random.")


class EarlyStoppingSettings(_Section):
    rule: Function | None = Field(
        default="median", description="median, null, or module:name of f(scores, rivals) -> whether to stop."
    )
    patience: int = Field(
        default=3, ge=1, description="Evaluations with no new best before the median rule acts."
    )

    def stopping_rule(self) -> Callable[[Sequence[float], Sequence[float]], bool]:
        """Of a trial's scores so far and those of the generation before, signed so that more is better."""
        if self.rule is None:
            return lambda scores, rivals: False
        if self.rule == "median":
            return self._has_stalled_below_median
        return find_function(self.rule, "early_stopping.rule")

    def _has_stalled_below_median(self, scores: Sequence[float], rivals: Sequence[float]) -> bool:
        if len(scores) <= self.patience or not rivals:
            return False
        recent = max(scores[-self.patience :])
        return recent <= max(scores[: -self.patience]) and recent < statistics.median(rivals)


class PlateauSettings(_Section):
    patience: int = Field(
        default=0, ge=0, description="Generations with no gain before one last is run; 0 runs them all."
    )
    min_gain: float = Field(
        default=0.002, ge=0, description="What counts as a gain, as a share of the best score."
    )


class TuneSettings(_Section):
    """How to tune. Each field describes itself. A function may be given as itself or as `module:name`."""

    enabled: bool = Field(
        default=True, description="False trains the base config alone, for `epochs` epochs."
    )
    population: int = Field(
        default=8, ge=1, description="The budget: the steps of this many whole trainings."
    )
    generations: int = Field(default=8, ge=1, description="Rounds of training, scoring and copying.")
    steps: int = Field(
        default=1000, ge=1, description="Training steps of a member in a generation or an epoch."
    )
    max_seconds: float | None = Field(
        default=None, gt=0, description="Wall time that the tuning is planned to fit in; null is no limit."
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
    scouting: bool = Field(
        default=True, description="Begin with many short trials; false keeps `population` members throughout."
    )
    memory: bool = Field(default=True, description="Start the cost model from the tunings that we ship.")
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
    plateau: PlateauSettings = Field(
        default_factory=PlateauSettings, description="When tuning has stopped paying."
    )
    explore: ExploreSettings = Field(default_factory=ExploreSettings, description="How a copy is mutated.")
    cost_model: CostModelSettings = Field(
        default_factory=CostModelSettings, description="What picks configs."
    )
    early_stopping: EarlyStoppingSettings = Field(
        default_factory=EarlyStoppingSettings, description="When a trial ends before its last step."
    )
    _removed: dict[str, Any] = PrivateAttr(default_factory=dict)  # identifies a run of an earlier release

    @model_validator(mode="wrap")
    @classmethod
    def _open_older_settings(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(given, dict):
            return validate(given)
        present, removed = migrations.split_settings(given)
        settings = validate(present)
        settings._removed = removed
        return settings

    @property
    def budget(self) -> int:
        """The most steps that all trials together may train."""
        return self.steps * (self.population * self.generations if self.enabled else self.epochs)
