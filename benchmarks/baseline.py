"""Now in tests/support."""

from tests.support.baseline import *  # noqa: F403
