"""Moved to rollout.py."""

from matchwright.policies.rollout import Outcome, expected_to_come, replay
from matchwright.policies.rollout import rollout as play

__all__ = ["Outcome", "expected_to_come", "play", "replay"]
