"""A run's journal: JSON lines, with a header, then each generation followed by its trials."""

import bisect
import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from matchwright.files import write_bytes
from matchwright.tuning import migrations
from matchwright.tuning.configs import flatten
from matchwright.tuning.errors import TuningError, check_format
from matchwright.tuning.records import TrialEntry, TrialPlan

FORMAT, VERSION = "matchwright-journal", 3
JOURNAL_NAME = "journal.jsonl"
_LIVE_ONLY = {"scores", "checkpoint_hash", "traceback", "seconds", "finished_at"}


class Header(BaseModel):
    """What a run was asked for. A finished run that goes on gets a new one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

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
    # Only the live journal has the rest.
    fingerprint: str = ""  # a hash of all that decides the run
    origin: str = ""  # a hash of what must stay the same for it to go on
    trainer: str = ""


class GenerationEntry(BaseModel):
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

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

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

    def table(self, generation: int) -> list[dict[str, Any]]:
        """A row of plain data for each closed trial of a `generation`, best first, with its tuned values."""
        ranks, rows = self.ranks(), []
        for trial in self.best_first(self.members(generation)):
            flat = flatten(trial.config)
            row = {
                "trial": trial.name,
                "parent": trial.parent,
                "picked": trial.picked,
                "predicted_rank": trial.predicted_rank,
                "rank": ranks.get(trial.name),
                "score": trial.score,
                "ending": trial.ending,
            }
            rows.append(row | {f"config.{key}": flat.get(key) for key in self.header.keys})
        return rows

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
        lines = [
            _header_line(self.header.model_copy(update={"fingerprint": "", "origin": "", "trainer": ""}))
        ]
        for generation in self.generations:
            lines.append({"generation": generation.model_dump()})
            for trial in self.members(generation.generation):
                stored = trial.model_dump(exclude=_LIVE_ONLY)
                if trial.ending == "failed":
                    # An exception's message may hold a path or an address.
                    stored["reason"] = trial.reason.partition(":")[0]
                lines.append({"trial": stored})
        write_bytes(Path(path), b"".join(map(encode, lines)))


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


def _header_line(header: Header) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "run": header.model_dump(exclude_defaults=True)}


def _lines(path: Path) -> Iterator[tuple[int, Any]]:
    try:
        *whole, _cut_short = path.read_bytes().split(b"\n")
    except OSError as error:
        raise TuningError(f"{path}: cannot read it ({error.strerror}). Name a tuning journal.") from error
    for number, line in enumerate(whole, 1):
        try:
            yield number, json.loads(line)
        except ValueError:
            raise TuningError(
                f"{path}, line {number}: {line[:40]!r} is not JSON. Restore the journal, or remove it."
            ) from None


def read_journal(path: Path | str) -> Journal:
    """Read a stored or a live journal.

    Args:
        path: Its file, or the folder that holds it.
    """
    file = Path(path) / JOURNAL_NAME if Path(path).is_dir() else Path(path)
    lines = _lines(file)
    number, first = next(lines, (1, None))
    if not isinstance(first, dict) or first.get("format") != FORMAT:
        raise TuningError(f"{file}: this is not a tuning journal. Name a run's {JOURNAL_NAME}.")
    check_format(file, first.get("version"), VERSION)

    def upgraded(line: dict[str, Any]) -> dict[str, Any]:
        return line if first["version"] == VERSION else migrations.journal_line(line, first["run"])

    trials: dict[str, TrialEntry] = {}
    try:
        journal = Journal(Header.model_validate(upgraded(first)["run"]))
        for number, written in lines:  # noqa: B007 (the error below names the line)
            if "generation" in (line := upgraded(written)):
                journal.generations.append(GenerationEntry.model_validate(line["generation"]))
                journal.plans = [TrialPlan.model_validate(plan) for plan in line.get("plans", [])]
                continue
            trial = TrialEntry.model_validate(line["trial"])
            if not 0 <= trial.generation < len(journal.generations):
                raise KeyError(trial.generation)
            if trial.parent and trials[trial.parent].generation >= trial.generation:
                raise KeyError(trial.parent)
            trials[trial.name] = trial
    except (ValidationError, KeyError, TypeError, AttributeError) as error:
        fault = error.errors()[0]["loc"] if isinstance(error, ValidationError) else error
        raise TuningError(
            f"{file}, line {number}: the entry is damaged at {fault}. Restore the journal, or remove it."
        ) from error
    journal.trials = sorted(trials.values(), key=_place)
    return journal


class JournalFile:
    """The live journal in a run's `folder`, to which lines are only ever added."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL_NAME
        self._size = self.path.read_bytes().rfind(b"\n") + 1 if self.path.exists() else 0

    def write(self, journal: Journal) -> None:
        """Replace the file by all that `journal` holds."""
        lines = [_header_line(journal.header)]
        for entry in journal.generations:
            plans = journal.plans if entry is journal.generations[-1] else []
            lines.append({"generation": entry.model_dump(), "plans": list(map(dict, plans))})
            lines += [{"trial": trial.model_dump()} for trial in journal.members(entry.generation)]
        write_bytes(self.path, content := b"".join(map(encode, lines)))
        self._size = len(content)

    def append(self, content: dict[str, Any]) -> None:
        """Add one line, and wait until the disk has it."""
        line = encode(content)
        with self.path.open("rb+", buffering=0) as file:
            file.seek(self._size - 1)
            if (tail := file.read())[:1] != b"\n" or b"\n" in tail[1:]:
                raise TuningError(
                    f"{self.path.parent}: another tuner is writing here. Give each its own folder."
                )
            try:
                # What follows the last whole line is a write that was cut short.
                file.truncate(file.seek(self._size))
                written = 0
                while written < len(line):
                    written += file.write(line[written:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._size)
                raise
        self._size += len(line)
