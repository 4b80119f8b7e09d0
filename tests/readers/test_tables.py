import logging
from dataclasses import fields, replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matchwright.data.arrays import NONE, SKIP, Extras, from_matrices
from matchwright.errors import InputError
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes, write_tables

HEAD = "arrival,resource,value\n"


def test_zero_is_an_edge_and_an_empty_cell_is_none(logs):
    episodes = logs.read(HEAD + "1,a,0\n1,b,\n2,a,-1\n3,b,\n")
    assert logs.spelled(episodes) == {"0": [("1", {"a": 0}), ("2", {"a": -1}), ("3", {})]}
    assert episodes.capacity.tolist() == [1, 1]
    assert logs.signs == []


@pytest.mark.parametrize(
    ("edges", "arrivals", "order"),
    [
        (HEAD + "10,a,1\n9,a,1\n", None, ["9", "10"]),
        (
            HEAD + "9007199254740993,a,1\n9007199254740992,a,1\n",
            None,
            ["9007199254740992", "9007199254740993"],
        ),
        (HEAD + "x,a,1\n9,a,1\nx,b,1\n", None, ["x", "9"]),
        (HEAD + "1,a,1\n2,a,1\n", "arrival\n2\n3\n1\n", ["2", "3", "1"]),
        (HEAD + "1,a,1\n2,a,1\n", "arrival,time\n1,10\n3,9\n2,9\n", ["3", "2", "1"]),
        ("arrival,resource,value,time\n1,a,1,1:00 pm\n1,b,1,\n2,a,1,9:30 am\n", None, ["2", "1"]),
    ],
)
def test_the_order_of_arrivals(logs, edges, arrivals, order):
    assert logs.read(edges, arrivals=arrivals).arrival_names().tolist() == order


@pytest.mark.parametrize(
    "ids",
    [
        ["2", "10"],
        ["day2", "day10"],
        ["2024-W52", "2025-W1"],
        ["31.01.2025", "01.02.2025"],
        ["Mar 9, 2025", "Apr 1, 2025"],
    ],
)
def test_episodes_named_by_numbers_or_dates_are_in_that_order(logs, ids):
    rows = "".join(f"{name};1;a;1\n" for name in reversed(ids))
    assert list(logs.read("episode;arrival;resource;value\n" + rows).episode_ids) == ids


def test_ties_follow_the_resources_table_or_else_the_ids(logs):
    edges = HEAD + "1,10,1\n1,9,2\n"
    assert logs.read(edges).roster(0) == ["9", "10"]
    listed = logs.read(edges, resources="resource,capacity\n10,1\n11,1\n9,1\nTotal,3\n")
    assert (listed.roster(0), listed.edge_resource.tolist()) == (["10", "11", "9"], [0, 2])


def test_rosters_change_between_episodes(logs):
    episodes = logs.read(
        "episode,arrival,resource,value\nmon,1,bo,1\ntue,1,bo,2\ntue,1,cy,3\n",
        resources="episode,resource,capacity,group\ntue,cy,4,g\nmon,ann,1,\ntue,bo,5,g\nmon,bo,2,g\nwed,di,1,\n",
    )
    assert [episodes.roster(0), episodes.roster(1)] == [["ann", "bo"], ["cy", "bo"]]
    assert episodes.resource_ids == ("ann", "bo", "cy")
    assert episodes.capacity.tolist() == [1, 2, 4, 5]
    assert episodes.group.tolist() == [NONE, 1, 0, 0]
    assert episodes.value.tolist() == [1, 3, 2]


def test_a_capacity_in_the_edges_holds_until_another_is_given(logs):
    edges = "episode,arrival,resource,value,capacity\n1,1,a,1,5\n1,2,a,1,\n2,1,a,1,\n3,1,a,1,7\n4,1,a,1,\n"
    assert logs.read(edges).capacity.tolist() == [5, 5, 7, 7]


def test_capacities_as_shares_of_the_arrivals(logs):
    edges = HEAD + "".join(f"{index},a,1\n" for index in range(110))
    options = {"capacity": 0.29, "capacity_per_arrival": True, "cut": 100}
    assert logs.read(edges, **options).capacity.tolist() == [29, 2]
    assert logs.read(edges, Problem("adwords"), **options).capacity == pytest.approx([29, 2.9])


def test_use_defaults_to_one_and_in_adwords_to_the_bid(logs):
    edges = HEAD + "1,a,0.3\n2,a,-1\n"
    assert logs.read(edges).use.tolist() == [1, 1]
    assert logs.read(edges, Problem("adwords")).use.tolist() == [0.3, 0]


def test_edges_by_type(logs):
    episodes = logs.read(
        "type,resource,value\nshoes,bo,2\nhats,ann,3\nshoes,ann,1\n",
        arrivals="episode,type\n1,hats\n1,socks\n1,shoes\n2,shoes\n",
        resources="episode,resource,capacity\n1,ann,1\n1,bo,1\n2,bo,1\n",
    )
    assert logs.spelled(episodes) == {
        "1": [("0", {"ann": 3}), ("1", {}), ("2", {"ann": 1, "bo": 2})],
        "2": [("0", {"bo": 2})],
    }
    assert [episodes.type_ids[code] for code in episodes.arrival_type] == ["hats", "socks", "shoes", "shoes"]
    assert logs.signs == ["unknown-type"]


def test_edges_by_type_may_differ_between_episodes(logs):
    edges = "episode,type,resource,value\n2,x,a,7\n1,x,a,5\n"
    assert logs.read(edges, arrivals="episode,type\n1,x\n2,x\n2,x\n").value.tolist() == [5, 7, 7]


def test_a_list_of_queries_keeps_its_commas_and_spaces(logs):
    episodes = logs.read(
        'type,resource,value\n"paris, tx",a,1\nred shoes,a,2\n',
        arrivals="red shoes\nparis, tx\n",
        no_header=["arrivals"],
        columns={"arrivals.type": 1},
    )
    assert episodes.value.tolist() == [2, 1]


def read_coverage(logs):
    return logs.read(
        "type,resource\nu,film\nv,film\nv,show\n",
        Problem("coverage"),
        resources="resource,capacity,topics\nfilm,1,war | love\nshow,2,\n",
        arrivals="type,time,chosen\nv,2025-01-01 10:00:00.25,show\nu,2025-01-01 11:00,\n",
        interests="type,topic,value\nu,love,0.5\nv,war,2\nv,news,3\n",
    )


def test_coverage(logs):
    episodes = read_coverage(logs)
    assert (episodes.type_ids, episodes.topic_ids) == (("u", "v"), ("love", "war", "news"))
    assert episodes.interests.tolist() == [[0.5, 0, 0], [0, 2, 3]]
    assert episodes.topics.tolist() == [[True, True, False], [False, False, False]]
    assert (episodes.arrival_type.tolist(), episodes.value.tolist()) == ([1, 0], [0, 0, 0])


@pytest.mark.parametrize(
    ("marks", "expected"),
    [("1 1 NULL", [1, SKIP]), ("0 1 0", [1, SKIP]), ("TRUE FALSE TRUE", [0, 1]), ("0 0 1", [0, 1])],
)
def test_chosen_names_a_resource_or_marks_an_edge(logs, marks, expected):
    rows = [f"{edge},1,{mark}\n" for edge, mark in zip(["x,0", "x,1", "y,1"], marks.split(), strict=True)]
    assert logs.read("arrival,resource,value,chosen\n" + "".join(rows)).chosen.tolist() == expected


def test_an_arrival_that_is_left_out_may_have_chosen_a_resource_that_left_with_it(logs):
    edges = "arrival,time,resource,value,chosen\n1,2025-03-01,gone,1,gone\n2,2025-03-02,a,1,a\n"
    episodes = logs.read(edges, since="2025-03-02")
    assert (episodes.resource_ids, episodes.chosen.tolist()) == (("a",), [0])


def test_features_follow_their_rows(logs):
    episodes = logs.read(
        "arrival,resource,value,km,age\n2,a,1,0.5,30\n1,a,1,1.5,40\n1,b,1,2.5,\n",
        resources="resource,capacity,senior\nb,1,TRUE\na,1,no\n",
        features=["edges.km", "arrivals.age", "resources.senior"],
    )
    assert (episodes.edge_extras.names, episodes.edge_extras.values.tolist()) == (
        ("km",),
        [[2.5], [1.5], [0.5]],
    )
    assert episodes.arrival_extras.values.tolist() == [[40], [30]]
    assert episodes.resource_extras.values.tolist() == [[1], [0]]


def test_of_duplicate_edges_the_best_is_kept_with_a_warning(logs, caplog):
    logs.write("log.csv", HEAD + "1,a,1\n1,b,2\n1,a,3\n1,a,2\n")
    with caplog.at_level(logging.WARNING):
        assert read_episodes(Source(path="log.csv"), Problem(), logs.folder).value.tolist() == [3, 2]
    assert "duplicate of the edge in" in caplog.text


@pytest.mark.parametrize(
    ("edges", "options", "sign"),
    [
        (HEAD + "1,ann,1\n2,Ann,1\n", {}, "similar-ids"),
        (HEAD + "1,007,1\n2,7,1\n", {}, "similar-ids"),
        ("arrival,resource,value,Budget\n1,a,1,5\n", {}, "unused-capacity"),
        ("arrival,resource,value,timestamp\n1,a,1,5\n", {}, "unused-time"),
        ("arrival,resource,value,use\n1,a,1,2\n2,a,1,\n", {}, "empty-use"),
        (HEAD + "1,a,1\n2,a", {}, "cut-off-file"),
        ("job,a\n1,5\n2,5\n3,5\n", {"wide": True}, "counting-column"),
        ("Job no.,a\n17,5\n4,5\n", {"wide": True}, "counting-column"),
        ("job,a\n" + "".join(f"{job**2},5\n" for job in range(8)), {"wide": True}, "counting-column"),
        ("arrival,a,,b,\n1,1,5,2,\n", {"wide": True}, "unnamed-column"),
        ("arrival,a,distance\n1,1,5\n", {"wide": True, "ignore": ["distanse"]}, "unknown-column"),
    ],
)
def test_what_is_doubtful_is_said(logs, edges, options, sign):
    logs.read(edges, **options)
    assert logs.signs == [sign]


def test_an_ordinary_matrix_raises_no_doubt(logs):
    logs.read("a,b,km,\n1,5,2,\n3,5,2,\n4,,2,\n", wide=True, ignore=["km", "note"])
    assert logs.signs == []


def test_tables_do_not_replace_a_link(logs):
    episodes = logs.read(HEAD + "1,a,1\n")
    (logs.folder / "real").mkdir()
    (link := logs.folder / "link").symlink_to("real")
    with pytest.raises(InputError, match="it is a link"):
        write_tables(episodes, Problem(), link)
    assert link.is_symlink()


def assert_equal(first, second):
    for field in fields(first):
        ours, theirs = getattr(first, field.name), getattr(second, field.name)
        if isinstance(ours, Extras):
            ours, theirs = (ours.names, ours.values), (theirs.names, theirs.values)
        np.testing.assert_equal(ours, theirs, err_msg=field.name)
        assert getattr(ours, "dtype", None) == getattr(theirs, "dtype", None), field.name


@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), format=st.sampled_from(["csv", "parquet"]))
def test_written_tables_read_back_equal_in_any_order_of_edges(tmp_path_factory, seed, format):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 5, 3)
    values = np.where(random.random(shape) < 0.6, random.normal(size=shape), np.nan)
    episodes = from_matrices(values, random.random(shape[::2]), random.random(shape))
    extras = Extras(("km",), random.random((len(episodes.value), 1), np.float32))
    names = ("007", 'a "b", c', "=1+1", "NA")[: shape[2]]
    episodes = replace(episodes, resource_ids=names, edge_extras=extras)
    folder = tmp_path_factory.mktemp("tables") / "log"
    write_tables(episodes, Problem(), folder, format)
    if format == "parquet":
        edges = pl.read_parquet((folder / "edges.parquet").read_bytes())
        edges.sample(fraction=1, shuffle=True, seed=seed).write_parquet(folder / "edges.parquet")
    assert_equal(episodes, read_episodes(Source(path=str(folder), features=["edges.km"]), Problem()))


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_coverage_times_and_choices_read_back_equal(logs, format):
    episodes = read_coverage(logs)
    write_tables(episodes, Problem("coverage"), logs.folder / "again", format)
    assert_equal(episodes, logs.read("again", Problem("coverage")))


def test_writing_replaces_only_a_folder_of_tables(logs):
    logs.write("work/notes.txt", "mine")
    with pytest.raises(InputError, match="work"):
        write_tables(from_matrices([[[1]]]), Problem(), logs.folder / "work")
    assert (logs.folder / "work/notes.txt").read_text() == "mine"
