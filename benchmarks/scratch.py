"""Now in tests/support."""

from tests.support.scratch import *  # noqa: F403
