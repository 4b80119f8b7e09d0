"""What passes between the tuner, its workers and its journal."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from matchwright.tuning.settings import TuneSettings

Ending = Literal["completed", "stopped", "infeasible", "failed"]
Picked = Literal["base", "draw", "mutation", "model", "kept"]
Point = tuple[int, dict[str, float | None]]  # a step and its metrics; None stands for NaN or infinity


class _Line(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TrialPlan(_Line):
    """One member in one generation, as decided before training. Ranks run from 0 (worst) to 1 (best)."""

    name: str
    generation: int
    slot: int
    parent: str | None  # the trial whose checkpoint this one starts from
    config: dict[str, Any]
    start: int
    stop: int
    seed: int
    evaluation_seed: int
    picked: Picked
    predicted_rank: float | None = None
    predicted_config_rank: float | None = None  # had all members started level; trust rests on it


class TrialEntry(TrialPlan):
    """A closed trial."""

    ending: Ending
    reason: str = ""
    step: int  # of the evaluation that counts
    score: float | None = None
    metrics: dict[str, float | None] = {}
    progress: list[Point] = []
    evaluations: list[Point] = []
    # Only the live journal has the rest.
    scores: list[float] | None = None
    checkpoint_hash: str | None = None
    traceback: str | None = None
    seconds: float | None = None
    finished_at: float | None = None

    @property
    def usable(self) -> bool:
        """Whether it left a score and a checkpoint to go on from."""
        return self.ending in ("completed", "stopped") and self.score is not None


class GenerationEntry(_Line):
    """How a generation's new configs were found."""

    generation: int
    candidates: int = 0  # valid ones looked at
    rejected: dict[str, int] = {}  # by reason
    steering: bool = False
    trust: float | None = None
    stop_reason: str = ""  # why it is the last, though more were allowed

    def stored(self) -> dict[str, Any]:
        """A run that goes on to its end writes nothing that version 1 of the journal lacks."""
        return self.model_dump(exclude=None if self.stop_reason else {"stop_reason"})


@dataclass(frozen=True)
class TrialRecord:
    """All that a worker needs to run one trial."""

    plan: TrialPlan
    checkpoint: bytes | None = field(repr=False)
    total: int
    settings: TuneSettings = field(repr=False)  # only the keys that a running trial reads
    rivals: tuple[float, ...] = ()  # the scores of the generation before, signed so that more is better
    tuples: tuple[str, ...] = ()  # the config's paths that were written as tuples

    @property
    def name(self) -> str:
        return self.plan.name


@dataclass(frozen=True)
class TrialResult:
    """What a worker sends back."""

    entry: TrialEntry
    checkpoint: bytes | None = field(default=None, repr=False)
    retry: bool = False  # it was lost or timed out, so the config is not to blame
    mistake: str | None = None  # the trainer broke the protocol, as every other trial would

    @classmethod
    def lost(cls, record: TrialRecord, reason: str = "the worker was lost") -> "TrialResult":
        """What to tell the tuner when no result came back."""
        plan = record.plan
        return cls(TrialEntry(**dict(plan), ending="failed", reason=reason, step=plan.start), retry=True)
