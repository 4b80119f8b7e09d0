"""Each episode's result and each decision and move, as rows for `readers.writing.write_table`."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from matchwright.bounds.optima import gap_scale, ratios
from matchwright.data.arrays import SKIP, owners
from matchwright.evaluation.rollouts import Rollouts


def episode_rows(rollouts: Rollouts, names: Iterable[str]) -> list[pl.LazyFrame]:
    """A row for each policy and episode."""
    episodes, optima = rollouts.episodes, rollouts.optima
    ids = pl.Series(episodes.episode_ids, dtype=pl.String)
    has_ratios = not gap_scale(optima.value, episodes.minimum is not None)

    def per_episode(flags: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(flags), episodes.arrival_start))

    def rows(name: str) -> pl.LazyFrame:
        outcome = rollouts.outcomes[name]
        columns = {
            "episode": ids,
            "value": outcome.value,
            "optimum": optima.value,
            "exact": optima.exact,
            "ratio": ratios(outcome.value, optima.value)
            if has_ratios
            else pl.Series([None] * len(ids), dtype=pl.Float64),
            "arrivals": episodes.arrival_counts,
            "matched": per_episode(outcome.choice != SKIP),
            "overridden": per_episode(outcome.overridden),
            "outside": per_episode(outcome.outside),
            "refused": per_episode(outcome.refused),
        }
        return pl.LazyFrame(columns).select(pl.lit(name).alias("policy"), pl.all())

    return [rows(name) for name in names]


def move_rows(rollouts: Rollouts, names: Iterable[str]) -> list[pl.LazyFrame]:
    """A row for each move of each policy."""
    episodes = rollouts.episodes

    def named(ids: tuple[str, ...], indices: np.ndarray) -> pl.Series:
        return pl.Series(ids, dtype=pl.String).gather(indices.copy())

    def rows(name: str) -> pl.LazyFrame:
        moves = rollouts.outcomes[name].moves
        resource = episodes.resource[episodes.resource_start[moves["episode"]] + moves["resource"]]
        columns = {
            "episode": named(episodes.episode_ids, moves["episode"]),
            "time": pl.Series(moves["time"].copy()).cast(pl.Datetime("us", "UTC")),
            "resource": named(episodes.resource_ids, resource),
            **{end: named(episodes.place_ids, moves[end]) for end in ("origin", "destination")},
        }
        return pl.LazyFrame(columns).select(pl.lit(name).alias("policy"), pl.all())

    return [rows(name) for name in names]


def decision_rows(rollouts: Rollouts, names: Iterable[str]) -> list[pl.LazyFrame]:
    """A row for each policy and arrival, with the user's ids verbatim and no resource for a skip."""
    episodes = rollouts.episodes
    episode = owners(episodes.arrival_start)
    arrivals = episodes.steps() if episodes.arrival_ids is None else episodes.arrival_ids.tolist()
    frame = pl.LazyFrame(
        {
            "episode": pl.Series(episodes.episode_ids, dtype=pl.String).gather(episode),
            "arrival": pl.Series(arrivals).cast(pl.String),
        }
    )

    def rows(name: str) -> pl.LazyFrame:
        resource = pl.Series(episodes.choice_names(rollouts.outcomes[name].choice).tolist(), dtype=pl.String)
        return frame.select(pl.lit(name).alias("policy"), pl.all(), resource=resource)

    return [rows(name) for name in names]
