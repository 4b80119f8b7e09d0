"""The settings of a backtest: the `evaluate` section of params.yaml."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Rho = Annotated[float, Field(ge=0, le=1)]


class EvaluateSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    unit: str = Field(default="", description="What values are counted in, for the report: EUR, clicks.")
    stress_episodes: int = Field(
        default=100, ge=0, description="The most test episodes to alter in each stress test; 0 is off."
    )
    safety_rhos: tuple[Rho, ...] = Field(
        default=(0.2, 0.4, 0.6, 0.8, 0.9, 1.0),
        description="The values of guard.rho at which to measure the price of safety; [] is off.",
    )
    audit_episodes: int = Field(
        default=20, ge=0, description="The most episodes of each policy that the audit replays; 0 is off."
    )
    decisions: Literal["selected", "all", "none"] = Field(
        default="selected", description="Whose decisions to write to reports/tables: selected, all or none."
    )
    table_format: Literal["parquet", "csv", "xlsx"] = Field(
        default="parquet", description="The format of reports/tables: parquet, csv or xlsx."
    )
