"""Moved to rollout.py."""

from matchwright.policies.rollout import (
    DivergedPolicyError,
    Outcome,
    diverged_error,
    expected_to_come,
    lanes_for,
    replay,
)
from matchwright.policies.rollout import rollout as play

__all__ = [
    "DivergedPolicyError",
    "Outcome",
    "diverged_error",
    "expected_to_come",
    "lanes_for",
    "play",
    "replay",
]
