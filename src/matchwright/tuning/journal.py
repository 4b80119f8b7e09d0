"""A run's journal: JSON lines, with a header, then each generation followed by its trials."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from matchwright.files import write_bytes
from matchwright.tuning.configs import flatten
from matchwright.tuning.errors import TuningError, check_format
from matchwright.tuning.records import GenerationEntry, TrialEntry, TrialPlan

FORMAT, VERSION = "matchwright-journal", 2
JOURNAL_NAME = "journal.jsonl"
_SINCE_VERSION_2 = {"sizes", "scout_steps", "patience", "tuples", "trainer"}
_LIVE_ONLY = {"scores", "checkpoint_hash", "traceback", "seconds", "finished_at"}


class Header(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    objective: str
    direction: Literal["max", "min"]
    seed: int
    population: int
    generations: int
    steps: int
    keys: list[str]  # of the search space, dotted
    fingerprint: str = ""  # live only: a hash of all that decides the run
    # Version 2 added the rest.
    sizes: list[int] = []  # of the first generations, the scouts' included; `population` holds after them
    scout_steps: int = 0  # above 0, generation 0 is the scouts', and `generations` counts it
    patience: int = 0  # above 0, the run may stop before its last generation
    tuples: list[str] = []  # the config's paths that were written as tuples
    trainer: str = ""  # live only

    @property
    def scout_generations(self) -> int:
        return 1 if self.scout_steps else 0

    @property
    def total_steps(self) -> int:
        """Of one member, in a run that goes on to its end."""
        return (self.generations - self.scout_generations) * self.steps

    def size(self, generation: int) -> int:
        return self.sizes[generation] if generation < len(self.sizes) else self.population

    def is_same_run(self, other: "Header") -> bool:
        beside_the_point = {"tuples", "trainer"}  # a run begun under version 1 has neither
        return self.model_dump(exclude=beside_the_point) == other.model_dump(exclude=beside_the_point)


@dataclass
class Journal:
    """What happened in a run. `trials` is sorted by generation and slot."""

    header: Header
    generations: list[GenerationEntry] = field(default_factory=list)
    trials: list[TrialEntry] = field(default_factory=list)
    _plans: list[TrialPlan] = field(default_factory=list, repr=False, compare=False)  # the last generation's

    def members(self, generation: int) -> list[TrialEntry]:
        return [trial for trial in self.trials if trial.generation == generation]

    def is_closed(self, generation: int) -> bool:
        """Whether every member of that generation has its result."""
        return len(self.members(generation)) == self.header.size(generation)

    @property
    def stop_reason(self) -> str:
        """Why the run ends before its last generation, if it does."""
        return self.generations[-1].stop_reason if self.generations else ""

    def total_steps(self, trial: TrialPlan) -> int:
        """The step at which the run ends, as that trial is told."""
        return trial.stop if self.generations[trial.generation].stop_reason else self.header.total_steps

    def base_trial(self) -> TrialEntry | None:
        """The last usable trial that trained under the base config alone. Scouts do not count."""
        last = None
        for trial in self.trials:
            goes_on = trial.picked == "kept" and last is not None and trial.parent == last.name
            begins = trial.picked == "base" and trial.generation >= self.header.scout_generations
            if trial.usable and (begins or goes_on):
                last = trial
        return last

    def table(self, generation: int) -> list[dict[str, Any]]:
        """A row of plain data for each closed trial of a generation, best first, with its tuned values."""
        ranks, rows = self.ranks(), []
        for trial in self._best_first(self.members(generation)):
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
            merits = [self._merit(one) for one in members]
            for one, merit in zip(members, merits, strict=True):
                beaten = sum(other < merit for other in merits) + (merits.count(merit) - 1) / 2
                rank = beaten / (len(members) - 1) if len(members) > 1 else 0.5
                ranks[one.name] = rank if one.usable else 0.0
        return ranks

    def best(self) -> TrialEntry | None:
        """The leader of the last generation that has one."""
        return next(iter(self._leaders()), None)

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

    def save(self, path: Path | str) -> None:
        """Write the stored form, whose bytes depend on neither the clock nor the order of results."""
        lines = [header_line(self.header.model_copy(update={"fingerprint": "", "trainer": ""}))]
        for generation in self.generations:
            lines.append(encode({"generation": generation.stored()}))
            for trial in self.members(generation.generation):
                stored = trial.model_dump(exclude=_LIVE_ONLY)
                if trial.ending == "failed":
                    # An exception's message may hold a path or an address.
                    stored["reason"] = trial.reason.partition(":")[0]
                lines.append(encode({"trial": stored}))
        write_bytes(Path(path), b"".join(lines))

    def _merit(self, trial: TrialEntry) -> float:
        if not trial.usable or trial.score is None:
            return float("-inf")
        return trial.score if self.header.direction == "max" else -trial.score

    def _best_first(self, trials: Sequence[TrialEntry]) -> list[TrialEntry]:
        return sorted(trials, key=self._merit, reverse=True)

    def _leaders(self, before: float = float("inf")) -> list[TrialEntry]:
        """The usable trials of the last generation that has any, best first."""
        usable = [trial for trial in self.trials if trial.usable and trial.generation < before]
        return self._best_first([trial for trial in usable if trial.generation == usable[-1].generation])

    def _add(self, trial: TrialEntry) -> None:
        others = [other for other in self.trials if other.name != trial.name]
        self.trials = sorted([*others, trial], key=lambda one: (one.generation, one.slot))


def encode(line: dict[str, Any]) -> bytes:
    return json.dumps(line, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def header_line(header: Header) -> bytes:
    """A journal takes the oldest version that can hold it, so the same run keeps its bytes."""
    run = header.model_dump(exclude_defaults=True)
    return encode({"format": FORMAT, "version": VERSION if run.keys() & _SINCE_VERSION_2 else 1, "run": run})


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
    """Read a stored or a live journal, given as its file or its folder."""
    file = Path(path) / JOURNAL_NAME if Path(path).is_dir() else Path(path)
    lines = _lines(file)
    number, first = next(lines, (1, None))
    if not isinstance(first, dict) or first.get("format") != FORMAT:
        raise TuningError(f"{file}: this is not a tuning journal. Name a run's {JOURNAL_NAME}.")
    check_format(file, first.get("version"), VERSION)
    try:
        journal = Journal(Header.model_validate(first["run"]))
        trials: dict[str, TrialEntry] = {}
        for number, line in lines:  # noqa: B007 (the error below names the line)
            if "generation" in line:
                journal.generations.append(GenerationEntry.model_validate(line["generation"]))
                journal._plans = [TrialPlan.model_validate(plan) for plan in line.get("plans", [])]
                continue
            trial = TrialEntry.model_validate(line["trial"])
            if trial.parent and trials[trial.parent].generation >= trial.generation:
                raise KeyError(trial.parent)
            trials[trial.name] = trial
    except (ValidationError, KeyError, TypeError) as error:
        fault = error.errors()[0]["loc"] if isinstance(error, ValidationError) else error
        raise TuningError(
            f"{file}, line {number}: the entry is damaged at {fault}. Restore the journal, or remove it."
        ) from error
    journal.trials = sorted(trials.values(), key=lambda one: (one.generation, one.slot))
    return journal
