"""Runs a project through DVC, Prefect and MLflow.

Start at `runner.run_project`. It renews the `inputs`, asks DVC what is stale, and calls the project's flow,
whose tasks hand a `run.Run` to each stage. What a stage does belongs to the `task`: `matching` or
`own_trainer`. `tracking` logs the run, `publishing` ends it, and `operations` schedules, reruns and prunes.
"""
