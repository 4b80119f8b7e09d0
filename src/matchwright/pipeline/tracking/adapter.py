"""The adapter for MLflow's Python client: every use that it does not publish, each with its reason.

tests/pipeline/tracking pins what each must do.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import wrapt


@functools.cache
def refuse_empty_replies() -> None:
    """Make an empty 200, which only a proxy sends, an error that may pass.

    MLflow reads it as `{}`, which is also a server's word for "nothing found". So a run would be logged
    twice, or a champion overlooked. No public call shows the difference.
    """
    from mlflow.exceptions import MlflowException
    from mlflow.protos.databricks_pb2 import TEMPORARILY_UNAVAILABLE
    from mlflow.utils import rest_utils

    def verify_strictly(verify: Callable[..., Any], _: None, arguments: Any, options: Any) -> Any:
        response, endpoint = arguments[:2] if len(arguments) > 1 else (None, "")
        is_empty = response and response.status_code == 200 and response.text.strip() in ("", "200 OK")
        if is_empty and "trace" not in endpoint:  # Those may rightly be empty.
            raise MlflowException(f"The reply to {endpoint} was empty", TEMPORARILY_UNAVAILABLE)
        return verify(*arguments, **options)

    wrapt.wrap_function_wrapper(rest_utils, "verify_rest_response", verify_strictly)


@functools.cache
def wrap_start_run(wrapper: Callable[..., Any]) -> None:
    """Wrap `start_run`, which every module-level call goes through, as soon as MLflow is imported.

    MLFLOW_RUN_ID would serve only the first call, and makes that fail after `set_experiment`.

    Args:
        wrapper: As wrapt calls it.
    """

    def wrap(mlflow: ModuleType) -> None:
        for module in (mlflow, mlflow.tracking.fluent):
            wrapt.wrap_function_wrapper(module, "start_run", wrapper)

    wrapt.register_post_import_hook(wrap, "mlflow")


@contextmanager
def no_active_experiment() -> Iterator[None]:
    """MLflow resumes no run outside the active experiment, and has no call that reads or unsets that."""
    from mlflow.tracking import fluent

    active, fluent._active_experiment_id = fluent._active_experiment_id, None
    try:
        yield
    finally:
        fluent._active_experiment_id = active
