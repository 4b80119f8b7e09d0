"""The generators that read files, on made-up files in the real layouts."""

import numpy as np
import pytest

from matchwright.data.arrays import owners
from matchwright.data.generators import generate, generator_files
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.errors import InputError
from matchwright.problems import Problem
from matchwright.readers import LOGS

GMISSION = "1.0;1.0,8.0\n1.0;2.0,4.0\n5.0;2.0,2.0\n5.0;3.0,1.0\n9.0;4.0,6.0\n"
FILMS = {1: ["Action", "Comedy"], 2: ["Comedy"], 3: ["Western"], 4: []}
RATINGS = [(7, 1, 5), (7, 2, 2), (8, 3, 4), (8, 2, 1), (9, 1, 3), (9, 4, 3)]


def draw(folder, problem="matching", count=300, **settings):
    return generate(
        GeneratorSettings(path=".", **settings), Problem(problem), count, 0, "train", folder, logs=LOGS
    )


def arrival_edges(episodes):
    ends = episodes.edge_start[1:-1]
    pairs = zip(np.split(episodes.edge_resource, ends), np.split(episodes.value, ends), strict=True)
    return [tuple(zip(position.tolist(), value.tolist(), strict=True)) for position, value in pairs]


def test_gmission_draws_the_tasks_that_reach_the_listed_workers(tmp_path):
    (tmp_path / "edges.txt").write_text(GMISSION)
    edges = arrival_edges(
        draw(tmp_path, name="gmission", resources=2, arrivals=10, options={"workers": [5, 1]})
    )
    tasks = [((1, 1.0),), ((0, 0.25), (1, 0.5)), ((0, 0.125),)]
    assert set(edges) == set(tasks) and all(900 < edges.count(task) < 1100 for task in tasks)
    assert generator_files(GeneratorSettings(name="gmission", path="."), tmp_path) == [tmp_path / "edges.txt"]


def test_gmission_with_a_fresh_roster_keeps_one_worker_through_an_episode(tmp_path):
    (tmp_path / "edges.txt").write_text(GMISSION)
    episodes = draw(tmp_path, name="gmission", resources=1, arrivals=40, options={"roster": "fresh"})
    seen = {frozenset(values) for values in episodes.value.reshape(300, 40).tolist()}
    assert seen == {frozenset({1.0, 0.5}), frozenset({0.25, 0.125}), frozenset({0.75})}


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (GMISSION + "2.0;x,1\n", {}, "line 6: '2.0;x,1' is not worker;task,value"),
        ("", {}, "no edge has a positive value"),
        (GMISSION, {}, "Use at most 3"),
        (GMISSION, {"resources": 1, "options": {"workers": [2]}}, "has no worker 2"),
        (GMISSION, {"resources": 2, "options": {"workers": [1, 1]}}, "not 2 different workers"),
    ],
)
def test_gmission_mistakes(tmp_path, text, settings, message):
    (tmp_path / "edges.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        draw(tmp_path, name="gmission", **settings)


def write_movielens(folder, release, ratings=RATINGS):
    def write(name, lines, encoding="latin-1"):
        (folder / name).write_bytes("".join(f"{line}\r\n" for line in lines).encode(encoding))

    def rating_lines(separator):
        return [separator.join(map(str, (*rating, 978300760))) for rating in ratings]

    listed = {film: "|".join(genres) or "(no genres listed)" for film, genres in FILMS.items()}
    if release == "latest":
        films = [f'{film},"Åse, Café (1999)",{genres}' for film, genres in listed.items()]
        write("movies.csv", ["movieId,title,genres", *films], "utf-8")
        write("ratings.csv", ["userId,movieId,rating,timestamp", *rating_lines(",")])
    elif release == "1m":
        write("movies.dat", [f"{film}::Café: Two (1999)::{genres}" for film, genres in listed.items()])
        write("ratings.dat", rating_lines("::"))
    else:
        column = {"Action": 1, "Comedy": 5, "Western": 18}
        flags = {film: [column[genre] for genre in genres] or [0] for film, genres in FILMS.items()}
        rows = {film: "|".join(str(int(index in on)) for index in range(19)) for film, on in flags.items()}
        write("u.item", [f"{film}|Café (1999)|01-Jan-1999||url|{row}" for film, row in rows.items()])
        write("u.data", rating_lines("\t"))


@pytest.mark.parametrize("release", ["latest", "1m", "100k"])
def test_movielens_offers_unrated_films_to_the_busiest_users(tmp_path, release):
    write_movielens(tmp_path, release)
    settings = {"name": "movielens", "resources": 3, "count": 1, "options": {"users": 2}}
    episodes = draw(tmp_path, "coverage", **settings)
    assert (episodes.type_ids, episodes.topic_ids) == (("7", "8"), ("Action", "Comedy", "Western"))
    np.testing.assert_allclose(episodes.interests, [[1, 0.7, 0], [0, 0.2, 0.8]])
    user = episodes.arrival_type[owners(episodes.edge_start)]
    offers = set(
        zip(user.tolist(), map(tuple, episodes.topics[episodes.edge_resource].tolist()), strict=True)
    )
    assert offers == {(0, (False, False, True)), (1, (True, True, False))}
    assert set(draw(tmp_path, "adwords", **settings).value) == {0.0, 0.2}


@pytest.mark.parametrize(("release", "line"), [("latest", 8), ("1m", 7)])
def test_movielens_names_a_bad_line(tmp_path, release, line):
    write_movielens(tmp_path, release, [*RATINGS, (7, 3, "good")])
    with pytest.raises(InputError, match=f"line {line}: .*good"):
        draw(tmp_path, "coverage", name="movielens", resources=3)


@pytest.fixture
def typed_tables(tmp_path):
    (tmp_path / "edges.csv").write_text("type,resource,value\ntea,ann,1\ntea,bo,2\njam,bo,5\n")
    (tmp_path / "arrivals.csv").write_text("type\ntea\ntea\njam\ntea\n")
    (tmp_path / "resources.csv").write_text("resource,capacity\nbo,3\nann,1\n")
    return tmp_path


@pytest.mark.parametrize(("frequencies", "share"), [("observed", 0.25), ("uniform", 0.5)])
def test_types_draws_arrivals_and_scales_capacities(typed_tables, frequencies, share):
    episodes = draw(typed_tables, name="types", arrivals=8, options={"frequencies": frequencies})
    edges = arrival_edges(episodes)
    assert set(edges) == {((0, 2.0), (1, 1.0)), ((0, 5.0),)}
    assert edges.count(((0, 5.0),)) / len(edges) == pytest.approx(share, abs=0.03)
    assert episodes.roster(5) == ["bo", "ann"] and episodes.capacity[:4].tolist() == [6, 2, 6, 2]
    assert len(generator_files(GeneratorSettings(name="types", path="."), typed_tables, logs=LOGS)) == 3
