"""Runs a project through DVC, Prefect and MLflow."""
