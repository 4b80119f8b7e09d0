"""The one check of a stored format's version."""

from matchwright.errors import InputError


def check_version(place: object, version: object, newest: int) -> None:
    """Accept every version from 1 to `newest`, since what was once released must keep opening."""
    if not isinstance(version, int) or version < 1:
        raise InputError(
            f"{place}: {version!r} is no format version, so this is damaged. Restore it from a copy."
        )
    if version > newest:
        raise InputError(
            f"{place}: format version {version} is newer than this Matchwright reads ({newest}). "
            "Upgrade matchwright."
        )
