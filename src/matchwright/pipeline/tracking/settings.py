"""The `tracking` section of params.yaml. No stage depends on it."""

from pydantic import BaseModel, ConfigDict, Field


class TrackingSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(
        "matchwright",
        pattern=r"^\w[\w .-]{0,199}$",
        description="Names the MLflow experiment and registered model; projects on one server need their own",
    )
    publish: bool = Field(
        True, description="Register each new policy, and make it the champion if it beats the present one"
    )
