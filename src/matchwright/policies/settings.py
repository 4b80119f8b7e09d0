"""The `rivals` and `guard` sections of params.yaml."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class RivalSettings(BaseModel):
    """The rules that a project fits."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    rules: Literal["auto"] | list[str] = Field(
        default="auto",
        description="Rules to fit, by name or import path; auto stands for all that suit the problem",
    )
    incumbent: str | None = Field(
        default=None,
        description="The rule that you run today, by name or import path: the opponent in the verdict, and "
        "the one to beat for promotion",
    )
    ties: Literal["first", "random"] = Field(
        default="first", description="Who gets a tie: first (listed) or random"
    )


class GuardSettings(BaseModel):
    """The guard's promise, and what it may assume."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rho: float = Field(
        default=0.0, ge=0, le=1, description="Share of the expert's value promised in every episode; 0 is off"
    )
    slack: float = Field(
        default=0.0, ge=0, description="Value by which an episode may fall short of that share"
    )
    expert: str = Field(default="greedy", description="The rule that the promise is measured against")
    largest_value: float | None = Field(
        default=None,
        gt=0,
        description="Largest value of an edge, where every use is 1; null reads the training data",
    )
    largest_use: float | None = Field(
        default=None,
        gt=0,
        description="Largest use of an edge, where uses differ; null reads the training data",
    )
    largest_value_per_use: float | None = Field(
        default=None,
        gt=0,
        description="Largest value per use, where uses differ; null reads the training data",
    )
    per_resource: bool = Field(
        default=True, description="Read those maxima for each resource, which earns more"
    )
