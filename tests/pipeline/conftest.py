import dvc  # noqa: F401 - Its log keeps the streams that it first sees, which a test's `capsys` would close.

from tests.support.published import dead_address

__all__ = ["dead_address"]
