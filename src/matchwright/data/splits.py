"""Training, validation and test splits, in order of time so that the test is the future."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from matchwright.data.arrays import UNTOLD, Episodes, Floats, Offsets, Splits, offsets
from matchwright.data.travel import with_estimates
from matchwright.data.wall_clock import day_numbers
from matchwright.errors import InputError

Forecast = Literal["learned", "exact", "mean"] | int

_PART_NAMES = ("train", "validation", "test")
_JOB_LENGTHS = {"duration", "trip_duration"}  # with such a column, resources come back
_TEST_SHARE, _WALKED_SHARE = 0.2, 0.65
FEWEST_TO_WALK, _MOST_TO_WALK = 3, 99
"""From 100 days on, the last fifth is test enough, and a refit would add little."""


class SplitSettings(BaseModel):
    """How a log's episodes are shared out. What is not held out is trained on."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    validation: int | float = Field(
        default=0.15, description="Episodes to select on, just before the test: a share below 1, or a count."
    )
    test: int | float | None = Field(
        default=None,
        description="The last episodes, to backtest on: a share or a count; null is 0.2, or 0.65 in a walk.",
    )
    walk: bool | None = Field(
        default=None,
        description="Refit before each test block, then on all; null is on under 100 days, if test is null.",
    )
    blocks: int = Field(
        default=4, ge=1, le=100, description="The most blocks that a walk cuts the test into."
    )
    shuffle: bool = Field(default=False, description="Hold out random episodes instead of the last ones.")
    forecast: Forecast = Field(
        default="learned",
        description="The count of arrivals that a policy is told: learned (none), exact, mean or a number.",
    )

    @field_validator("validation", "test")
    @classmethod
    def _check_size(cls, size: float | None) -> float | None:
        if size is None or 0 < size < 1:
            return size
        if size >= 1 and float(size).is_integer():
            return int(size)
        raise ValueError(f"{size} is no size. Give a share between 0 and 1, or a whole number of episodes.")

    @model_validator(mode="after")
    def _check_walk(self) -> Self:
        if self.walk and self.shuffle:
            raise ValueError("a walk goes forward in time, so it cannot be shuffled. Turn one of them off.")
        return self

    @field_validator("forecast", mode="before")
    @classmethod
    def _check_forecast(cls, forecast: object) -> Forecast:
        return parse_forecast(forecast)


def parse_forecast(typed: object) -> Forecast:
    """A forecast from how it is `typed` in a flag or in params.yaml."""
    for name in ("learned", "exact", "mean"):
        if typed == name:
            return name
    if str(typed).isdecimal() and 0 < int(str(typed)) < 2**31:
        return int(str(typed))
    raise InputError(f"{typed!r} is no forecast. Give learned, exact, mean or a whole number of arrivals.")


def with_forecast(episodes: Episodes, forecast: Forecast, train: Episodes | None = None) -> Episodes:
    """The same episodes, in which a policy is told `forecast` arrivals. `train` gives their mean."""
    if forecast == "exact":
        return episodes
    if forecast == "learned":
        forecast = UNTOLD
    elif forecast == "mean":
        if train is None:
            raise InputError("forecast: mean is that of the training data. Give --fit DATA, or a number.")
        forecast = max(1, round(float(train.arrival_counts.mean())))
    return replace(episodes, forecast=np.full(len(episodes), forecast, np.int64))


def split_episodes(episodes: Episodes, settings: SplitSettings, seed: int = 0) -> Splits:
    """Whole episodes for each split; of only one or two, the first is cut into consecutive parts."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(episodes)) if settings.shuffle else np.array(in_order(episodes))
    if len(episodes) < FEWEST_TO_WALK:
        return _splits(_split_in_parts(episodes.take(order), settings, random))
    days = np.unique(day_numbers(episodes)[order], return_index=True)[1]
    day_starts = np.sort(days) if len(days) >= FEWEST_TO_WALK else np.arange(len(episodes))
    if _walks(settings, len(day_starts)):
        ends, blocks = _walk_ends(day_starts, len(episodes), settings), settings.blocks
    else:
        ends, blocks = np.cumsum(_sizes(len(episodes), settings, "episodes"))[:2].tolist(), 0
    parts = [episodes.take(part) for part in np.split(order, ends)]
    return _splits([with_forecast(part, settings.forecast, parts[0]) for part in parts], blocks)


def _splits(parts: list[Episodes], blocks: int = 0) -> Splits:
    """Travel times and starting places that no table gave must not come from the episodes held out."""
    train, validation, test = (with_estimates(part, parts[0]) for part in parts)
    return Splits(train, validation, test, blocks)


def _walks(settings: SplitSettings, days: int) -> bool:
    if settings.walk is not None:
        return settings.walk
    return settings.test is None and not settings.shuffle and days <= _MOST_TO_WALK


def _walk_ends(day_starts: Offsets, episodes: int, settings: SplitSettings) -> list[int]:
    """Where training and validation end. A share goes by whole days, and a count by episodes."""
    days, test, validation = len(day_starts), settings.test or _WALKED_SHARE, settings.validation
    if test >= 1:
        test_start = episodes - int(test)
    else:
        test_start = int(day_starts[max(2, days - max(1, round(test * days)))])
    if validation >= 1:
        validation_start = test_start - int(validation)
    else:
        earlier = int((day_starts < test_start).sum())
        validation_start = int(day_starts[earlier - max(1, min(round(validation * days), earlier // 3))])
    if not 0 < validation_start < test_start:
        raise _nothing_left(settings, test, episodes, "episodes")
    return [validation_start, test_start]


def _split_in_parts(
    episodes: Episodes, settings: SplitSettings, random: np.random.Generator
) -> list[Episodes]:
    """A part of an episode teaches nothing about the length of a whole one, so counts are told."""
    test = settings.test or _TEST_SHARE
    if settings.walk:
        raise InputError(
            f"split.walk: a walk needs {FEWEST_TO_WALK} episodes, and the log has {len(episodes)}. "
            "Give a longer log, or turn walk off."
        )
    if settings.validation >= 1 or test >= len(episodes):
        raise InputError(
            f"split: validation {settings.validation} and test {test} count more episodes than the "
            f"{len(episodes)} of the log can spare. Give shares below 1, or cut the log into more episodes."
        )
    forecast = "mean" if settings.forecast == "learned" else settings.forecast
    first = episodes.take([0])
    first = with_forecast(first, forecast, first)
    arrivals = int(first.arrival_counts[0])
    if len(episodes) == 1:
        return cut_into_parts(first, _sizes(arrivals, settings, "arrivals"), random)
    if arrivals < 2:
        raise InputError(f"split: {arrivals} arrivals are too few to train and validate on. Give more.")
    held_out = min(max(1, round(settings.validation * arrivals)), arrivals - 1)
    parts = cut_into_parts(first, [arrivals - held_out, held_out], random)
    return [*parts, with_forecast(episodes.take([1]), forecast, first)]


def in_order(episodes: Episodes) -> list[int]:
    """Episodes by their start, or else their first arrival. One with neither stays behind its predecessor."""
    if episodes.start is not None:
        return sorted(range(len(episodes)), key=episodes.start.tolist().__getitem__)
    if episodes.time is None or not len(episodes.time):
        return list(range(len(episodes)))
    starts = [int(episodes.time.min())]
    for first, count in zip(episodes.arrival_start, episodes.arrival_counts, strict=False):
        starts.append(int(episodes.time[first]) if count else starts[-1])
    return sorted(range(len(episodes)), key=starts[1:].__getitem__)


def _sizes(total: int, settings: SplitSettings, unit: str) -> list[int]:
    wanted = settings.test or _TEST_SHARE
    validation, test = (
        int(size) if size >= 1 else max(1, round(size * total)) for size in (settings.validation, wanted)
    )
    if validation + test >= total:
        raise _nothing_left(settings, wanted, total, unit)
    return [total - validation - test, validation, test]


def _nothing_left(settings: SplitSettings, test: float, total: int, unit: str) -> InputError:
    return InputError(
        f"split: validation {settings.validation} and test {test} leave none of the {total} {unit} to train "
        "on. Hold out less, or give a longer log."
    )


# Consecutive parts of one episode, each with its share of the capacities


def cut_into_parts(episode: Episodes, sizes: Sequence[int], random: np.random.Generator) -> list[Episodes]:
    """A part for each split. Only the first part's edges bear on how capacities are rounded."""
    starts = offsets(sizes)
    seen = slice(0, episode.edge_start[sizes[0]])
    largest_use = np.zeros(len(episode.capacity))
    np.maximum.at(largest_use, episode.edge_resource[seen], episode.use[seen])
    largest_use[largest_use == 0] = largest_use.max(initial=0) or 1.0
    is_counted = bool(np.all(episode.use[seen] == 1))

    parts = []
    for name, start, size in zip(_PART_NAMES, starts, sizes, strict=False):
        share = size / starts[-1]
        arrivals, ids = np.arange(start, start + size), [f"{episode.episode_ids[0]}/{name}"]
        part = replace(
            episode.rearrange(np.zeros(1, np.int64), arrivals, offsets([size]), ids),
            forecast=scaled_forecast(episode.forecast, share),
            arrival_ids=episode.arrival_names()[arrivals],
            stated_forecast=None,
        )
        if _JOB_LENGTHS.isdisjoint(episode.columns("arrival", "edge")):
            capacity = scaled_capacity(episode.capacity, share, largest_use, is_counted, random)
            parts.append(replace(part.with_minimums_times(share), capacity=capacity).without_clock())
        else:
            parts.append(_on_its_own_clock(part, episode, start, start + size))
    return parts


def _on_its_own_clock(part: Episodes, whole: Episodes, first: int, stop: int) -> Episodes:
    """Resources that come back are not shared out: each part has them all, for its stretch of time."""
    if whole.time is None or whole.start is None:
        return part
    start = whole.time[first : first + 1] if first else whole.start
    end = whole.time[stop : stop + 1] + 1 if stop < len(whole.time) else whole.end
    return replace(part, start=start, end=end)


def scaled_forecast(forecast: Offsets, factor: float) -> Offsets:
    """[E] what a policy is told in place of `forecast`, for episodes that are `factor` times as long."""
    return np.where(forecast == UNTOLD, UNTOLD, np.maximum(1, np.rint(forecast * factor))).astype(np.int64)


def scaled_capacity(
    capacity: Floats, share: float, largest_use: Floats, is_counted: bool, random: np.random.Generator
) -> Floats:
    """A fifth of one slot serves nobody, so a fifth of such resources get a whole slot instead.

    Args:
        capacity: [R] for the whole episode.
        share: The part's share of the arrivals.
        largest_use: [R] the most that one match takes.
        is_counted: Whether every use is 1.
        random: Chooses who gets a slot.
    """
    if is_counted:
        return _round_keeping_total(np.floor(capacity) * share, random)
    scaled = capacity * share
    lump = np.minimum(largest_use, capacity)
    small = scaled < lump
    scaled[small] = _round_keeping_total(scaled[small] / lump[small], random) * lump[small]
    return scaled


def _round_keeping_total(amounts: Floats, random: np.random.Generator) -> Floats:
    """Round each amount up or down, so that the total is the old one rounded up."""
    rounded = np.floor(amounts + 1e-9)
    rest = np.maximum(amounts - rounded, 0)
    order = random.permutation(len(amounts))
    rounded[order] += np.diff(np.ceil(np.cumsum(rest[order]) - 1e-6), prepend=0)
    return rounded
