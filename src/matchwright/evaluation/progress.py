"""A progress bar that works in a terminal and in a notebook."""

from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

_FORMAT = "{percentage:3.0f}%|{bar:24}| {elapsed} {desc}"


class Progress:
    """It counts steps of work, and goes to standard error. Rich's bar would need widgets in a notebook."""

    def __init__(self, steps: int, is_shown: bool) -> None:
        self._bar = tqdm(total=steps, disable=not is_shown, leave=False, bar_format=_FORMAT)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *failure: object) -> None:
        self._bar.close()

    def say(self, activity: str) -> None:
        self._bar.set_description_str(activity)

    def expect(self, more_steps: int) -> None:
        self._bar.total += more_steps

    def advance(self) -> None:
        self._bar.update()

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        """A `Mapper`, in which each call is a step."""
        results = []
        for arguments in calls:
            results.append(function(*arguments))
            self.advance()
        return results
