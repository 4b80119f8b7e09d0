import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from matchwright.bounds import Optima, load_optima, save_optima
from matchwright.data.arrays import EARLIEST, LATEST, NONE, SKIP, Episodes, Extras, MapScale, from_matrices
from matchwright.data.interests import SparseInterests
from matchwright.data.store import load_episodes, save_episodes
from matchwright.errors import InputError

FIXTURES = Path(__file__).parents[1] / "fixtures"
NO = np.nan
SPARSE = SparseInterests((1, 3), np.array([0, 2]), np.array([0.5, 2.0]))
OPTIMA = Optima(np.array([4.5, 0.1]), np.array([True, False]), np.array([0, 1, SKIP, 1], np.int32))


def everything_in_version_1():
    return replace(
        from_matrices([[[1.5, NO], [-2, 3]], [[NO, NO], [NO, 0.1]]], [[1, 2.5], [0, 300]], [0.25, 1]),
        episode_ids=("Mon", "007"),
        forecast=np.array([2, 70_000]),
        resource_ids=("Zoë", '=a,"b"\n'),
        group=np.array([0, 0, NONE, 1], np.int32),
        topic_ids=("x", "y", "z"),
        topics=np.eye(4, 3, dtype=bool),
        type_ids=("tea",),
        arrival_type=np.array([0, NONE, 0, 0], np.int32),
        interests=np.array([[0.5, 0.0, 2.0]]),
        arrival_ids=np.array(["a", "", "ç", "1e3"], np.dtypes.StringDType()),
        time=np.array([-1, 0, 2**60, 2**60 + 1]),
        chosen=np.full(4, SKIP, np.int32),
        resource_extras=Extras(("age",), np.array([[1], [NO], [3], [4]], np.float32)),
        arrival_extras=Extras(("u", "v"), np.arange(8, dtype=np.float32).reshape(4, 2)),
        edge_extras=Extras(("km",), np.ones((4, 1), np.float32)),
    )


def everything_in_version_2():
    return replace(
        everything_in_version_1(),
        start=np.array([-5, 2**60]),
        end=np.array([7, 2**60 + 9]),
        time_zone="Asia/Kathmandu",
        stated_forecast=np.array([NO, 2.5]),
        scale=np.array([1.0, 0.5]),
        duration=np.array([60.0, 0.0, 1.5, 9.0]),
        actual_duration=np.array([61.0, 0.0, 1.0, 9.0]),
        shift_start=np.array([EARLIEST, 0, 1, 2]),
        shift_end=np.array([3, 4, 5, LATEST]),
        place_ids=("north", "south"),
        place=np.array([0, 1, 1, 0], np.int32),
        origin=np.array([1, 1, 0, 0], np.int32),
        destination=np.array([0, 1, 0, 1], np.int32),
        trip_value=np.array([4.0, -1.0, 2.5, 0.0]),
        trip_duration=np.array([30.0, 0.0, 5.0, 6.0]),
        travel_duration=np.array([[0.0, np.inf], [120.0, 0.0]]),
        travel_cost=np.array([[0.0, 0.0], [1.5, 0.0]]),
        estimated=("travel",),
    )


def with_contracts():
    return replace(
        everything_in_version_2(),
        option_ids=("both", "one"),
        option=np.array([1, 0, 0, 1], np.int32),
        minimum=np.array([1.0, 0.0, 0.0, 20.5]),
        penalty=np.array([3.0, 0.0, 0.0, 0.25]),
    )


def everything():
    return replace(
        with_contracts(),
        map_scale=MapScale(300.0, 21.5, False),
        trip_points=np.arange(16.0).reshape(4, 2, 2),
        logged_duration=np.array([30.0, NO, 5.0, NO]),
        cancelled_after=np.array([np.inf, 0.0, 2.5, np.inf]),
        breaks=np.arange(8).reshape(4, 1, 2),
        chosen_moves=np.arange(12).reshape(4, 1, 3),
        carried=np.arange(12.0).reshape(4, 1, 3),
        point=np.arange(8.0).reshape(4, 2),
        travel_slowness=np.linspace(0.5, 1.5, 24),
    )


def everything_sparse():
    return replace(everything_in_version_2(), interests=SPARSE)


def assert_equal(first, second):
    for field in fields(first):
        ours, theirs = getattr(first, field.name), getattr(second, field.name)
        if isinstance(ours, Extras | SparseInterests):
            assert_equal(ours, theirs)
        elif isinstance(ours, np.ndarray):
            np.testing.assert_array_equal(ours, theirs, strict=True, err_msg=field.name)
        else:
            assert ours == theirs, field.name


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    "episodes",
    [everything(), from_matrices([[[0.3, 0.2]]], 1, [0.3, 0.2]), from_matrices(np.zeros((2, 0, 1)))],
    ids=["everything", "bids", "no arrivals"],
)
def test_episodes_come_back_equal_and_save_to_the_same_bytes(episodes, tmp_path):
    save_episodes(episodes, tmp_path / "first")
    loaded = load_episodes(tmp_path / "first")
    assert_equal(episodes, loaded)
    save_episodes(loaded, tmp_path / "second")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


def test_the_example_fills_every_field():
    assert all(getattr(everything(), field.name) is not field.default for field in fields(Episodes))


def test_version_1_opens():
    assert_equal(everything_in_version_1(), load_episodes(FIXTURES / "episodes-v1"))
    assert_equal(OPTIMA, load_optima(FIXTURES / "optima-v1"))


def test_version_2_opens():
    assert_equal(everything_sparse(), load_episodes(FIXTURES / "episodes-v2"))


def test_version_3_opens():
    assert_equal(with_contracts(), load_episodes(FIXTURES / "episodes-v3"))


@pytest.mark.parametrize(
    ("episodes", "version"),
    [
        (everything_in_version_1(), 1),
        (everything_in_version_2(), 2),
        (everything(), 3),
        (replace(everything_in_version_1(), interests=SPARSE), 2),
    ],
)
def test_episodes_are_stored_in_the_oldest_version_that_holds_them(episodes, version, tmp_path):
    save_episodes(episodes, tmp_path / "out")
    assert json.loads((tmp_path / "out/episodes.json").read_text())["version"] == version


def test_an_edge_takes_little_more_than_its_value(tmp_path):
    save_episodes(from_matrices(np.random.default_rng(0).random((100, 60, 10))), tmp_path / "out")
    assert sum(map(len, contents(tmp_path / "out").values())) < 9.2 * 60_000


@pytest.mark.parametrize(
    ("kind", "save", "load", "content"),
    [("episodes", save_episodes, load_episodes, everything()), ("optima", save_optima, load_optima, OPTIMA)],
)
def test_missing_damaged_and_newer_files_are_refused(kind, save, load, content, tmp_path):
    folder = tmp_path / "out"
    with pytest.raises(InputError, match=f"{kind}.json: cannot read"):
        load(folder)
    save(content, folder)
    assert_equal(content, load(folder))
    arrays, header = folder / f"{kind}.safetensors", folder / f"{kind}.json"
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"\x07")
    with pytest.raises(InputError, match="does not match its checksum"):
        load(folder)
    header.write_text(json.dumps({"version": 99}))
    with pytest.raises(InputError, match=r"version 99 is newer .* Upgrade"):
        load(folder)
    header.write_text("{")
    with pytest.raises(InputError, match="damaged"):
        load(folder)
