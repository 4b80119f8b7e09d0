"""Which episodes to generate."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes
    from matchwright.problems import Problem

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class LogReader(NamedTuple):
    """How the `types` generator gets at a user's tables. The readers stand above this package, and give one.

    Attributes:
        files: The files of the log at a path.
        episodes: Its episodes, for a problem.
    """

    files: Callable[[Path], list[Path]]
    episodes: Callable[[Path, "Problem"], "Episodes"]


class GeneratorSettings(BaseModel):
    """`data.generator` of params.yaml. Each field has its description."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(
        default="geometric",
        description="geometric, couriers, city, er, ba, topics, .. (see generators.md), or module:name",
    )
    resources: int = Field(default=10, ge=1, description="Resources in an episode; in city, the vehicles")
    arrivals: int = Field(
        default=60, ge=1, description="Arrivals in an episode; in couriers and city, their mean"
    )
    path: str | None = Field(default=None, description="The data folder of gmission, movielens or types")
    options: dict[str, Any] = Field(
        default_factory=dict, description="The generator's own options, such as {roster: fresh} or {p: 0.5}"
    )
    capacity: Amount | tuple[Amount, Amount] | None = Field(
        default=None,
        description="Each resource's capacity, or [low, high] to draw it; null is the generator's own",
    )
    use: tuple[Amount, Amount] | None = Field(
        default=None, description="[low, high] to draw each edge's use; null is 1, or in adwords the bid"
    )
    group_size: int | None = Field(
        default=None,
        ge=1,
        description="Neighbouring resources to a group; null is 2 under pooled scoring, else none",
    )
    train: int | None = Field(
        default=None, ge=1, description="Training episodes; null is 40,000, or fewer if large"
    )
    validation: int | None = Field(
        default=None,
        ge=1,
        description="Validation episodes; null is 2,000, or fewer if large or slow to solve",
    )
    test: int | None = Field(
        default=None, ge=1, description="Test episodes; null is 2,000, or fewer if large or slow to solve"
    )

    @model_validator(mode="after")
    def _ranges_ascend(self) -> Self:
        for key, limits in (("capacity", self.capacity), ("use", self.use)):
            if isinstance(limits, tuple) and limits[0] > limits[1]:
                raise ValueError(f"{key} is {list(limits)}. Write it as [low, high]")
        return self
