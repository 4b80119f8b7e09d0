"""What passes between the tuner, its workers and its journal."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from matchwright.tuning.settings import TuneSettings

Ending = Literal["completed", "stopped", "infeasible", "failed"]
Picked = Literal["base", "draw", "mutation", "model", "kept"]
Point = tuple[int, dict[str, float | None]]  # a step and its metrics; None stands for NaN or infinity
Checkpoint = bytes | Path  # its content, or the file that holds it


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


class TrialEntry(TrialPlan):
    """A closed trial. It has its `name`, `generation`, `slot`, `config`, `start`, `stop` and `seed`, and:

    Attributes:
        parent: The trial whose checkpoint it started from.
        picked: How it got its config: base, draw, mutation, model or kept.
        predicted_rank: The cost model's, in its wave, from 0 (worst) to 1 (best).
        ending: completed, stopped, infeasible or failed. `reason` says why.
        score: The objective in the evaluation that counts, whose `step` and `metrics` it also has.
        progress: The steps and metrics of its curves.
        evaluations: Those of its evaluations.
    """

    ending: Ending
    reason: str = ""
    step: int
    score: float | None = None
    metrics: dict[str, float | None] = {}
    progress: list[Point] = []
    evaluations: list[Point] = []
    # By dotted key: what the trainer gave to `override`, and the config did not replace.
    defaults: dict[str, Any] = Field(default={}, exclude_if=lambda defaults: not defaults)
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


Observer = Callable[[TrialPlan], AbstractContextManager[Callable[[str, Point], None]]]
"""Entered on the worker, around a trial. What it yields hears each point of "progress" and "evaluations"."""


def read_checkpoint(checkpoint: Checkpoint | None) -> bytes | None:
    """A checkpoint's content, wherever it is."""
    return checkpoint.read_bytes() if isinstance(checkpoint, Path) else checkpoint


@dataclass(frozen=True)
class TrialRecord:
    """All that a worker needs to run one trial.

    Attributes:
        plan: The trial's name, config, steps and seeds.
        checkpoint: What it goes on from. Without a parent in the plan, only its weights are used.
        total: The step at which the whole run ends.
        settings: Only the keys that a running trial reads.
        rivals: The scores of the generation before, signed so that more is better.
        tuples: The config's paths that were written as tuples.
        draft: The file for its new checkpoint. With None, the result carries the bytes.
        observers: What follows the trial while it runs.
    """

    plan: TrialPlan
    checkpoint: Checkpoint | None = field(repr=False)
    total: int
    settings: TuneSettings = field(repr=False)
    rivals: tuple[float, ...] = ()
    tuples: tuple[str, ...] = ()
    draft: Path | None = None
    observers: tuple[Observer, ...] = field(default=(), repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.plan.name

    def portable(self) -> "TrialRecord":
        """The same trial for a worker that shares no disk: it and its result carry their checkpoints."""
        return replace(self, checkpoint=read_checkpoint(self.checkpoint), draft=None)


@dataclass(frozen=True)
class TrialResult:
    """What a worker sends back.

    Attributes:
        entry: The closed trial, for the journal.
        checkpoint: What it saved, if it can be gone on from.
        retry: It was lost or timed out, so the config is not to blame.
        mistake: How the trainer broke the protocol, as every other trial would.
        out_of_memory: That is why it is infeasible.
    """

    entry: TrialEntry
    checkpoint: Checkpoint | None = field(default=None, repr=False)
    retry: bool = False
    mistake: str | None = None
    out_of_memory: bool = False

    @classmethod
    def lost(cls, record: TrialRecord, reason: str = "the worker was lost") -> "TrialResult":
        """What to tell the tuner when no result came back for `record`."""
        plan = record.plan
        return cls(TrialEntry(**dict(plan), ending="failed", reason=reason, step=plan.start), retry=True)

    def written_to(self, draft: Path | None) -> "TrialResult":
        """The same result with its checkpoint moved to the file `draft`, or with None as bytes."""
        if draft is None or self.checkpoint is None:
            return replace(self, checkpoint=read_checkpoint(self.checkpoint))
        if isinstance(self.checkpoint, Path):
            self.checkpoint.replace(draft)
        else:
            draft.write_bytes(self.checkpoint)
        return replace(self, checkpoint=draft)
