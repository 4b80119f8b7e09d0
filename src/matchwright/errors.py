"""The error for a user's mistake."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message gives the place, the value and the fix; the command exits with status 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the closest known one, or else the choices."""
    choices = list(known)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    more = ", ..." if len(choices) > 20 else ""
    return f"Use one of: {', '.join(choices[:20])}{more}." if choices else "There are none."
