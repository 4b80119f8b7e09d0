"""The pipeline around any task: DVC, Prefect, MLflow, workers, history, the registry and schedules."""
