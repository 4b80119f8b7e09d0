"""The keys of params.yaml.

Stages depend on whole sections, so a new key goes into a section that exists, with a default. An older
project's params.yaml and dvc.yaml then work unchanged.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from matchwright.data.generators.settings import GeneratorSettings
from matchwright.data.splits import SplitSettings
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.pipeline.params import Section, TrackingSettings, WorkerParams, section
from matchwright.policies.settings import GuardSettings, RivalSettings
from matchwright.problems import Problem
from matchwright.problems.problem import MOVE_EVERY
from matchwright.readers.settings import Source
from matchwright.training.settings import DEFAULT_SPACE, FROZEN_KEYS, REGRESSION_SPACE, TrainingConfig
from matchwright.tuning.configs import flatten
from matchwright.tuning.settings import PlateauSettings, TuneSettings


class ProblemParams(Section):
    kind: str = Field("matching", description="matching, adwords, coverage or dispatch.")
    free_disposal: bool = Field(False, description="Matching in which a resource keeps its best values.")
    part_pay: bool = Field(False, description="Adwords in which the last bid pays what is left.")
    pooled: bool = Field(False, description="Matching in which a group counts only its best match.")
    returning: bool = Field(False, description="Matching in which a use comes back after its duration.")
    max_wait: float | None = Field(None, description="In dispatch, the most seconds until a pick-up.")
    moves: bool = Field(False, description="In dispatch, idle vehicles may be sent to other places.")
    move_every: float = Field(MOVE_EVERY, description="With moves, the seconds between them.")
    empty_cost: float | None = Field(
        None, description="In dispatch, the cost of an hour's empty driving; null is the travel table's."
    )
    bundles: bool = Field(False, description="Rows of the edges with one `option` are taken together.")
    minimums: bool = Field(False, description="Resources pay their `penalty` for each unit below `minimum`.")
    must_accept: bool = Field(False, description="No request that a resource could take is turned down.")
    max_overtime: float | None = Field(
        None, description="The most seconds that a job may last beyond its shift; null sets no limit."
    )
    carry_over: bool = Field(False, description="Jobs under way keep resources busy in the next episode.")

    def build(self) -> Problem:
        return Problem(**self.model_dump())

    @model_validator(mode="after")
    def _exists(self) -> Self:
        self.build()
        return self


class DataParams(Section):
    generator: GeneratorSettings = Field(
        default_factory=GeneratorSettings, description="Random episodes, used while `tables` names no log."
    )
    tables: Source = Field(default_factory=Source, description="Your own log; paths start at the project.")
    split: SplitSettings = Field(default_factory=SplitSettings, description="How that log is shared out.")

    @property
    def is_log(self) -> bool:
        return self.tables.path is not None or self.tables.edges is not None


class PlateauParams(PlateauSettings):
    patience: int = Field(default=3, ge=0, description=PlateauSettings.model_fields["patience"].description)


class TuneParams(TuneSettings):
    steps: int | None = Field(  # type: ignore[assignment]
        default=None,
        ge=1,
        description="Training episodes of a member in a generation; null is 0.6 to 4 seconds' worth.",
    )
    objective: Literal["ratio", "worst_ratio"] = Field(
        default="ratio", description="What to tune for on validation: ratio or worst_ratio."
    )
    direction: Literal["max"] = Field(default="max", description="More is better.")
    report_interval: int | None = Field(
        default=None,
        ge=0,
        description="Episodes between points of the training curves; null is a tenth of the steps.",
    )
    space: dict[str, Any] = Field(
        default_factory=lambda: DEFAULT_SPACE,
        description="Keys of `train` to vary, each a list, {low, high, log}, {choice} or {sample}.",
    )
    frozen: tuple[str, ...] = Field(
        default=(), description="More dotted keys that never mutate, like the network's."
    )
    keep_base: bool = Field(default=True, description=TuneSettings.model_fields["keep_base"].description)
    plateau: PlateauParams = Field(
        default_factory=PlateauParams, description=TuneSettings.model_fields["plateau"].description
    )
    replay: bool = Field(default=False, description="Train once on the schedule that `run --replay` stored.")

    def for_tuner(self, default_steps: int = 1) -> TuneSettings:
        keys = {key: getattr(self, key) for key in TuneSettings.model_fields}
        keys["steps"] = self.steps or default_steps
        if self.report_interval is None:
            keys["report_interval"] = max(1, keys["steps"] // 10)
        keys["frozen"] = tuple(dict.fromkeys((*FROZEN_KEYS, *self.frozen)))
        return TuneSettings(**keys)


class GuardParams(GuardSettings):
    in_training: bool = Field(True, description="Train with the guard in the loop; false adds it afterwards.")


class SelectParams(Section):
    policy: str = Field(
        "best", description="What to export: the best on validation, the network, or a rule by its name."
    )


class Params(Section):
    version: Literal[1] = Field(default=1, description="The format of this file.")
    seed: int = Field(
        default=0, ge=0, lt=2**32, strict=True, description="Decides every random draw of a run."
    )
    problem: ProblemParams = section(ProblemParams, "What is legal, and what a match earns.")
    data: DataParams = section(DataParams, "Where episodes come from.")
    rivals: RivalSettings = section(RivalSettings, "The classical rules to beat.")
    train: TrainingConfig = section(TrainingConfig, "The first member's config; tune.space varies it.")
    tune: TuneParams = section(TuneParams, "Population based training.")
    guard: GuardParams = section(GuardParams, "A floor on every episode's value: rho x the expert's - slack.")
    select: SelectParams = section(SelectParams, "Which policy goes to models/policy.")
    evaluate: EvaluateSettings = section(EvaluateSettings, "The backtest and its report.")
    workers: WorkerParams = section(WorkerParams, "Where work runs. No result depends on it.")
    tracking: TrackingSettings = section(TrackingSettings, "MLflow. No result depends on it.")


def default_params(changes: Mapping[str, Any]) -> Params:
    """What a new project starts from, before these `changes` by dotted key. Its space suits its learner."""
    given = flatten(changes).get
    is_paired = (
        given("problem.returning")
        and not given("problem.must_accept")
        and given("train.policy.network", "price") == "price"
        and given("train.learner.credit", "auto") in ("auto", "paired")
    )
    return (
        Params(tune=TuneParams(space=REGRESSION_SPACE)) if is_paired or given("problem.moves") else Params()
    )
