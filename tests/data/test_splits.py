from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from matchwright.data.arrays import SECOND, UNTOLD, from_matrices
from matchwright.data.joining import join_episodes
from matchwright.data.splits import SplitSettings, split_episodes
from matchwright.errors import InputError


def numbered(episodes, arrivals, resources=1, **keys):
    """Each arrival's value is its place in the whole log."""
    places = np.arange(episodes * arrivals, dtype=float).reshape(episodes, arrivals, 1)
    return from_matrices(np.repeat(places, resources, axis=2), **keys)


def parts(episodes, seed=0, **settings):
    splits = split_episodes(episodes, SplitSettings(**settings), seed)
    return splits.train, splits.validation, splits.test


def ids(episodes, seed=0, **settings):
    return ["".join(part.episode_ids) for part in parts(episodes, seed, **settings)]


def test_the_last_episodes_are_held_out_by_count_or_share():
    assert ids(numbered(10, 2), test=3, validation=1) == ["012345", "6", "789"]
    assert ids(numbered(10, 2), test=0.1, validation=0.4) == ["01234", "5678", "9"]
    assert ids(numbered(3, 2)) == ["0", "1", "2"]


def test_the_test_is_the_future():
    assert ids(replace(numbered(4, 1), time=np.array([30, 40, 10, 20])), walk=False) == ["23", "0", "1"]


@pytest.mark.parametrize(
    ("count", "settings", "sizes", "blocks"),
    [
        (3, {}, [1, 1, 1], 4),
        (14, {}, [4, 1, 9], 4),
        (21, {"blocks": 2}, [5, 2, 14], 2),
        (100, {}, [65, 15, 20], 0),
        (21, {"test": 0.2}, [14, 3, 4], 0),  # as the first release's params.yaml has it
        (21, {"walk": False}, [14, 3, 4], 0),
        (21, {"shuffle": True}, [14, 3, 4], 0),
        (21, {"walk": True, "test": 6, "validation": 5}, [10, 5, 6], 4),
    ],
)
def test_few_episodes_are_split_for_a_walk(count, settings, sizes, blocks):
    splits = split_episodes(numbered(count, 1), SplitSettings(**settings))
    assert ([len(splits.train), len(splits.validation), len(splits.test)], splits.blocks) == (sizes, blocks)


def test_a_walk_counts_days_and_keeps_them_whole():
    start = (1_762_128_000 + 3600 * np.arange(14 * 24)) * SECOND
    hours = replace(numbered(14 * 24, 1), time=start, start=start, end=start + 3600 * SECOND)
    assert [len(part) / 24 for part in parts(hours)] == [4, 1, 9]
    joined = join_episodes(parts(hours, forecast="exact"))
    assert joined.episode_ids == hours.episode_ids
    for name in ("value", "time", "end", "edge_start", "arrival_start", "resource_start"):
        assert np.array_equal(getattr(joined, name), getattr(hours, name))


def test_parts_of_an_episode_keep_the_clock_only_where_resources_come_back():
    day = numbered(1, 100, capacity=10.0)
    day = replace(day, time=10 * np.arange(1, 101), start=np.array([0]), end=np.array([2000]))
    assert not any(part.has_clock for part in parts(day))
    cut = parts(replace(day, duration=np.ones(100)))
    assert [(part.start[0], part.end[0], part.capacity[0]) for part in cut] == [
        (0, 661, 10),
        (660, 811, 10),
        (810, 2000, 10),
    ]


def test_the_second_of_two_episodes_is_told_the_count_of_the_first():
    uneven = numbered(1, 50).rearrange(np.zeros(2, int), np.arange(50), np.array([0, 20, 50]), "ab")
    assert [part.forecast[0] for part in parts(uneven)] == [17, 3, 20]


def test_travel_is_estimated_from_the_training_days_alone():
    trips = replace(
        numbered(3, 1),
        place_ids=("a", "b"),
        origin=np.int32([0, 1, 1]),
        destination=np.int32([1, 0, 0]),
        trip_duration=np.array([60.0, 900.0, 900.0]),
        estimated=("travel", "place"),
    )
    for part in parts(trips):
        assert (part.travel_duration.tolist(), part.place.tolist()) == ([[0, 60], [60, 0]], [0])


def test_a_shuffle_is_seeded_and_shares_no_episode():
    episodes = numbered(10, 1)
    shuffled = ids(episodes, 1, shuffle=True)
    assert shuffled == ids(episodes, 1, shuffle=True) != ids(episodes, 2, shuffle=True)
    assert sorted("".join(shuffled)) == list("0123456789")


def test_one_episode_is_cut_into_consecutive_parts():
    cut = parts(numbered(1, 100, capacity=10.0, uses=0.1))
    assert [part.value.tolist() for part in cut] == [
        list(range(65)),
        list(range(65, 80)),
        list(range(80, 100)),
    ]
    assert [part.capacity[0] for part in cut] == pytest.approx([6.5, 1.5, 2])
    assert [part.forecast[0] for part in cut] == [65, 15, 20]
    assert cut[2].arrival_names()[0] == "80"


@pytest.mark.parametrize("use", [1.0, 0.7])
def test_small_capacities_stay_usable_and_keep_their_share(use):
    cut = parts(numbered(1, 100, resources=20, capacity=use, uses=use))
    assert [sorted(set(part.capacity)) for part in cut] == [[0, use]] * 3
    assert [np.count_nonzero(part.capacity) for part in cut] == [13, 3, 4]


def test_the_future_does_not_shape_the_training_part():
    episode = numbered(1, 100, resources=5, uses=0.3)
    changed = replace(episode, use=np.where(episode.value >= 65, 0.9, 0.3))
    assert parts(episode)[0].capacity.tolist() == parts(changed)[0].capacity.tolist()


def test_of_two_episodes_the_second_is_the_test():
    train, validation, test = parts(numbered(2, 20, capacity=20))
    assert np.concatenate([train.value, validation.value]).tolist() == list(range(20))
    assert [train.capacity[0], validation.capacity[0], test.capacity[0]] == [17, 3, 20]
    assert test.value.tolist() == list(range(20, 40))


@pytest.mark.parametrize(
    ("forecast", "expected"),
    [("learned", [UNTOLD] * 4), ("exact", [2, 4, 5, 9]), ("mean", [3] * 4), (7, [7] * 4)],
)
def test_the_forecast(forecast, expected):
    uneven = numbered(1, 20).rearrange(np.zeros(4, int), np.arange(20), np.array([0, 2, 6, 11, 20]), "abcd")
    assert (
        np.concatenate([part.forecast for part in parts(uneven, forecast=forecast, test=1)]).tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((5, 2), {"test": 4}),
        ((1, 2), {}),
        ((1, 50), {"test": 1}),
        ((2, 50), {"test": 3}),
        ((5, 2), {"test": 4, "walk": True}),
    ],
)
def test_holding_out_everything_is_refused(shape, settings):
    with pytest.raises(InputError, match="split: "):
        parts(numbered(*shape), **settings)


@pytest.mark.parametrize(
    "settings",
    [{"test": 0}, {"test": 2.5}, {"forecast": "soon"}, {"train": 0.5}, {"walk": True, "shuffle": True}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        SplitSettings(**settings)
