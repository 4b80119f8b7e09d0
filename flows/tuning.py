"""The tune stage: population based training, with a subflow for each wave of scouts and each generation."""

from collections.abc import Callable
from typing import Any

from prefect import flow, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.utilities.annotations import opaque

from matchwright.workflow import Run, Tuning


def step(name: str, function: Callable[..., Any]) -> Any:
    return task(function, name=name, task_run_name=name, cache_policy=NO_CACHE)


sample_candidates = step("sample candidates", Tuning.sample_candidates)
filter_with_cost_model = step("filter with cost model", Tuning.filter_with_cost_model)
train_scouts = step("train scouts", Tuning.train)
exploit = step("exploit", Tuning.exploit)


@flow(name="generation", flow_run_name="generation {number}", validate_parameters=False)
def generation(tuning: Tuning, number: int) -> None:
    pool = sample_candidates(tuning)  # new configs for each vacancy in the population
    trials = filter_with_cost_model(tuning, pool)  # those that XGBoost expects most of
    # On the workers: one task for a whole wave of short scouts, or one for each member.
    results = train_scouts(tuning, trials) if tuning.is_scouting else tuning.train_as_tasks(trials)
    # The weakest are dropped, or give way to copies. `opaque` keeps Prefect from searching every curve.
    exploit(tuning, wait_for=[opaque(result) for result in results])
    create_table_artifact(tuning.table(), key=f"generation-{number}")


def tune(run: Run[Any]) -> None:
    with Tuning(run) as tuning:
        tuning.run(generation)
