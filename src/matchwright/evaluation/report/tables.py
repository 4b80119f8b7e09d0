"""Per-episode results and decisions, as CSV, Parquet or a workbook."""

import datetime
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from matchwright.data.arrays import SKIP, owners
from matchwright.errors import InputError
from matchwright.evaluation.rollouts import Rollouts
from matchwright.evaluation.statistics import ratios
from matchwright.files import atomic_file

_ROWS_PER_SHEET = 1_048_575
_LONGEST_CELL = 32_767


def write_episodes(rollouts: Rollouts, names: Iterable[str], file: Path) -> None:
    _write(episode_rows(rollouts, names), file)


def write_decisions(rollouts: Rollouts, names: Iterable[str], file: Path) -> None:
    _write(decision_rows(rollouts, names), file)


def episode_rows(rollouts: Rollouts, names: Iterable[str]) -> list[pl.LazyFrame]:
    """A row for each policy and episode."""
    episodes, optima = rollouts.episodes, rollouts.optima
    ids = pl.Series(episodes.episode_ids, dtype=pl.String)

    def per_episode(flags: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(flags), episodes.arrival_start))

    def rows(name: str) -> pl.LazyFrame:
        outcome = rollouts.outcomes[name]
        columns = {
            "episode": ids,
            "value": outcome.value,
            "optimum": optima.value,
            "exact": optima.exact,
            "ratio": ratios(outcome.value, optima.value),
            "arrivals": episodes.arrival_counts,
            "matched": per_episode(outcome.choice != SKIP),
            "overridden": per_episode(outcome.overridden),
            "outside": per_episode(outcome.outside),
            "refused": per_episode(outcome.refused),
        }
        return pl.LazyFrame(columns).select(pl.lit(name).alias("policy"), pl.all())

    return [rows(name) for name in names]


def decision_rows(rollouts: Rollouts, names: Iterable[str]) -> list[pl.LazyFrame]:
    """A row for each policy and arrival, with the user's ids verbatim and no resource for a skip."""
    episodes = rollouts.episodes
    episode = owners(episodes.arrival_start)
    first_row = episodes.resource_start[episode]
    arrivals = episodes.steps() if episodes.arrival_ids is None else episodes.arrival_ids.tolist()
    frame = pl.LazyFrame(
        {
            "episode": pl.Series(episodes.episode_ids, dtype=pl.String).gather(episode),
            "arrival": pl.Series(arrivals).cast(pl.String),
        }
    )
    ids_then_skip = pl.Series([*episodes.resource_ids, None], dtype=pl.String)

    def rows(name: str) -> pl.LazyFrame:
        choice = rollouts.outcomes[name].choice
        matched = choice != SKIP
        resource = np.full(len(choice), len(episodes.resource_ids))
        resource[matched] = episodes.resource[first_row[matched] + choice[matched]]
        return frame.select(pl.lit(name).alias("policy"), pl.all(), resource=ids_then_skip.gather(resource))

    return [rows(name) for name in names]


def _write(parts: list[pl.LazyFrame], file: Path) -> None:
    table = pl.concat(parts)
    suffix = file.suffix.lower()
    with atomic_file(file) as draft:
        if suffix == ".xlsx":
            _write_workbook(table.collect(), draft, file)
        elif suffix == ".parquet":
            table.collect().rechunk().write_parquet(draft, row_group_size=1 << 18)
        else:
            with draft.open("wb") as stream:
                for index, part in enumerate(parts):
                    part.collect().write_csv(stream, include_header=not index)


def _write_workbook(table: pl.DataFrame, draft: Path, file: Path) -> None:
    """Text is written as text cells, never as a formula, a number or a link."""
    from xlsxwriter import Workbook

    with Workbook(draft, {"constant_memory": True}) as workbook:
        workbook.set_properties({"created": datetime.datetime(2000, 1, 1)})  # Reproducible bytes.
        # With the text format, a cell stays text even after the user has edited it.
        text = workbook.add_format({"num_format": "@"})
        for start in range(0, max(1, len(table)), _ROWS_PER_SHEET):
            sheet = workbook.add_worksheet()
            sheet.freeze_panes(1, 0)
            sheet.write_row(0, 0, table.columns)
            for row, cells in enumerate(table.slice(start, _ROWS_PER_SHEET).iter_rows(), start=1):
                for column, cell in enumerate(cells):
                    if not isinstance(cell, str):
                        sheet.write(row, column, cell)
                    elif len(cell) > _LONGEST_CELL:
                        raise InputError(
                            f"{file.name}: the id {cell[:20]!r}... is too long for a cell. Write CSV instead."
                        )
                    elif cell.startswith("<r>") and cell.endswith("</r>"):
                        # XlsxWriter would take this for its own markup; in pieces it is escaped.
                        sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:], text)
                    else:
                        sheet.write_string(row, column, cell, text)
