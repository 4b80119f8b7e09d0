"""A published policy as an MLflow model. MLflow stores this file beside the policy, and pickles nothing.

Each input is a whole episode, so that no state outlives a request. `matchwright serve` decides live arrivals.
"""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel
from pydantic import BaseModel, ConfigDict

import matchwright


class Option(BaseModel):
    model_config = ConfigDict(extra="forbid")

    value: float
    uses: dict[str, float]
    features: dict[str, float] | None = None


class Arrival(BaseModel):
    model_config = ConfigDict(extra="forbid")

    edges: dict[str, float] | None = None
    options: dict[str, Option] | None = None
    time: str | None = None
    duration: dict[str, float] | float | None = None
    actual_end: dict[str, str] | None = None  # by resource; the policy does not see it
    uses: dict[str, float] | None = None
    type: str | None = None
    features: dict[str, float] | None = None
    edge_features: dict[str, dict[str, float]] | None = None
    origin: str | None = None
    destination: str | None = None
    value: float | None = None


class Episode(BaseModel):
    model_config = ConfigDict(extra="forbid")

    arrivals: list[Arrival]
    capacities: dict[str, float] | None = None
    minimums: dict[str, float] | None = None
    penalties: dict[str, float] | None = None
    forecast: int | None = None
    start: str | None = None
    end: str | None = None
    id: str | None = None
    seed: int | None = None
    groups: dict[str, str] | None = None
    topics: dict[str, list[str]] | None = None
    interests: dict[str, dict[str, float]] | None = None
    features: dict[str, dict[str, float]] | None = None
    places: dict[str, str] | None = None
    shifts: dict[str, list[str | None]] | None = None


class PolicyModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self._policy = matchwright.load_policy(context.artifacts["policy"])

    def predict(self, model_input: list[Episode], params: Any = None) -> list[dict[str, Any]]:
        return [self._play(episode) for episode in model_input]

    def _play(self, episode: Episode) -> dict[str, Any]:
        # The policy is not told the length of the list, which it would not know live.
        arguments = episode.model_dump(exclude={"arrivals", "forecast"}, exclude_none=True)
        live = self._policy.start(arrivals=episode.forecast, **arguments)
        decisions = []
        for arrival in episode.arrivals:
            decision = live.decide(**arrival.model_dump(exclude={"actual_end"}, exclude_none=True))
            if arrival.actual_end and decision.resource in arrival.actual_end:
                live.end_job(step=decision.step, time=arrival.actual_end[decision.resource])
            decisions.append(decision)
        return {
            "resources": [one.resource for one in decisions],
            "value": sum(one.value for one in decisions) - live.status().penalties,
        }


set_model(PolicyModel())
