"""Runs a project through DVC, Prefect and MLflow. From `matchwright run` to a published policy:

1. `runner.run_project` locks the project, renews its `inputs`, and asks `dvc_adapter` what is stale.
2. `flow_driver` calls the project's flows/pipeline.py, whose tasks call `run.Run.update` for each stage.
3. That calls stages/NAME.py, which calls the steps of the project's `task`: `matching.stages`, or
   `own_trainer.stages`. Both train through `tuning`.
4. `publishing` adds the model to the `registry`, and holds the task's contest with the champion.

`tracking` logs all that in MLflow. `scaffold` makes a project, and `operations` keeps one going.
"""
