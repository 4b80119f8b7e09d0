"""The tuner's error and its stop signal."""

from matchwright.errors import InputError
from matchwright.formats import check_version


class TuningError(ValueError):
    """A mistake in the settings, the search space, a journal or the trainer's use of its trial."""


class TrialsFailedError(RuntimeError):
    """Too many trials failed, or none trained. The message holds the last traceback or reason."""


class StopTrial(BaseException):
    """Ends a trial from inside. It is no `Exception`, so a trainer's `except Exception` lets it pass."""


def check_format(place: object, version: object, newest: int) -> None:
    """The product's check of a stored format's version, with the error that the tuner's callers catch."""
    try:
        check_version(place, version, newest)
    except InputError as error:
        raise TuningError(str(error)) from None
