"""What a tuning gives back."""

from dataclasses import dataclass, field

from matchwright.tuning.configs import flatten
from matchwright.tuning.journal import Journal
from matchwright.tuning.records import TrialEntry
from matchwright.tuning.store import Checkpoints
from matchwright.tuning.stories import summary


@dataclass(frozen=True)
class TuneResult:
    best: TrialEntry
    schedule: list[TrialEntry] = field(repr=False)
    finalists: Checkpoints = field(repr=False)  # the last generation's best, then the whole run's
    journal: Journal = field(repr=False)
    _base: Checkpoints = field(repr=False)
    resumed: int = 0  # trials that the folder already held

    @property
    def checkpoint(self) -> bytes:
        """The winner's."""
        return self.finalists[self.best.name]

    @property
    def base_checkpoint(self) -> bytes | None:
        """Under `keep_base`, that member's last."""
        return next(iter(self._base.values()), None)

    def __str__(self) -> str:
        header = self.journal.header
        lines = [f"Best {header.objective}: {self.best.score:.6g} ({self.best.name}). Its schedule:"]
        shown = None
        for trial in self.schedule:
            if trial.config != shown:
                shown, flat = trial.config, flatten(trial.config)
                values = [(k, f"{v:.4g}" if isinstance(v, float) else v) for k, v in flat.items()]
                tuned = ", ".join(f"{key}={value}" for key, value in values if key in header.keys)
                lines.append(f"  from step {trial.start}: {tuned or 'the base config'}")
        if said := summary(self.journal)["text"]:
            lines.append(said)
        if self.resumed:
            lines.append(f"Resumed after {self.resumed} finished trials.")
        return "\n".join(lines)
