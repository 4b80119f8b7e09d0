"""Dispatch: a vehicle ends each job where the job took it, so offers follow from earlier decisions."""
