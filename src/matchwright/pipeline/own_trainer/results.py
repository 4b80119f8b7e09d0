"""reports/metrics.json of a project around a user's own trainer."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from matchwright.errors import InputError
from matchwright.files import write_json
from matchwright.formats import check_version

VERSION = 1
FILE = "metrics.json"


@dataclass(frozen=True)
class Results:
    objective: str
    trial: str  # the winner
    trials: int
    tuning: dict[str, float | None]  # what the winner last reported
    evaluation: dict[str, float]  # the means of the user's evaluate

    @property
    def score(self) -> float:
        """The final test's if there is one, since the best of many trials flatters itself."""
        return self.evaluation.get(self.objective, self.tuning[self.objective] or 0.0)

    @property
    def verdict(self) -> str:
        best = self.tuning[self.objective]
        text = f"In tuning, the best of {self.trials:,} trials, {self.trial}, "
        text += f"reached {self.objective} {best:.4g}."
        if self.evaluation:
            figures = ", ".join(f"{metric} {value:.4g}" for metric, value in self.evaluation.items())
            text += f" In the final test: {figures}."
        return text

    def write(self, reports: Path) -> None:
        write_json(reports / FILE, {"version": VERSION, **asdict(self)})

    @classmethod
    def read(cls, reports: Path) -> Self:
        try:
            content = json.loads((reports / FILE).read_bytes())
            check_version(reports / FILE, content.pop("version"), VERSION)
            return cls(**content)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{reports / FILE} is damaged ({error!r}). Delete it, and run again.") from None
