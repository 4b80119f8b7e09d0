"""A published policy as an MLflow model. MLflow stores this file beside the policy, and pickles nothing.

Each input is a whole episode, so that no state outlives a request. `matchwright serve` decides live arrivals.
"""

from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel
from pydantic import BaseModel, ConfigDict

import matchwright


class Episode(BaseModel):
    """The arguments of `play`, which checks them. With plain dicts, MLflow would take no data frame."""

    model_config = ConfigDict(extra="allow")

    arrivals: list[dict[str, Any]]


class RefusalError(MlflowException, matchwright.InputError):
    """MLflow's server hides the message of any error but its own."""


class PolicyModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self._policy = matchwright.load_policy(context.artifacts["policy"])

    def predict(self, model_input: list[Episode], params: Any = None) -> list[dict[str, Any]]:
        try:
            return [self._policy.play(**dict(episode)) for episode in model_input]
        except matchwright.InputError as error:
            raise RefusalError.invalid_parameter_value(str(error)) from None


set_model(PolicyModel())
