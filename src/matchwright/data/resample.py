"""More, and shorter, episodes made from the training split alone, so that nothing leaks."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import UNTOLD, Episodes, Flags, Floats, Offsets, offsets, owners
from matchwright.data.measures import edge_counts, spread_sample
from matchwright.problems import Problem, Trait

_REACH, _REACH_WITH_CLOCK = 0.1, 0.03
"""An arrival moves by at most this share of its episode, which keeps the shape of a day."""

_EXTRA_SPREAD = 0.5
"""Of the spread of the real counts. A forecast fitted on a few days knows those days too well."""

_FEWEST_SLOTS = 3.0

_LONG = 500
"""From this many arrivals, drawing some twice does not distort an episode."""

_ENOUGH_DISTINCT = 200
"""Shuffling short episodes adds too little to this many to be worth blurring their order."""


def resampled(train: Episodes, episodes: int, edges: int, seed: int, window: int | None = None) -> Episodes:
    """`train` topped up to `episodes` episodes or `edges` edges, whichever comes first.

    Episodes longer than `window` arrivals are replaced by thinned copies with capacities to match.
    Where policies are not told the count, a new episode's count strays from its source's as real ones do.
    """
    lengths = train.arrival_counts
    kept_lengths = lengths if window is None else np.minimum(lengths, max(window, _shortest_window(train)))
    edges_each = max(len(train.value) / max(lengths.sum(), 1), 1.0) * max(kept_lengths.mean(), 1.0)
    count = max(len(train), min(episodes, int(edges / edges_each)))
    if np.array_equal(lengths, kept_lengths) and count == len(train):
        return train
    random = np.random.default_rng([seed, 1])
    mix = _are_exchangeable(train, random)
    if not mix and lengths.max() < _LONG and len(train) >= _ENOUGH_DISTINCT:
        return train

    sources = np.arange(count) % len(train)
    is_original = (np.arange(count) < len(train)) & (lengths == kept_lengths)[sources]
    new_lengths = kept_lengths[sources]
    if UNTOLD in train.forecast:
        strayed = _strayed(new_lengths, _EXTRA_SPREAD * float(np.log1p(lengths).std()), random)
        new_lengths = np.where(is_original, new_lengths, strayed)
    pool = _redrawn(train, sources, new_lengths, is_original, mix, random)
    pool = replace(pool, episode_ids=tuple(map(str, range(count))), forecast=train.forecast[sources])
    return _scaled(pool, np.where(lengths > 0, kept_lengths / np.maximum(lengths, 1), 1.0)[sources], random)


def with_uncertain_lengths(train: Episodes, noise: float, seed: int) -> Episodes:
    """The same forecasts and capacities, with the lengths times a log-normal factor of sigma `noise`.

    Blurring the forecast instead would teach a network to ignore it, and to count to the true length.
    """
    random = np.random.default_rng([seed, 3])
    lengths, mix = _strayed(train.arrival_counts, noise, random), _are_exchangeable(train, random)
    pool = _redrawn(train, np.arange(len(train)), lengths, np.zeros(len(train), bool), mix, random)
    return replace(pool, forecast=train.forecast)


def with_other_levels(pool: Episodes, problem: Problem, share: float, highest: float, seed: int) -> Episodes:
    """This share of the episodes gets another volume, and as many get values from 0.3 to `highest` times."""
    random, count = np.random.default_rng([seed, 4]), int(share * len(pool))
    if count == 0:
        return pool
    volume, level = np.ones((2, len(pool)))
    volume[random.choice(len(pool), count, replace=False)] = random.uniform(0.5, 1.5, count)
    level[random.choice(len(pool), count, replace=False)] = 0.3 * (highest / 0.3) ** random.random(count)
    lengths = np.rint(pool.arrival_counts * volume).astype(np.int64)
    varied = _redrawn(pool, np.arange(len(pool)), lengths, volume == 1, False, random)
    factor = np.repeat(level, edge_counts(varied))
    return replace(
        varied,
        forecast=_told_times(pool.forecast, volume),
        value=varied.value * factor,
        use=varied.use * factor if problem.has(Trait.USE_IS_VALUE) else varied.use,
    )


def _strayed(lengths: Offsets, spread: float, random: np.random.Generator) -> Offsets:
    factors = np.exp(spread * random.standard_normal(len(lengths)) - spread**2 / 2)
    return np.rint(lengths * factors).astype(np.int64)


def _told_times(forecast: Offsets, factor: Floats) -> Offsets:
    return np.where(forecast == UNTOLD, UNTOLD, np.rint(forecast * factor)).astype(np.int64)


def _redrawn(
    train: Episodes,
    sources: Offsets,
    lengths: Offsets,
    is_original: Flags,
    mix: bool,
    random: np.random.Generator,
) -> Episodes:
    """Episodes of these lengths on the rosters and clocks of `sources`. An original keeps its arrivals."""
    starts = offsets(lengths)
    arrivals = np.arange(starts[-1]) + np.repeat(train.arrival_start[sources] - starts[:-1], lengths)
    is_new = np.repeat(~is_original, lengths)
    new_sources, new_lengths = sources[~is_original], lengths[~is_original]
    arrivals[is_new], _ = _draw_arrivals(train, new_sources, new_lengths, mix, random)
    bare = replace(train, arrival_ids=None, chosen=None, time=train.time if train.has_clock else None)
    pool = bare.rearrange(sources, arrivals, starts, [train.episode_ids[source] for source in sources])
    if pool.time is not None:
        pool.time[is_new] = _draw_times(train, new_sources, new_lengths, random)
    return pool


def _draw_times(train: Episodes, sources: Offsets, lengths: Offsets, random: np.random.Generator) -> Offsets:
    """The source's own times, evenly thinned for a shorter episode, and with some in between for a longer."""
    assert train.time is not None
    starts = offsets(lengths)
    owner = owners(starts)
    first, count = train.arrival_start[sources][owner], train.arrival_counts[sources][owner]
    step = np.arange(starts[-1]) - starts[owner] + random.random(len(sources))[owner]
    rank = step * count / lengths[owner]
    index = np.minimum(rank.astype(np.int64), count - 1)
    is_repeat = (np.diff(index, prepend=-1) == 0) & (np.diff(owner, prepend=-1) == 0)
    time, following = train.time[first + index], train.time[first + np.minimum(index + 1, count - 1)]
    return time + (is_repeat * (rank - index) * (following - time)).astype(np.int64)


def _scaled(pool: Episodes, share: Floats, random: np.random.Generator) -> Episodes:
    """Capacities and forecasts for episodes that were thinned to this share of their arrivals."""
    if np.all(share == 1):
        return pool
    capacity = pool.capacity * np.repeat(share, pool.resource_counts)
    if np.all(pool.use == 1):  # a fraction of a slot is of no use, so round at random and keep the mean
        rounded = np.floor(capacity + random.random(len(capacity)))
        capacity = np.where(capacity == pool.capacity, capacity, rounded)
    return replace(
        pool.with_minimums_times(np.repeat(share, pool.resource_counts)),
        capacity=capacity,
        forecast=_told_times(pool.forecast, share),
        stated_forecast=None if pool.stated_forecast is None else pool.stated_forecast * share,
        scale=share if pool.scale is None else pool.scale * share,
    )


def _shortest_window(train: Episodes) -> int:
    """Scaled down further, most resources would have too few slots to behave as they really do."""
    slots = float(np.median(train.capacity) / train.use.mean()) if train.use.any() else 0.0
    return round(train.arrival_counts.mean() * _FEWEST_SLOTS / max(slots, _FEWEST_SLOTS))


def _draw_arrivals(
    train: Episodes, sources: Offsets, lengths: Offsets, mix: bool, random: np.random.Generator
) -> tuple[Offsets, Offsets]:
    starts = offsets(lengths)
    owner = owners(starts)
    step = np.arange(starts[-1]) - starts[owner]
    reach = _REACH_WITH_CLOCK if train.has_clock else _REACH
    phase = (step + random.random(len(step))) / lengths[owner] + random.uniform(-reach, reach, len(step))
    phase = 1.0 - np.abs(1.0 - np.abs(phase))  # reflected at both ends, so every arrival is as likely
    donor = sources[owner]
    if mix:
        donor = random.choice(len(train), len(step), p=train.arrival_counts / train.arrival_start[-1])
    donor_length = train.arrival_counts[donor]
    drawn = np.minimum((phase * donor_length).astype(np.int64), donor_length - 1)
    if not mix:
        shuffled = step[np.lexsort((phase, owner))]
        drawn = np.where((donor_length < _LONG) & (donor_length == lengths[owner]), shuffled, drawn)
    return train.arrival_start[donor] + drawn, starts


def _are_exchangeable(train: Episodes, random: np.random.Generator) -> bool:
    """Whether arrivals could as well have come in another episode.

    They could not if ids mean something else in each episode, or if days differ in demand. Then resources'
    totals vary more between the real episodes than between mixed ones.
    """
    sample = spread_sample(train, 300_000)
    if len(sample) < 2 or not train.has_fixed_roster or not len(sample.value):
        return False
    sources = np.arange(len(sample))
    arrivals, starts = _draw_arrivals(sample, sources, sample.arrival_counts, True, random)
    mixed = sample.rearrange(sources, arrivals, starts, sample.episode_ids)
    return all(
        real <= 1.3 * chance + 1e-12
        for real, chance in zip(_variances(sample), _variances(mixed), strict=True)
    )


def _variances(episodes: Episodes) -> list[float]:
    """Of a resource's number of edges and of their value, between episodes."""
    rows, shape = episodes.edge_rows(), (len(episodes), -1)
    totals = (np.bincount(rows, weights, len(episodes.capacity)) for weights in (None, episodes.value))
    return [float(total.reshape(shape).var(axis=0).sum()) for total in totals]
