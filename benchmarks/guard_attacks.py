"""Now in tests/support."""

from tests.support.guard_attacks import *  # noqa: F403
