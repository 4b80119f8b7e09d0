"""The figures of a backtest, as metrics.json stores them."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from matchwright.errors import InputError
from matchwright.evaluation.statistics import Estimate, PairedTest
from matchwright.files import check_version, write_json

_VERSION = 3
_SINCE_VERSION_3 = ("caution", "no_verdict", "incumbent", "gap_scale")

BEST_TO_DATE = "best-to-date"
"""In a walk forward whose blocks chose different policies: the one that each chose."""

Role = Literal["learned", "rule", "yardstick", "log"]


@dataclass(frozen=True)
class GuardRecord:
    """A policy's promise, and how it fared."""

    rho: float
    slack: float
    expert: str
    overridden: float  # the share of arrivals at which the guard stepped in
    outside: int  # arrivals beyond the assumed maxima
    breaches: int  # episodes that ended below rho x the expert's value - slack


@dataclass(frozen=True)
class Score:
    """One policy's figures. Its value and ratio are means over episodes."""

    name: str
    role: Role
    value: Estimate
    ratio: Estimate
    worst_ratio: float
    worst_episode: str
    refused: int  # illegal choices, played as skips
    guard: GuardRecord | None
    served: float | None = None  # the share of arrivals, where resources come back
    wait: float | None = None  # the mean of those served, in seconds, in dispatch

    @property
    def is_mix(self) -> bool:
        """Whether this is a walk's row for whichever policy led. It is nobody's opponent."""
        return self.name.removesuffix("+guard") == BEST_TO_DATE


@dataclass(frozen=True)
class PolicyPair:
    """A paired test of the episodes' values."""

    policy: str
    against: str
    test: PairedTest


@dataclass(frozen=True)
class WalkRecord:
    """How a walk forward went."""

    block_sizes: tuple[int, ...]  # in episodes
    choices: tuple[str, ...]  # the policy that each block was given to
    exported: str
    refitted_on: int  # episodes


@dataclass(frozen=True)
class TuningGain:
    """The tuned network against one that trained as long under the base config, on the test episodes."""

    base_value: float  # the mean
    test: PairedTest


@dataclass(frozen=True)
class Summary:
    """What a backtest found."""

    problem: str
    unit: str
    episodes: int
    arrivals: int
    optimum: float  # the mean over episodes
    bounded_episodes: int  # whose optimum is only an upper bound
    empty_episodes: int  # whose optimum is 0
    audited_arrivals: int  # for each policy
    selected: str  # whom the verdict and the charts are about; in a project, the exported policy
    rival: str | None  # the strongest other rule, unless the user named an opponent
    scores: tuple[Score, ...]  # by falling mean value
    comparisons: tuple[PolicyPair, ...]
    forecast: str | int | None = None  # learned, exact, mean or a count; version 1 did not record it
    told: str = ""  # the same in words
    days: int | None = None  # where episodes are parts of days; intervals and tests are then over days
    walk: WalkRecord | None = None
    tuning_gain: TuningGain | None = None
    caution: str = ""  # such as which episodes were left out, and why
    no_verdict: str = ""  # if the episodes allow none: a sentence that says why, and then what to do
    incumbent: str | None = None  # the rule that the user runs today. It is the rival, unless it was selected
    gap_scale: float = 0.0  # if penalties leave no ratios: a "ratio" is 1 less the gap over this

    @property
    def exported(self) -> str:
        """The name of the policy that goes live. Version 2 could select a walk's mix of policies."""
        return self.walk.exported if self.walk else self.selected

    @property
    def observation(self) -> str:
        """What the tests count."""
        return "day" if self.days else "episode"

    @property
    def exact(self) -> bool:
        return not self.bounded_episodes

    @property
    def shown_scores(self) -> list[Score]:
        """A network that trained under the guard is scored under two names, and shown under one."""
        own = self.score(self.selected)
        twin = own.name.removesuffix("+guard")
        if twin in (own.name, self.rival):
            return list(self.scores)
        return [score for score in self.scores if score != replace(own, name=twin)]

    def gap(self, ratio: float) -> float:
        """Where there are no ratios: how far below the optimum a figure that stands in for one is."""
        return (1 - ratio) * self.gap_scale

    def score(self, name: str) -> Score:
        return {score.name: score for score in self.scores}[name]

    def best(self, role: Role) -> Score | None:
        return next((score for score in self.scores if score.role == role and not score.is_mix), None)

    def test(self, policy: str, against: str | None) -> PairedTest | None:
        pairs = (pair for pair in self.comparisons if (pair.policy, pair.against) == (policy, against))
        return next((pair.test for pair in pairs), None)

    def finding(self, test: PairedTest) -> str:
        """What one of this backtest's tests allows us to say."""
        return "no verdict" if self.no_verdict else test.finding

    def metrics(self) -> dict[str, float]:
        """Every figure under a flat key that MLflow accepts."""
        figures = self._headline_figures()
        for score in self.scores:
            key = re.sub(r"[^A-Za-z0-9_-]+", "_", score.name)
            figures[f"{key}/value"] = score.value.mean
            figures[f"{key}/ratio"] = score.ratio.mean
            figures[f"{key}/worst_ratio"] = score.worst_ratio
        return figures

    def _headline_figures(self) -> dict[str, float]:
        own = self.score(self.selected)
        figures = {"value": own.value.mean, "ratio": own.ratio.mean, "worst_ratio": own.worst_ratio}
        figures["optimum"] = self.optimum
        rival = self.score(self.rival) if self.rival else None
        for label, other in (("rival", rival), ("chosen", self.best("log"))):
            test = self.test(self.selected, other.name) if other else None
            if other and test:
                figures[f"{label}_ratio"] = other.ratio.mean
                figures[f"gain_over_{label}"] = test.difference
                figures[f"p_against_{label}"] = test.p
        if self.tuning_gain:
            figures["test_gain_over_base"] = self.tuning_gain.test.difference
            figures["test_p_against_base"] = self.tuning_gain.test.p
        others = {
            "overridden": own.guard.overridden if own.guard else None,
            "served": own.served,
            "wait": own.wait,
        }
        return figures | {key: figure for key, figure in others.items() if figure is not None}

    def write(self, file: Path) -> None:
        # `dvc metrics` shows a column for each number or text and ignores lists, so a list holds the details.
        names = {"selected": self.selected, "rival": self.rival, "forecast": self.forecast}
        headline = {**names, **self._headline_figures()}
        # The lowest version that holds it, so that an older Matchwright still reads what it can.
        details = {key: value for key, value in asdict(self).items() if value or key not in _SINCE_VERSION_3}
        version = _VERSION if any(getattr(self, key) for key in _SINCE_VERSION_3) else 2
        write_json(file, {"version": version, **headline, "exact": self.exact, "details": [details]})

    @classmethod
    def read(cls, file: Path) -> Summary:
        from pydantic import TypeAdapter

        try:
            content = json.loads(file.read_text(encoding="utf-8"))
            check_version(file, content["version"], _VERSION)
            return TypeAdapter(cls).validate_python(content["details"][0])
        except InputError:
            raise
        except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(
                f"{file}: the metrics are missing or damaged. Run `matchwright run` to write them again."
            ) from error
