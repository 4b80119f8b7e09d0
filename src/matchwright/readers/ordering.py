"""The order of the episodes, and of the arrivals within each."""

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Indices, Offsets, offsets
from matchwright.errors import InputError
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.notes import Notes
from matchwright.readers.periods import DAY
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, as_numbers, distinct, first_true
from matchwright.readers.times import parse_times


def in_order(
    arrivals: Arrivals, keep: Offsets, own: Ids | None, periods: Ids | None, source: Source, notes: Notes
) -> tuple[Offsets, Offsets]:
    """The arrivals `keep` as they came, and where each episode starts among them.

    An episode is the arrivals that share both the log's `own` episode id and the period of the cut.
    """
    key = np.zeros(len(arrivals), np.int64)
    for ids in (own, periods):
        if ids is not None:
            key = key * len(ids.names) + ids.codes
    episode, firsts = distinct(key[keep])
    firsts = keep[firsts]
    ranks = _episode_ranks(arrivals, own, episode, keep, firsts, periods, source)
    if arrivals.time is not None and arrivals.time.kind == "time of day":
        _carry_past_midnight(arrivals, keep, episode, notes)
    within = [arrivals.tie_order()]  # Later keys come first.
    days = arrivals.ids("day")
    if days is not None:
        within.append(days.codes)
    if arrivals.time is not None:
        within.append(arrivals.time.values)
    order = keep[np.lexsort([*(column[keep] for column in within), ranks[episode]])]
    return order, offsets(np.bincount(ranks[episode]))


def _episode_ranks(
    arrivals: Arrivals,
    own: Ids | None,
    episode: Indices,
    keep: Offsets,
    firsts: Offsets,
    periods: Ids | None,
    source: Source,
) -> Offsets:
    """By time; else by ids that are numbers or dates; else as they first appear."""
    keys: list[np.ndarray] = [np.arange(len(firsts))]
    if own is not None:
        ranks = as_numbers(own.names)
        if ranks is None:
            try:
                ranks = parse_times(own.names, source, str, needs_clock=False).values
            except InputError:
                ranks = _counter_in(own.names)
        keys.append(ranks[own.codes[firsts]])
    keys += [ids.codes[firsts] for ids in (arrivals.ids("day"), periods) if ids is not None]
    if arrivals.time is not None:
        moments = arrivals.time.values[keep]
        start, end = np.full(len(firsts), moments.max()), np.full(len(firsts), moments.min())
        np.minimum.at(start, episode, moments)
        np.maximum.at(end, episode, moments)
        # Steps that start again in each episode say nothing of the episodes' order.
        if arrivals.time.has_dates or np.all(np.sort(start)[1:] > np.sort(end)[:-1]):
            keys.append(start)
    return np.argsort(np.lexsort(keys))


def _counter_in(names: pl.Series) -> np.ndarray:
    """The order of ids such as day2 and day10, or 2024-W52 and 2025-W01; none for other ids."""
    is_alike = names.str.replace_all(r"[0-9]+", "0").n_unique() == 1
    if is_alike and names.str.contains(r"^\D*([0-9]+\D*$|[0-9]{4}\D)").all():
        numbers = names.str.extract_all(r"[0-9]+").list.eval(pl.element().str.zfill(20)).list.join("")
        return numbers.rank("dense").cast(pl.Int64).to_numpy()
    return np.zeros(len(names), np.int64)


def _carry_past_midnight(arrivals: Arrivals, keep: Offsets, episode: Indices, notes: Notes) -> None:
    """A night's bare times of day fall once, from late to early, while its rows and its ids go on rising."""
    assert arrivals.time is not None
    order = np.argsort(episode, stable=True)
    rows, episode = keep[order], episode[order]
    time, is_next = arrivals.time.values[rows], np.diff(episode, prepend=NONE) == 0
    step = np.diff(time, prepend=0)
    is_midnight = is_next & (step < -DAY // 2)
    is_against = is_next & (np.diff(arrivals.tie_order()[rows], prepend=0) < 0)
    index = first_true(is_midnight & ~is_against)
    if index is None:
        return
    starts = np.flatnonzero(~is_next)
    is_night = np.add.reduceat(is_next & ((step < 0) | is_against), starts, dtype=np.int64) == 1
    is_night &= time[np.append(starts[1:], len(time)) - 1] < time[starts]
    passed = np.cumsum(is_midnight & ~is_against)
    is_next_day = is_night[episode] & (passed > passed[starts][episode])
    arrivals.time.values[rows[is_next_day]] += DAY
    reading = "read as the next day's" if is_next_day[index] else "put first, against the order of the rows"
    notes.doubt(
        "past-midnight",
        f"{arrivals.place(int(rows[index]), 'time')}: this early time follows a late one, and is {reading}. "
        "Add the dates to the times, to be sure.",
    )
