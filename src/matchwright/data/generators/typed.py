"""Arrivals of known types: a user's own, gMission's tasks, and made-up or MovieLens users in coverage."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from matchwright.data.arrays import NONE, Episodes, Flags, Floats, Offsets
from matchwright.data.generators.parts import Options, Request, Roster
from matchwright.data.generators.settings import LogReader
from matchwright.errors import InputError
from matchwright.problems import Trait

if TYPE_CHECKING:
    import polars as pl


class TypesOptions(Options):
    frequencies: Literal["observed", "uniform"] = Field(
        default="observed", description="Of types: observed or uniform"
    )


def types(request: Request, options: TypesOptions) -> Episodes:
    seen = needed(request.logs).episodes(request.path, request.problem)
    if not seen.has_fixed_roster:
        raise InputError(
            f"generator.path: the episodes in {request.path} list different resources, so their arrivals "
            "cannot be mixed. Give one resources table without an episode column, or train on the tables as "
            "they are."
        )
    candidates = np.arange(seen.arrival_start[-1])
    if options.frequencies == "uniform":
        if seen.arrival_type is None or np.any(seen.arrival_type == NONE):
            raise InputError(
                f"generator.options.frequencies: uniform needs a type for every arrival in {request.path}. "
                "Add a type column, or use observed."
            )
        candidates = np.unique(seen.arrival_type, return_index=True)[1]
    timeless = replace(seen, time=None, start=None, end=None, stated_forecast=None)
    drawn = replace(timeless, arrival_ids=None, chosen=None).rearrange(
        request.rng.integers(len(seen), size=request.count),
        request.rng.choice(candidates, request.count * request.arrivals),
        np.arange(request.count + 1) * request.arrivals,
        [str(index) for index in range(request.count)],
    )
    # Capacities follow the length of the episode, so that they are as scarce as they were.
    capacity = drawn.capacity * (request.arrivals / seen.arrival_counts.mean())
    if np.all(seen.use == 1):
        capacity = np.where(drawn.capacity >= 1, np.maximum(capacity.round(), 1), 0.0)
    return replace(drawn, capacity=capacity)


def needed(logs: LogReader | None) -> LogReader:
    """Only `types` reads tables, so other generators' callers may give no reader."""
    if logs is None:
        raise TypeError("The types generator reads tables. Pass logs=matchwright.readers.LOGS.")
    return logs


# gMission

CORL_WORKERS = (521, 80, 351, 54, 527, 281, 229, 317, 508, 94)
_EPISODES_AT_A_TIME = 1024


class GmissionOptions(Options):
    roster: Roster = "fixed"
    workers: tuple[int, ...] | None = Field(default=None, description="Ids; for ten resources, CORL's")


def gmission_files(path: Path) -> list[Path]:
    file = path if path.is_file() else path / "edges.txt"
    if not file.is_file():
        raise InputError(
            f"generator.path: {path} holds no edges.txt. Name the folder data/gMission of a copy of "
            "https://github.com/lyeskhalil/CORL."
        )
    return [file]


def gmission(request: Request, options: GmissionOptions) -> Episodes:
    (file,) = gmission_files(request.path)
    workers, table = _read_gmission(file)
    rosters = request.rosters(options.roster, _fixed_roster(request, options, workers), len(workers))
    reaches = np.ascontiguousarray(~np.isnan(table.T))
    if options.roster == "fresh":
        parts = [
            rosters[first : first + _EPISODES_AT_A_TIME]
            for first in range(0, request.count, _EPISODES_AT_A_TIME)
        ]
        tasks = np.concatenate(
            [_draw_tasks(request, np.logical_or.reduce(reaches[part], axis=1)) for part in parts]
        )
    else:
        reachable = np.flatnonzero(reaches[rosters[0]].any(axis=0))
        tasks = request.rng.choice(reachable, request.count * request.arrivals)
    return request.episodes(request.typed_edges(table, rosters, tasks))


def _draw_tasks(request: Request, reachable: np.ndarray) -> Offsets:
    """Each episode's arrivals, drawn uniformly from the tasks where `reachable[episode, task]`."""
    sizes = reachable.sum(axis=1, keepdims=True)
    picks = request.rng.integers(sizes, size=(len(sizes), request.arrivals)) + sizes.cumsum(axis=0) - sizes
    return np.flatnonzero(reachable)[picks.ravel()] % reachable.shape[1]


def _fixed_roster(request: Request, options: GmissionOptions, workers: Offsets) -> Offsets:
    if request.resources > len(workers):
        raise InputError(
            f"generator.resources: {request.resources} is more than the {len(workers)} workers in "
            f"{request.path}. Use at most {len(workers)}."
        )
    wanted = options.workers
    if wanted is None:
        if request.resources != len(CORL_WORKERS) or not np.isin(CORL_WORKERS, workers).all():
            return request.shared("workers").choice(len(workers), request.resources, replace=False)
        wanted = CORL_WORKERS
    elif options.roster == "fresh":
        raise InputError(
            "generator.options.workers: a fresh roster is drawn from all workers. Remove the list."
        )
    if len(wanted) != request.resources or len(set(wanted)) != len(wanted):
        raise InputError(
            f"generator.options.workers: {list(wanted)} is not {request.resources} different workers. "
            "List one for each resource, or change generator.resources."
        )
    unknown = sorted(set(wanted) - set(workers.tolist()))
    if unknown:
        raise InputError(
            f"generator.options.workers: {request.path} has no worker {unknown[0]}. "
            f"Its workers run from {workers[0]} to {workers[-1]}."
        )
    return np.searchsorted(workers, wanted)


def _read_gmission(file: Path) -> tuple[Offsets, Floats]:
    """The workers' ids, and `values[task, worker]` over the largest, where NaN is no edge."""
    rows = []
    for number, line in enumerate(file.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            worker, task, value = map(float, line.replace(";", ",").split(","))
        except ValueError:
            worker = task = value = math.nan
        if not math.isfinite(worker + task + value):
            raise InputError(
                f"{file}, line {number}: {line[:60]!r} is not worker;task,value. Correct the line."
            )
        rows.append((worker, task, value))
    edges = np.array(rows).reshape(-1, 3)
    if not np.any(edges[:, 2] > 0):
        raise InputError(f"{file}: no edge has a positive value. Download the file again.")
    workers, worker_index = np.unique(edges[:, 0].astype(np.int64), return_inverse=True)
    tasks, task_index = np.unique(edges[:, 1], return_inverse=True)
    table = np.full((len(tasks), len(workers)), np.nan)
    table[task_index, worker_index] = edges[:, 2] / edges[:, 2].max()
    return workers, table


# Coverage: resources with topics, and types with interests

_MOST_TOPICS = 3
_FRESH_POOL = 10
MOST_CELLS = 50_000_000


@dataclass(frozen=True)
class Catalogue:
    """C candidates for the roster, T types and K topics."""

    topic_ids: tuple[str, ...]
    type_ids: tuple[str, ...]
    topics: Flags  # [C, K]
    interests: Floats  # [T, K]
    is_edge: Flags  # [T, C]

    def episodes(self, request: Request, roster: Roster) -> Episodes:
        """Types arrive uniformly. Outside coverage, an edge is worth the interests that it meets."""
        rosters = request.rosters(roster, np.arange(request.resources), len(self.topics))
        types = request.rng.integers(len(self.type_ids), size=request.count * request.arrivals)
        is_coverage = request.problem.has(Trait.TOPICS)
        worth = 0.0 if is_coverage else np.einsum("tk,ck->tc", self.interests, self.topics.astype(np.float64))
        edges = request.typed_edges(np.where(self.is_edge, worth, np.nan), rosters, types)
        episodes = replace(
            request.episodes(edges), type_ids=self.type_ids, arrival_type=types.astype(np.int32)
        )
        if not is_coverage:
            return episodes
        topics = self.topics[rosters.ravel()]
        return replace(episodes, topic_ids=self.topic_ids, topics=topics, interests=self.interests)


class TopicsOptions(Options):
    roster: Roster = "fixed"
    types: int = Field(default=50, ge=1, description="Of arrivals")
    topics: int = Field(default=12, ge=1, description="In all")
    p: float = Field(default=0.5, gt=0, le=1, description="The chance of each edge")


def topics(request: Request, options: TopicsOptions) -> Episodes:
    """A made-up catalogue, for coverage without a download."""
    rng = request.shared("catalogue")
    candidates = request.resources * (_FRESH_POOL if options.roster == "fresh" else 1)
    types, topics = options.types, options.topics
    cells = max(types * topics, types * candidates, candidates * topics)
    if cells > MOST_CELLS:
        raise InputError(
            f"generator.options: {types:,} types, {topics:,} topics and {candidates:,} resources make a "
            f"table of {cells:,} cells, past the limit of {MOST_CELLS:,}. Ask for fewer."
        )
    order = rng.permuted(np.tile(np.arange(options.topics), (candidates, 1)), axis=1)
    catalogue = Catalogue(
        topic_ids=tuple(map(str, range(options.topics))),
        type_ids=tuple(map(str, range(options.types))),
        topics=order < rng.integers(1, _MOST_TOPICS + 1, (candidates, 1)),
        interests=rng.random((options.types, options.topics)),
        is_edge=rng.random((options.types, candidates)) < options.p,
    )
    return catalogue.episodes(request, options.roster)


# Films are resources, genres topics, and users types

_LAYOUTS = (("movies.csv", "ratings.csv"), ("movies.dat", "ratings.dat"), ("u.item", "u.data"))
_BEST_RATING = 5.0
_NO_GENRE = ("", "(no genres listed)", "unknown")
# The order of the flags that end each line of u.item.
_GENRES_100K = (
    "unknown|Action|Adventure|Animation|Children's|Comedy|Crime|Documentary|Drama|Fantasy|Film-Noir|Horror|"
    "Musical|Mystery|Romance|Sci-Fi|Thriller|War|Western"
)


class MovielensOptions(Options):
    roster: Roster = "fixed"
    users: int = Field(default=200, ge=1, description="Those with the most ratings")
    films: int = Field(default=100, ge=1, description="In the pool of which rosters are drawn")


def movielens_files(path: Path) -> list[Path]:
    for layout in _LAYOUTS:
        if all((path / name).is_file() for name in layout):
            return [path / name for name in layout]
    raise InputError(
        f"generator.path: {path} holds none of {', '.join(' with '.join(names) for names in _LAYOUTS)}. "
        "Unpack a download from https://grouplens.org/datasets/movielens/ and name its folder."
    )


def movielens(request: Request, options: MovielensOptions) -> Episodes:
    """The users with the most ratings, and a random pool of films."""
    import polars as pl

    films_file, ratings_file = movielens_files(request.path)
    genres = _read_genres(films_file)
    if len(genres) < request.resources:
        raise InputError(
            f"generator.resources: {request.resources} is more than the {len(genres)} films with a genre in "
            f"{films_file}. Use fewer."
        )
    topic_ids = sorted(set().union(*genres.values()))
    films = np.array(sorted(genres))
    topics = np.array([[topic in genres[film] for topic in topic_ids] for film in films.tolist()])

    ratings = _read_ratings(ratings_file).filter(pl.col("film").is_in(films.tolist()))
    if ratings.is_empty():
        raise InputError(
            f"{ratings_file}: it rates no film of {films_file.name}. Take both from one download."
        )
    busiest = ratings.group_by("user").len().sort("len", "user", descending=[True, False]).head(options.users)
    users = np.sort(busiest["user"].to_numpy())
    ratings = ratings.filter(pl.col("user").is_in(users.tolist()))
    user = np.searchsorted(users, ratings["user"].to_numpy())
    film = np.searchsorted(films, ratings["film"].to_numpy())
    stars = ratings["rating"].to_numpy()
    totals = np.array([np.bincount(user, stars * has[film], len(users)) for has in topics.T]).T
    counts = np.array([np.bincount(user, has[film], len(users)) for has in topics.T]).T
    unseen = np.ones((len(users), len(films)), bool)
    unseen[user, film] = False

    pool = request.shared("films").permutation(len(films))[: max(options.films, request.resources)]
    interests = np.ascontiguousarray(totals / np.maximum(counts, 1) / _BEST_RATING)
    catalogue = Catalogue(tuple(topic_ids), tuple(map(str, users)), topics[pool], interests, unseen[:, pool])
    return catalogue.episodes(request, options.roster)


def _read_genres(file: Path) -> dict[int, set[str]]:
    separator = {".csv": ",", ".dat": "::", ".item": "|"}[file.suffix]
    flag_names = _GENRES_100K.split("|")
    genres = {}
    # Only titles, which are not read, hold anything but ASCII; their encoding differs between releases.
    for number, line in enumerate(file.read_text("latin-1").split("\n"), 1):
        if not line.strip() or (number == 1 and "movieId" in line):
            continue
        fields = line.strip().split(separator)
        if not fields[0].isdecimal() or len(fields) < (1 + len(flag_names) if separator == "|" else 3):
            raise InputError(f"{file}, line {number}: {line[:60]!r} is not a film. Download the file again.")
        if separator == "|":
            flags = fields[-len(flag_names) :]
            names = {name for name, flag in zip(flag_names, flags, strict=True) if flag == "1"}
        else:
            names = set(fields[-1].strip('"').split("|"))
        names = names.difference(_NO_GENRE)
        if names:
            genres[int(fields[0])] = names
    return genres


def _read_ratings(file: Path) -> "pl.DataFrame":
    import polars as pl

    content = file.read_bytes()
    if file.suffix != ".csv":
        content = content.replace(b"::" if file.suffix == ".dat" else b"\t", b",")
    has_header = int(file.suffix == ".csv")
    schema = {"user": pl.Int64, "film": pl.Int64, "rating": pl.Float64, "time": pl.Int64}
    try:
        body = content.rstrip()
        ratings = pl.read_csv(body, has_header=False, skip_rows=has_header, schema=schema, ignore_errors=True)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{file}: its lines are not user, film, rating and time ({str(error).splitlines()[0]}). "
            "Download the file again."
        ) from error
    ratings = ratings.drop("time")
    is_bad = pl.any_horizontal(pl.all().is_null()) | ~pl.col("rating").is_between(0, _BEST_RATING)
    bad = ratings.select(is_bad.arg_true()).to_series()
    if len(bad):
        number = bad[0] + has_header + 1
        line = file.read_bytes().split(b"\n", number)[number - 1].decode("latin-1")
        raise InputError(
            f"{file}, line {number}: {line[:60]!r} is not a user, a film and a rating from 0 to 5. "
            "Correct the line, or download the file again."
        )
    return ratings
