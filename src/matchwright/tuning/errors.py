"""The tuner's error and its stop signal."""

from collections.abc import Iterator
from contextlib import contextmanager

from matchwright.errors import InputError
from matchwright.files import check_version


class TuningError(ValueError):
    """A mistake in the settings, the search space, a journal or the trainer's use of its trial."""


class TrialsFailedError(RuntimeError):
    """Too many trials failed, or none trained. The message holds the last traceback or reason."""


class StopTrial(BaseException):
    """Ends a trial from inside. It is no `Exception`, so a trainer's `except Exception` lets it pass."""


@contextmanager
def as_tuning_error() -> Iterator[None]:
    """Turn the product's `InputError` into the error that the tuner's callers catch."""
    try:
        yield
    except InputError as error:
        raise TuningError(str(error)) from error.__cause__


def check_format(place: object, version: object, newest: int) -> None:
    """Refuse a stored format's `version` unless it is from 1 to `newest`."""
    with as_tuning_error():
        check_version(place, version, newest)
