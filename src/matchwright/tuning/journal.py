"""A run's journal: JSON lines, with a header, then each generation followed by its trials."""

import bisect
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from matchwright.files import write_bytes
from matchwright.tuning import migrations
from matchwright.tuning.configs import flatten
from matchwright.tuning.errors import TuningError, check_format

FORMAT, VERSION = "matchwright-journal", 3
JOURNAL_NAME = "journal.jsonl"
# What only the live journal has, of the header and of a trial.
_LIVE_RUN = {"fingerprint", "origin", "trainer"}
_LIVE_TRIAL = {"scores", "checkpoint_hash", "traceback", "seconds", "finished_at"}

Ending = Literal["completed", "stopped", "infeasible", "failed"]
Picked = Literal["base", "draw", "mutation", "model", "kept"]
Point = tuple[int, dict[str, float | None]]  # a step and its metrics; None stands for NaN or infinity


class _Line(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Header(_Line):
    """What a run was asked for. A finished run that goes on gets a new one."""

    objective: str
    direction: Literal["max", "min"]
    seed: int
    population: int
    generations: int
    steps: int
    keys: list[str]  # of the search space, dotted
    tuples: list[str] = []  # the config's paths that were written as tuples
    settings: dict[str, Any] = {}  # as they were used; functions are named
    inherited: int = 0  # how many of the journal's generations were there when the run went on
    fingerprint: str = ""  # a hash of all that decides the run
    origin: str = ""  # a hash of what must stay the same for it to go on
    trainer: str = ""


class GenerationEntry(_Line):
    """Trials that are planned together: a wave of scouts, or a generation of members.

    Attributes:
        generation: Its place in the journal, from 0, as in its trials' names.
        number: Which of the settings' `generations` it trains, from 1; 0 for scouts.
        stop: The step to which its trials train.
        total: The step at which its trials were told that the run ends.
        candidates: How many new configs were considered.
        rejected: How many of them were not valid, by reason.
        steering: Whether the cost model picked.
        trust: The weight of earlier tunings in its picks, from 0 to 1.
        persistence: The rank correlation of scouts' scores with their later ones.
        importance: Each key's share of what told the scouts apart.
        stop_reason: Why it is the last, though more were allowed.
    """

    generation: int
    number: int
    size: int
    stop: int
    total: int
    candidates: int = 0
    rejected: dict[str, int] = {}
    steering: bool = False
    trust: float | None = None
    persistence: float | None = None
    importance: dict[str, float] = {}
    stop_reason: str = ""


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
    scores: list[float] | None = None
    checkpoint_hash: str | None = None
    traceback: str | None = None
    seconds: float | None = None
    finished_at: float | None = None

    @property
    def usable(self) -> bool:
        """Whether it left a score and a checkpoint to go on from."""
        return self.ending in ("completed", "stopped") and self.score is not None


@dataclass
class Journal:
    """What happened in a run.

    Attributes:
        header: What the run was asked for.
        generations: The waves of scouts and the generations, as they were planned.
        trials: The closed trials, by generation and slot.
        plans: In a live journal, the trials of the last generation, closed or not.
    """

    header: Header
    generations: list[GenerationEntry] = field(default_factory=list)
    trials: list[TrialEntry] = field(default_factory=list)
    plans: list[TrialPlan] = field(default_factory=list, repr=False, compare=False)

    def members(self, generation: int) -> list[TrialEntry]:
        """The closed trials of the `generation` at that place in the journal."""
        first, end = (bisect.bisect(self.trials, (at, -1), key=_place) for at in (generation, generation + 1))
        return self.trials[first:end]

    def scouts(self) -> list[TrialEntry]:
        """The closed trials of all the waves."""
        return self.peers(0) if self.generations and not self.generations[0].number else []

    def peers(self, generation: int) -> list[TrialEntry]:
        """The trials that are scored alike with those of a `generation`: for a wave, all the scouts."""
        ours = self.generations[generation]
        alike = [one for one in self.generations if (one.number, one.stop) == (ours.number, ours.stop)]
        return [trial for entry in alike for trial in self.members(entry.generation)]

    def is_closed(self, generation: int) -> bool:
        """Whether every member of that `generation` has its result."""
        is_planned = generation < len(self.generations)
        return is_planned and len(self.members(generation)) == self.generations[generation].size

    def open_plans(self) -> list[TrialPlan]:
        """In a live journal, the trials that have no result yet."""
        closed = {trial.name for trial in self.members(len(self.generations) - 1)}
        return [plan for plan in self.plans if plan.name not in closed]

    @property
    def is_finished(self) -> bool:
        """Whether the last generation has closed."""
        if not self.generations or not self.is_closed(len(self.generations) - 1):
            return False
        return bool(self.stop_reason) or self.generations[-1].number >= self.header.generations

    @property
    def stop_reason(self) -> str:
        """Why the run ends before its last generation, if it does."""
        return self.generations[-1].stop_reason if len(self.generations) > self.header.inherited else ""

    def base_line(self) -> list[TrialEntry]:
        """The usable trials that trained under the base config alone."""
        line: dict[str | None, TrialEntry] = {}
        for trial in self.trials:
            if trial.usable and (trial.picked == "base" or (trial.picked == "kept" and trial.parent in line)):
                line[trial.name] = trial
        return list(line.values())

    def base_trial(self) -> TrialEntry | None:
        """The one of them that trained furthest."""
        return max(reversed(self.base_line()), key=lambda trial: trial.stop, default=None)

    def tuned_values(self, trial: TrialPlan) -> dict[str, Any]:
        """The value of each key of the space in `trial`. It is None where the key's `when` does not hold."""
        flat = flatten(trial.config)
        return {key: flat.get(key) for key in self.header.keys}

    def table(self, generation: int) -> list[dict[str, Any]]:
        """A row of plain data for each closed trial of a `generation`, best first, with its tuned values."""
        ranks = self.ranks()
        return [
            {"trial": trial.name, "parent": trial.parent, "picked": trial.picked}
            | {"predicted_rank": trial.predicted_rank, "rank": ranks.get(trial.name)}
            | {"score": trial.score, "ending": trial.ending}
            | {f"config.{key}": value for key, value in self.tuned_values(trial).items()}
            for trial in self.best_first(self.members(generation))
        ]

    def ranks(self) -> dict[str, float]:
        """Each trial's rank in its generation, from 0 (worst) to 1 (best). Failed trials have none."""
        ranks = {}
        for generation in self.generations:
            members = [one for one in self.members(generation.generation) if one.ending != "failed"]
            for one, rank in zip(members, ranks_of(map(self.merit, members)), strict=True):
                ranks[one.name] = rank if one.usable else 0.0
        return ranks

    def merit(self, trial: TrialEntry) -> float:
        """The score of `trial`, signed so that more is better. It is minus infinity if there is none."""
        if not trial.usable or trial.score is None:
            return -math.inf
        return trial.score if self.header.direction == "max" else -trial.score

    def best_first(self, trials: Iterable[TrialEntry]) -> list[TrialEntry]:
        """The `trials` by their scores."""
        return sorted(trials, key=self.merit, reverse=True)

    def leaders(self) -> list[TrialEntry]:
        """The usable trials of the last generation that has any, best first."""
        last = next((trial for trial in reversed(self.trials) if trial.usable), None)
        return self.best_first(one for one in self.peers(last.generation) if one.usable) if last else []

    def best(self) -> TrialEntry | None:
        """The leader of the last generation that has one."""
        return next(iter(self.leaders()), None)

    def schedule(self, name: str | None = None) -> list[TrialEntry]:
        """The trials that made the checkpoint of `name` (by default the best), first to last."""
        by_name = {trial.name: trial for trial in self.trials}
        if name is not None and name not in by_name:
            raise TuningError(f"The journal has no trial {name!r}. Names look like 'g00-m00'.")
        trial, lineage = self.best() if name is None else by_name[name], []
        while trial is not None:
            lineage.append(trial)
            trial = by_name.get(trial.parent or "")
        return lineage[::-1]

    def configs_by_generation(self) -> list[dict[str, Any]]:
        """The config under which the winner's weights ended each generation."""
        ends = range(self.header.steps, (best.stop if (best := self.best()) else 0) + 1, self.header.steps)
        schedule = self.schedule()
        return [next(trial.config for trial in schedule if trial.stop >= end) for end in ends]

    def add(self, trial: TrialEntry) -> None:
        """Take in a closed `trial`."""
        bisect.insort(self.trials, trial, key=_place)

    def save(self, path: Path | str) -> None:
        """Write the stored form to `path`. Its bytes depend on neither the clock nor the order of results."""
        write_bytes(Path(path), self.encoded(live=False))

    def encoded(self, live: bool) -> bytes:
        """The file's content. If `live`, it has all that the run needs to resume."""
        run = self.header.model_dump(exclude_defaults=True, exclude=None if live else _LIVE_RUN)
        lines = [{"format": FORMAT, "version": VERSION, "run": run}]
        for entry in self.generations:
            plans = list(map(dict, self.plans)) if entry is self.generations[-1] else []
            lines.append({"generation": entry.model_dump()} | ({"plans": plans} if live else {}))
            for trial in self.members(entry.generation):
                written = trial.model_dump(exclude=None if live else _LIVE_TRIAL)
                if trial.ending == "failed" and not live:
                    # An exception's message may hold a path or an address.
                    written["reason"] = trial.reason.partition(":")[0]
                lines.append({"trial": written})
        return b"".join(map(encode, lines))


def _place(trial: TrialPlan) -> tuple[int, int]:
    return trial.generation, trial.slot


def ranks_of(merits: Iterable[Any]) -> list[float]:
    """The share of the other `merits` that each one beats. A tie counts half."""
    given = list(merits)
    ordered, others = sorted(given), len(given) - 1
    beaten = [(bisect.bisect_left(ordered, one) + bisect.bisect_right(ordered, one) - 1) / 2 for one in given]
    return [count / others if others else 0.5 for count in beaten]


def encode(line: dict[str, Any]) -> bytes:
    return json.dumps(line, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def read_journal(path: Path | str) -> Journal:
    """Read a stored or a live journal.

    Args:
        path: Its file, or the folder that holds it.
    """
    file = Path(path) / JOURNAL_NAME if Path(path).is_dir() else Path(path)
    try:
        opening, *lines, _cut_short = file.read_bytes().split(b"\n")
        if (first := json.loads(opening))["format"] != FORMAT:
            raise KeyError("format")
    except OSError as error:
        raise TuningError(f"{file}: cannot read it ({error.strerror}). Name a tuning journal.") from error
    except (ValueError, KeyError, TypeError):
        raise TuningError(f"{file}: this is not a tuning journal. Name a run's {JOURNAL_NAME}.") from None
    check_format(file, first.get("version"), VERSION)

    def upgraded(line: dict[str, Any]) -> dict[str, Any]:
        return line if first["version"] == VERSION else migrations.journal_line(line, first["run"])

    number, trials = 1, dict[str, TrialEntry]()
    try:
        journal = Journal(Header.model_validate(upgraded(first)["run"]))
        for number, written in enumerate(lines, 2):  # noqa: B007 (the error below names the line)
            if "generation" in (line := upgraded(json.loads(written))):
                journal.generations.append(GenerationEntry.model_validate(line["generation"]))
                journal.plans = [TrialPlan.model_validate(plan) for plan in line.get("plans", [])]
                continue
            trial = TrialEntry.model_validate(line["trial"])
            if not 0 <= trial.generation < len(journal.generations):
                raise KeyError(trial.generation)
            if trial.parent and trials[trial.parent].generation >= trial.generation:
                raise KeyError(trial.parent)
            trials[trial.name] = trial
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        fault = error.errors()[0]["loc"] if isinstance(error, ValidationError) else repr(error)
        raise TuningError(
            f"{file}, line {number}: the entry is damaged ({fault}). Restore the journal, or remove it."
        ) from error
    journal.trials = sorted(trials.values(), key=_place)
    return journal
