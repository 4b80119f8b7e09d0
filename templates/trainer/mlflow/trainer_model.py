"""The tuned model as an MLflow model. MLflow stores this file and your code, and pickles nothing."""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from matchwright.own_trainer import load_model


class TrainerModel(PythonModel):
    """`predict` calls `trainer.predict` of params.yaml. `tuned` has the checkpoint and the config."""

    def load_context(self, context: Any) -> None:
        self.tuned = load_model(context.artifacts["model"])

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # MLflow enforces hints
        return self.tuned.predict(model_input)


set_model(TrainerModel())
