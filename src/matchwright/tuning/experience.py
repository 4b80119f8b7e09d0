"""Journals as the cost model's rows: one for each member in each generation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from matchwright.tuning.journal import Journal
from matchwright.tuning.leaves import Array
from matchwright.tuning.space import Space

FRESH_RANK = 0.5  # the starting rank of a member with no parent
_SLIGHT_LEAD = 0.25  # of the mean lead of a run's best members over their generations' medians


@dataclass(frozen=True)
class Rows:
    codes: Array
    progress: Array  # the share of the run that was over when the trial began
    start_rank: Array
    rank: Array  # both as `standings` gives them
    infeasible: Array
    predicted: Array  # the rank predicted from the config alone, or NaN
    group: Array  # sorted; one number for each generation of each run
    run: Array

    def __len__(self) -> int:
        return len(self.rank)

    def take(self, which: Array) -> "Rows":
        return Rows(*(getattr(self, column.name)[which] for column in fields(self)))

    def then(self, later: "Rows") -> "Rows":
        columns = {}
        for name in (column.name for column in fields(self)):
            first, second = getattr(self, name), getattr(later, name)
            offset = first.max() + 1 if name in ("group", "run") and len(self) else 0
            columns[name] = np.concatenate([first, second + offset if offset else second])
        return Rows(**columns)


def standings(journal: Journal) -> dict[str, float]:
    """Ranks with the lower half tied. Only leaders pass their weights on, so a config that either wins or
    diverges is worth more than one that is safely second to last."""
    return {name: max(rank, FRESH_RANK) for name, rank in journal.ranks().items()}


def clear_standings(journal: Journal) -> dict[str, float]:
    """Of a past run, where a slight lead over the median is a tie too.

    On a plateau a generation's order is noise, which would drown the few generations that say something.
    """
    sign = 1.0 if journal.header.direction == "max" else -1.0
    leads: dict[str, float] = {}
    best_leads = []
    for generation in journal.generations:
        members = journal.members(generation.generation)
        scores = {one.name: sign * one.score for one in members if one.usable and one.score is not None}
        if len(scores) > 1:
            median = float(np.median(list(scores.values())))
            leads |= {name: score - median for name, score in scores.items()}
            best_leads.append(max(scores.values()) - median)
    slight = _SLIGHT_LEAD * float(np.mean(best_leads)) if best_leads else 0.0
    return standings(journal) | {name: FRESH_RANK for name, lead in leads.items() if lead < slight}


def rows_of(journal: Journal, space: Space, is_past: bool = False) -> Rows:
    """Failed trials are left out. A key that the journal lacks is a missing feature."""
    ranks, header = (clear_standings if is_past else standings)(journal), journal.header
    trials = [trial for trial in journal.trials if trial.name in ranks]
    rows = Rows(
        codes=space.encode([trial.config for trial in trials], nearest=True),
        progress=np.array([trial.start / header.total_steps for trial in trials], float),
        start_rank=np.array([ranks.get(trial.parent or "", FRESH_RANK) for trial in trials], float),
        rank=np.array([ranks[trial.name] for trial in trials], float),
        infeasible=np.array([trial.ending == "infeasible" for trial in trials], bool),
        predicted=np.array([trial.predicted_config_rank for trial in trials], float),
        group=np.array([trial.generation for trial in trials], int),
        run=np.zeros(len(trials), int),
    )
    # A rank means nothing without a rival, nor does a trial that shares no key with this space.
    has_rival = np.bincount(rows.group, minlength=1)[rows.group] > 1
    return rows.take(has_rival & ~np.isnan(rows.codes).all(axis=1))


def history_rows(journals: Sequence[Journal], space: Space, most: int) -> Rows | None:
    """The last `most` rows, with a journal that was given twice counted once."""
    rows: Rows | None = None
    seen = set()
    for journal in reversed(journals):
        earlier = rows_of(journal, space, is_past=True)
        if (
            not len(earlier)
            or (key := (space.features(earlier.codes).tobytes(), earlier.rank.tobytes())) in seen
        ):
            continue
        seen.add(key)
        room = most - (len(rows) if rows else 0)
        # A run's first generations say the most, so a run that does not fit loses its end.
        earlier = earlier.take(np.arange(min(room, len(earlier))))
        rows = earlier.then(rows) if rows else earlier
        if len(rows) >= most:
            break
    return rows
