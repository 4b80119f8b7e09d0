"""Jobs that were given out, and what is reported of them afterwards."""

from typing import NamedTuple

import numpy as np

from matchwright.environments.matching.snapshot import Arrays
from matchwright.errors import InputError

REMEMBERED_JOBS = 10_000
"""At least this many of the latest jobs can be reported on, and so can any that is still under way."""


class JobEnd(NamedTuple):
    step: int  # of the decision that gave the job
    time: int


class Move(NamedTuple):
    vehicle: int  # a position
    place: int


JobReport = JobEnd | Move


class Job(NamedTuple):
    step: int
    resource: int  # a position
    time: int  # of its arrival
    use: float
    duration: float  # as it was expected


_JOB = np.dtype([(name, "f8" if kind is float else "i8") for name, kind in Job.__annotations__.items()])


class JobBook:
    """The engine forgets a job at its expected end, and word that it ran late may come after that."""

    def __init__(self, saved: Arrays) -> None:
        self._count = len(saved.get("step", ()))
        self._jobs = np.zeros(self._count, _JOB)
        for name, column in saved.items():
            self._jobs[name] = column

    def add(self, job: Job) -> None:
        if self._count == 2 * REMEMBERED_JOBS:
            self._jobs[:REMEMBERED_JOBS] = self._jobs[REMEMBERED_JOBS : self._count]
            self._count = REMEMBERED_JOBS
        elif self._count == len(self._jobs):
            self._jobs = np.resize(self._jobs, 2 * self._count + 16)
        self._jobs[self._count] = job
        self._count += 1

    def find(self, step: int) -> Job | None:
        steps = self._jobs["step"][: self._count]
        index = int(np.searchsorted(steps, step))
        return Job(*self._jobs[index].item()) if index < self._count and steps[index] == step else None

    def arrays(self) -> Arrays:
        return {f"jobs/{name}": self._jobs[name][: self._count] for name in Job._fields}


def no_job_error(step: int) -> InputError:
    return InputError(
        f"step: decision {step} gave no job, or one that is too long ago to change. Name a recent match."
    )
