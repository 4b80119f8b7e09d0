"""What a policy was trained or selected on, so that it is never tested on the same arrivals.

Episode ids cannot tell: a rolling window, another split or another way of cutting renames and regroups them.
"""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

from matchwright.data.arrays import Axis, Episodes, Flags, Offsets, owners
from matchwright.data.wall_clock import has_dates
from matchwright.files import check_version, write_bytes

FILE = "seen.safetensors"
_FORMAT = 1
_STRETCH = 32  # arrivals; long enough that two logs do not share one by chance
_KEPT_STRETCHES = 8  # one in this many, chosen by its content

Hashes = NDArray[np.uint64]
_Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Seen:
    """Spans of time where the log has dates; hashes of episodes and of stretches of arrivals in any case."""

    spans: Offsets = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    hashes: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def of(cls, episodes: Episodes) -> Seen:
        whole, stretches, _ = _hashes(episodes)
        # A stretch that recurs is a habit of the traffic, and says nothing about where it came from.
        distinct, counts = np.unique(stretches, return_counts=True)
        return cls(_spans(episodes)[1], np.union1d(whole, distinct[counts == 1]))

    def __or__(self, other: Seen) -> Seen:
        spans = np.unique(np.concatenate([self.spans, other.spans]), axis=0)
        return Seen(spans, np.union1d(self.hashes, other.hashes))

    def touches(self, episodes: Episodes) -> Flags:
        """[E] whether some of each episode was seen."""
        touched = np.zeros(len(episodes), bool)
        which, spans = _spans(episodes)
        if len(spans) and len(self.spans):
            begun = np.searchsorted(np.sort(self.spans[:, 0]), spans[:, 1], side="right")
            over = np.searchsorted(np.sort(self.spans[:, 1]), spans[:, 0], side="left")
            touched[which] = begun > over
            return touched
        whole, stretches, episode = _hashes(episodes)
        touched[episode[np.isin(stretches, self.hashes)]] = True
        return touched | np.isin(whole, self.hashes)

    def save(self, folder: Path) -> None:
        write_bytes(folder / FILE, save(asdict(self), {"version": str(_FORMAT)}))

    @classmethod
    def read(cls, folder: Path) -> Seen:
        """Nothing, for a folder that was never published."""
        if not (folder / FILE).exists():
            return cls()
        with safe_open(folder / FILE, "numpy") as file:
            check_version(folder / FILE, int(file.metadata()["version"]), _FORMAT)
            return cls(file.get_tensor("spans"), file.get_tensor("hashes"))


def episode_keys(episodes: Episodes) -> list[str]:
    """Equal for episodes that are played alike, whatever their ids and their place in the log."""
    keys = _hashes(episodes)[0]
    starts: dict[Axis, Offsets] = {
        "episode": np.arange(len(episodes) + 1),
        "resource": episodes.resource_start,
        "arrival": episodes.arrival_start,
        "edge": episodes.edge_start[episodes.arrival_start],
    }
    for axis, rows in starts.items():
        for column in episodes.columns(axis).values():
            if column.dtype in (np.float64, np.int64):  # the narrower ones are codes, which a log renumbers
                keys = _mix(keys + _sums(_row_hashes(column), rows))
    tables = hashlib.sha256(b"".join(table.tobytes() for table in episodes.columns("shared").values()))
    return [f"{key:016x}{tables.hexdigest()[:8]}" for key in keys.tolist()]


def _spans(episodes: Episodes) -> tuple[Offsets, Offsets]:
    """The episodes that have dates, and the first and last time of each.

    Plain numbers do not count: as seconds since each episode began, they would all overlap.
    """
    which = np.flatnonzero(episodes.arrival_counts)
    if episodes.time is None or not has_dates(episodes):
        return which[:0], np.zeros((0, 2), np.int64)
    starts = episodes.arrival_start[which]
    ends = [np.minimum.reduceat(episodes.time, starts), np.maximum.reduceat(episodes.time, starts)]
    return which, np.stack(ends, axis=1)


def _hashes(episodes: Episodes) -> tuple[Hashes, Hashes, Offsets]:
    """A hash of each episode; the hashes of the kept stretches, and the episode of each."""
    resources = _text_hashes(episodes.resource_ids)[episodes.resource[episodes.edge_rows()]]
    arrivals = _sums(_mix(resources ^ episodes.value.view(np.uint64)), episodes.edge_start)
    columns = episodes.columns("arrival")
    for choices in _DESCRIPTIONS:
        if name := next((name for name in choices if name in columns), None):
            arrivals += choices[name](episodes, columns)
    arrivals = _mix(arrivals)
    whole = _sums(_mix(arrivals + episodes.steps().astype(np.uint64)), episodes.arrival_start)

    count = max(len(arrivals) - _STRETCH + 1, 0)
    stretches = np.zeros(count, np.uint64)
    for offset in range(_STRETCH):
        stretches = _mix(stretches + arrivals[offset : offset + count])
    episode = owners(episodes.arrival_start)
    kept = (episode[:count] == episode[_STRETCH - 1 :]) & (stretches % np.uint64(_KEPT_STRETCHES) == 0)
    return whole, stretches[kept], episode[:count][kept]


def _of_type(episodes: Episodes, columns: _Columns) -> Hashes:
    return _text_hashes((*episodes.type_ids, ""))[columns["arrival_type"]]


def _of_points(_episodes: Episodes, columns: _Columns) -> Hashes:
    return _row_hashes(columns["trip_points"])


def _of_places(episodes: Episodes, columns: _Columns) -> Hashes:
    places = _text_hashes(episodes.place_ids)
    start = _mix(places[columns["origin"]] ^ columns["trip_value"].view(np.uint64))
    return start + places[columns["destination"]]


_DESCRIPTIONS = ({"arrival_type": _of_type}, {"trip_points": _of_points, "origin": _of_places})
"""What tells arrivals apart besides their edges. Of each group, the first column that is present counts.

Points come before places, which change with the training days. The hashes are stored, and so must stay.
"""


def _row_hashes(column: np.ndarray) -> Hashes:
    return _mix(column.view(np.uint64)).sum(axis=tuple(range(1, column.ndim)))


def _text_hashes(texts: tuple[str, ...]) -> Hashes:
    return np.frombuffer(b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts), "<u8")


def _sums(hashes: Hashes, starts: Offsets) -> Hashes:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])[starts])


def _mix(bits: Hashes) -> Hashes:
    """The finaliser of SplitMix64 (Steele, Lea and Flood)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
