"""What the stages of a matching project are given."""

from functools import cached_property
from typing import TYPE_CHECKING

from matchwright.pipeline import run
from matchwright.problems import Problem

if TYPE_CHECKING:
    from matchwright.pipeline.matching.params import Params  # noqa: F401


class Run(run.Run["Params"]):
    @cached_property
    def problem(self) -> Problem:
        return self.params.problem.build()
