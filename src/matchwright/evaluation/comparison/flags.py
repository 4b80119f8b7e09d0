"""Mistakes in the flags of a comparison, which can be found before any data is read."""

import math
from numbers import Integral
from pathlib import Path

from matchwright.bounds.solve import MOST_EFFORT
from matchwright.data.splits import Forecast, parse_forecast
from matchwright.errors import InputError
from matchwright.evaluation.plays import CHOSEN
from matchwright.policies.guard import check_guard
from matchwright.problems import Problem
from matchwright.readers import source_files
from matchwright.readers.settings import Source


def check_flags(seed: object, ties: object, audit: object, effort: float) -> None:
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
        raise InputError(f"--seed: {seed!r} is no seed. Give a whole number from 0 to {2**32 - 1}.")
    if ties not in ("first", "random"):
        raise InputError(f"--ties: {ties!r} is no way to break ties. Give first or random.")
    if audit is not None and not (isinstance(audit, Integral) and int(audit) >= 0):
        raise InputError(f"--audit: {audit!r} is no number of episodes. Give a whole number of 0 or more.")
    if not 0 < effort <= MOST_EFFORT:
        raise InputError(
            f"--effort: {effort:g} is out of range. Give more than 0 and at most {MOST_EFFORT:,}."
        )


def read_forecast_flag(typed: object) -> Forecast:
    try:
        return parse_forecast(typed)
    except InputError as error:
        raise InputError(f"--forecast: {error}") from None


def check_guard_flags(rho: float | None, slack: float | None, expert: str | None) -> None:
    if rho is not None and not 0 <= rho <= 1:
        raise InputError(f"--rho: {rho} is no share of the expert's value. Give a number from 0 to 1.")
    if slack is not None and not 0 <= slack < math.inf:
        raise InputError(f"--slack: {slack} will not do. Give a finite value of 0 or more.")
    if rho is None and (slack is not None or expert is not None):
        raise InputError("--slack and --expert describe a guard. Add --rho, such as --rho 0.8.")
    if expert == CHOSEN:
        raise InputError("--expert: 'chosen' cannot decide new arrivals. Name a rule, such as greedy.")


def check_guard_suits(problem: Problem) -> None:
    try:
        check_guard(problem)
    except InputError as error:
        raise InputError(str(error).replace("guard.rho", "--rho")) from None


def check_outputs(outputs: dict[str, Path | None], *sources: Source | None) -> None:
    read = [file for source in sources if source is not None for file in source_files(source, Path())]
    taken = {file.resolve(): "part of the input" for file in read}
    for flag, file in outputs.items():
        if file is None:
            continue
        if file.is_symlink():  # the atomic write would replace the link itself, even /dev/stdout
            raise InputError(f"{flag}: {str(file)!r} is a link. Name an ordinary file to write.")
        if file.exists() and not file.is_file():
            raise InputError(f"{flag}: {str(file)!r} is not an ordinary file. Name a file to write.")
        blocker = next((parent for parent in file.parents if parent.is_file()), None)
        if blocker:
            raise InputError(f"{flag}: {str(blocker)!r} is a file, not a folder. Choose another path.")
        if file.resolve() in taken:
            raise InputError(f"{flag}: {str(file)!r} is {taken[file.resolve()]}. Choose another name.")
        taken[file.resolve()] = f"also the file of {flag}"
