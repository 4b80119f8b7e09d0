import itertools
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from matchwright.bounds import solve_optima
from matchwright.data.arrays import owners
from matchwright.data.generators import check_generator, draw, generate, generate_splits, generator_files
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.errors import InputError
from matchwright.problems import Problem

MATCHING, ADWORDS, COVERAGE = Problem(), Problem("adwords"), Problem("coverage")


def episodes_of(problem=MATCHING, count=200, stream="train", seed=0, **settings):
    return generate(GeneratorSettings(**settings), problem, count, seed, stream)


def dense(episodes):
    """[episode, arrival, position] values, with NaN for no edge."""
    table = np.full((episodes.arrival_start[-1], episodes.resource_counts[0]), np.nan)
    table[owners(episodes.edge_start), episodes.edge_resource] = episodes.value
    return table.reshape(len(episodes), episodes.arrival_counts[0], -1)


def degrees(episodes):
    return np.isfinite(dense(episodes)).sum(axis=1)


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        *[("geometric", {"roster": roster}, MATCHING) for roster in ("fixed", "shuffled", "fresh")],
        *[
            ("er", {"values": kind}, ADWORDS)
            for kind in ("uniform", "normal", "power", "degree", "resource-normal")
        ],
        ("ba", {}, Problem(free_disposal=True)),
        ("triangular", {}, ADWORDS),
        ("thick-z", {}, MATCHING),
        ("topics", {}, COVERAGE),
        ("topics", {"roster": "fresh"}, ADWORDS),
    ],
)
def test_episodes_are_well_formed_seeded_and_differ_between_streams(name, options, problem):
    first, again, other, reseeded = (
        episodes_of(problem, 20, stream, seed, name=name, options=options)
        for stream, seed in (("train", 0), ("train", 0), ("test", 0), ("train", 1))
    )
    assert first.roster(19) == list("0123456789") and first.arrival_counts.tolist() == [60] * 20
    assert first.edge_resource.dtype == np.int32 and first.edge_start[-1] == len(first.value) == len(
        first.use
    )
    assert np.all(np.diff(owners(first.edge_start) * 10 + first.edge_resource) > 0)
    assert np.array_equal(first.use, first.value) if problem == ADWORDS else np.all(first.use == 1)
    np.testing.assert_array_equal(dense(first), dense(again))
    assert not np.array_equal(dense(first), dense(other), equal_nan=True)
    assert not np.array_equal(dense(first), dense(reseeded), equal_nan=True)


def test_geometric_keeps_its_workers_across_streams_unless_they_are_fresh():
    train, test = episodes_of(count=500), episodes_of(count=500, stream="test")
    np.testing.assert_allclose(degrees(train).mean(axis=0), degrees(test).mean(axis=0), atol=0.8)
    np.testing.assert_allclose(
        np.nanmax(dense(train), axis=(0, 1)), np.nanmax(dense(test), axis=(0, 1)), rtol=0.01
    )
    assert np.ptp(degrees(train).mean(axis=0)) > 3
    fresh = episodes_of(count=1000, options={"roster": "fresh"})
    assert np.ptp(degrees(fresh).mean(axis=0)) < 0.8
    assert np.diff(fresh.edge_start).min() == 1 and 1.5 < len(fresh.value) / 60_000 < 1.7
    assert fresh.value.mean() == pytest.approx(0.6 * 10.75, rel=0.02)


@pytest.mark.parametrize("p", [1e-30, 0.02, 0.5, 1])
def test_er_has_each_edge_with_probability_p(p):
    is_edge = np.isfinite(dense(episodes_of(count=2000, name="er", arrivals=8, options={"p": p})))
    assert np.all(np.abs(is_edge.mean(axis=0) - p) <= 4.5 * np.sqrt(p * (1 - p) / 2000))


def test_ba_attaches_in_proportion_to_one_plus_degree():
    is_edge = np.isfinite(
        dense(episodes_of(count=20_000, name="ba", resources=3, arrivals=2, options={"degree": 1}))
    )
    assert is_edge.sum(axis=2).mean() == pytest.approx(1, abs=0.02)
    single = is_edge[np.all(is_edge.sum(axis=2) == 1, axis=1)]
    assert np.any(single[:, 0] & single[:, 1], axis=1).mean() == pytest.approx(2 / 4, abs=0.03)


def test_kinds_of_value():
    def values(**options):
        return dense(episodes_of(name="er", options=options))

    uniform, normal = values(low=2, high=5), values(values="normal", mean=9, deviation=2)
    assert (np.nanmin(uniform), np.nanmax(uniform)) == pytest.approx((2, 5), abs=0.01)
    assert (np.nanmean(normal), np.nanstd(normal)) == pytest.approx((9, 2), abs=0.05)
    assert np.nanquantile(values(values="power", exponent=2), 0.99) == pytest.approx(10, rel=0.1)
    by_degree = values(values="degree", deviation=0)
    np.testing.assert_allclose(np.nanmax(by_degree, axis=1), np.isfinite(by_degree).sum(axis=1) / 10)
    for roster, distinct in (("fixed", 10), ("fresh", 2000)):
        means = np.nanmax(values(values="resource-normal", deviation=0, roster=roster), axis=1)
        assert len(np.unique(means)) == distinct


@pytest.mark.parametrize(
    ("name", "blocks"),
    [("triangular", ["1000", "1100", "1110", "1111"]), ("thick-z", ["1000", "0100", "1110", "1101"])],
)
def test_hard_graphs_have_their_shape_and_a_perfect_matching(name, blocks):
    episodes = episodes_of(ADWORDS, 20, name=name, resources=4, arrivals=12)
    seen = [
        ["".join(str(int(edge)) for edge in column) for column in table.T]
        for table in np.isfinite(dense(episodes))
    ]
    assert all(
        sorted(columns) == sorted("".join(3 * b for b in block) for block in blocks) for columns in seen
    )
    assert len(set(map(tuple, seen))) > 5
    bid = np.nanmax(dense(episodes), axis=(1, 2))
    np.testing.assert_allclose(episodes.capacity, np.repeat(3 * bid, 4))
    np.testing.assert_allclose(solve_optima(episodes, ADWORDS).value, 12 * bid)


def test_outside_coverage_a_value_is_the_sum_of_interests():
    covered, bids = episodes_of(COVERAGE, 3, name="topics"), episodes_of(ADWORDS, 3, name="topics")
    interests = covered.interests[covered.arrival_type[owners(covered.edge_start)]]
    np.testing.assert_allclose(bids.value, (interests * covered.topics[covered.edge_rows()]).sum(axis=1))
    assert not covered.value.any()


def test_capacities_uses_and_groups():
    train, test = (episodes_of(stream=stream, resources=50, capacity=(1, 3)) for stream in ("train", "test"))
    assert set(train.capacity) == {1, 2, 3} and np.array_equal(train.capacity, test.capacity)
    uses = episodes_of(use=(1, 3))
    assert 1 <= uses.use.min() < 1.01 and 2.99 < uses.use.max() <= 3 and set(uses.capacity) == {9}
    assert episodes_of(Problem(pooled=True), 2, resources=5).group.tolist() == [0, 0, 2, 2, 4] * 2
    assert episodes_of(count=1, resources=4, group_size=3).group.tolist() == [0, 0, 0, 3]
    assert episodes_of().group is None


def test_default_budgets_are_scarce_and_the_same_in_every_stream():
    train, test = episodes_of(ADWORDS), episodes_of(ADWORDS, 7, "test")
    assert len({*train.capacity, *test.capacity}) == 1
    assert train.capacity.sum() / np.nanmax(dense(train), axis=2).sum() == pytest.approx(0.75, rel=0.05)


@pytest.mark.parametrize(
    ("problem", "settings", "sizes"),
    [
        (MATCHING, {}, [40_000, 2_000, 2_000]),
        (MATCHING, {"train": 5, "test": 3}, [5, 2_000, 3]),
        (ADWORDS, {"name": "thick-z"}, [38_000, 2_000, 2_000]),
        (ADWORDS, {}, [40_000, 500, 500]),
        (MATCHING, {"use": (1, 2)}, [40_000, 100, 100]),
        (
            MATCHING,
            {"name": "er", "resources": 1000, "arrivals": 100_000, "options": {"p": 0.0095}},
            [8, 2, 2],
        ),
    ],
)
def test_default_split_sizes(problem, settings, sizes):
    settings = GeneratorSettings(**settings)
    assert (
        list(
            draw.split_sizes(settings, problem, draw._pilot(settings, problem, 0, draw.Path(), None)).values()
        )
        == sizes
    )


def test_splits_share_no_episode():
    splits = generate_splits(GeneratorSettings(name="er", train=5, validation=4, test=3), MATCHING, 0)
    parts = (splits.train, splits.validation, splits.test)
    assert list(map(len, parts)) == [5, 4, 3]
    assert not any(
        np.isin(first.value, second.value).any() for first, second in itertools.combinations(parts, 2)
    )


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        (MATCHING, {"name": "geometrik"}, "generator.name: 'geometrik' .* Did you mean 'geometric'"),
        (MATCHING, {"options": {"radios": 1}}, "generator.options.radios: .* Did you mean 'radius'"),
        (MATCHING, {"options": {"radius": 1e-9}}, "Use at least 0.127"),
        (MATCHING, {"options": {"roster": "var"}}, "'var' will not do.* 'fresh'"),
        (MATCHING, {"name": "er", "options": {"p": 2}}, "generator.options.p: 2 "),
        (MATCHING, {"name": "er", "options": {"mean": 2}}, "mean has no effect on uniform values"),
        (MATCHING, {"name": "er", "options": {"low": 2}}, "low is 2.0, above high"),
        (MATCHING, {"name": "ba", "options": {"degree": 11}}, "Use at most 10"),
        (ADWORDS, {"name": "triangular", "arrivals": 61}, "Use 70"),
        (ADWORDS, {"name": "thick-z", "options": {"p": 1}}, "It takes none"),
        (COVERAGE, {}, "Use one of: topics, movielens, types"),
        (Problem(free_disposal=True), {"capacity": 1.5}, "whole capacities"),
        (MATCHING, {"name": "gmission"}, "generator.path: gmission needs data"),
        (MATCHING, {"name": "gmission", "path": "absent"}, "absent holds no edges.txt"),
        (COVERAGE, {"name": "movielens", "path": "absent"}, "grouplens.org"),
        (MATCHING, {"path": "data"}, "geometric reads no file"),
        (MATCHING, {"train": 10**12}, "generator.train: 1,000,000,000,000 is past .* Ask for fewer"),
        (MATCHING, {"name": "absent_module:draw"}, "cannot import"),
    ],
)
def test_bad_settings_are_refused_with_a_fix(problem, settings, message):
    with pytest.raises(InputError, match=message):
        check_generator(GeneratorSettings(**settings), problem)


@pytest.mark.parametrize(
    "settings", [{"capacity": -1}, {"capacity": (3, 1)}, {"use": (0, np.inf)}, {"size": 1}]
)
def test_the_settings_check_their_own_values(settings):
    with pytest.raises(ValidationError):
        GeneratorSettings(**settings)


OWN = """
import numpy as np
from scipy import sparse

def plain(rng, resources, arrivals, p=0.5):
    return np.where(rng.random((arrivals, resources)) < p, 2.0, np.nan)

def few(rng, resources, arrivals, path):
    value = sparse.coo_array(([float(path.read_text()), 0.0], ([1, 1], [2, 0])), (arrivals, resources))
    return {"value": value, "capacity": np.arange(resources), "use": 0.5}

def shelves(rng, resources, arrivals):
    value, kind = np.zeros((arrivals, resources)), np.arange(arrivals) % 2
    return {"value": value, "type": kind, "topics": [1, 0], "interests": [[1, 5], [2, 5]]}

def given(rng, resources, arrivals, **result):
    return result
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "my_generators.py").write_text(OWN)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda name, problem=MATCHING, **settings: generate(
        GeneratorSettings(name=f"my_generators:{name}", **settings), problem, 3, 0, "train", tmp_path
    )
    sys.modules.pop("my_generators", None)


def test_a_generator_of_ones_own(own, tmp_path):
    episodes = own("plain", options={"p": 0.2}, capacity=4)
    assert 300 < len(episodes.value) < 420 and set(episodes.value) == {2} and set(episodes.capacity) == {4}
    (tmp_path / "pay.txt").write_text("7")
    episodes = own("few", resources=3, arrivals=2, path="pay.txt")
    np.testing.assert_array_equal(dense(episodes)[2], [[np.nan] * 3, [0, np.nan, 7]])
    assert episodes.capacity.tolist() == [0, 1, 2] * 3 and set(episodes.use) == {0.5}
    files = generator_files(GeneratorSettings(name="my_generators:few", path="pay.txt"), tmp_path)
    assert files == [tmp_path / "my_generators.py", tmp_path / "pay.txt"]
    assert solve_optima(own("shelves", COVERAGE), COVERAGE).value.tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("plain", {"q": 1}, "cannot be called as .* 'q'"),
        ("np", {}, "is not a function"),
        ("given", {}, "returned no value"),
        ("given", {"value": [[1], [2]]}, r"shape \(2, 1\).* here \(1, 2\)"),
        ("given", {"value": [["a", 1]]}, "value cannot be read"),
        ("given", {"value": [[np.inf, 1]]}, "value holds inf"),
        ("given", {"value": [[1, 1]], "capacity": [1, -2]}, "capacity holds -2"),
        ("given", {"value": [[1, 1]], "capacity": [1, 1, 1]}, r"numbers of shape \(2,\)"),
        ("given", {"value": [[1, 1]], "uses": 1}, "Did you mean 'use'"),
    ],
)
def test_mistakes_in_a_generator_of_ones_own(own, name, options, message):
    with pytest.raises(InputError, match=message):
        own(name, resources=2, arrivals=1, options=options)
