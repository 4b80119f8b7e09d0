"""Moved to policies/rollout.py."""

from typing import Any

from matchwright.policies.rollout import job_times

trips_of: Any = job_times
