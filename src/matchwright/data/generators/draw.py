"""The generators by name, and what all of them share: capacities, uses, groups, and the sizes of splits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from matchwright.data.arrays import Episodes, Floats, Splits
from matchwright.data.generators import days, graphs, typed
from matchwright.data.generators.own import own, own_files
from matchwright.data.generators.parts import Options, Request, random_stream
from matchwright.data.generators.settings import GeneratorSettings, LogReader
from matchwright.errors import InputError, suggest
from matchwright.plugins import is_import_path
from matchwright.problems import Problem, Trait

# Default budgets add up to this share of what the arrivals' best bids would spend.
BUDGET_SHARE = 0.75

MOST_RESOURCES = 100_000
MOST_ARRIVALS = 10_000_000
MOST_EDGES = 50_000_000  # in an episode, on average
MOST_EPISODES = 10_000_000  # in a split
MOST_DAYS = 50_000  # in a split, so that every date is one that data frames can hold

TRAINING_EPISODES = 40_000
TRAINING_EDGES = 8_000_000
HELD_OUT_EPISODES = 2_000
HELD_OUT_EDGES = 2_000_000
# Where an optimum takes a linear programme (milliseconds), and where it takes a search (tenths of a second).
HELD_OUT_RELAXATIONS = 500
HELD_OUT_SEARCHES = 100
FEWEST_EPISODES = 2

# With a clock. A row is an edge, or in dispatch a request.
TRAINING_DAYS, TRAINING_ROWS = 1_000, 2_000_000
HELD_OUT_DAYS, HELD_OUT_ROWS = 100, 200_000
FEWEST_DAYS = 7  # A paired test can decide nothing on fewer than six.

_SEARCHED_BIDS = 90
_BYTES_PER_ROW = 20
_PILOT_EPISODES, _PILOT_ARRIVALS, _PILOT_EDGES = 50, 3_000, 10_000_000
_SPLITS = ("train", "validation", "test")

_NEEDED_DATA = {Trait.TOPICS: "topics", Trait.DURATIONS: "durations", Trait.PLACES: "places"}
"""What a problem with each of these traits needs a generator to give."""


@dataclass(frozen=True)
class Generator:
    draw: Callable[[Request, Any], Episodes]
    options: type[Options]
    # About how many edges an arrival has, given the number of resources and the options.
    degree: Callable[[int, Any], float] = lambda resources, options: 0
    gives: Trait | None = None  # of _NEEDED_DATA
    files: Callable[[Path], list[Path]] | None = None
    reads_log: bool = False  # whether its files are a user's tables
    sets_capacity: bool = False


def _by_chance(resources: int, options: Any) -> float:
    return options.p * resources


def _as_stated(resources: int, options: Any) -> float:
    return options.degree


def _half(resources: int, options: Any) -> float:
    return resources / 2


GENERATORS = {
    "geometric": Generator(graphs.geometric, graphs.GeometricOptions, graphs.mean_degree),
    "er": Generator(graphs.er, graphs.ErOptions, _by_chance),
    "ba": Generator(graphs.ba, graphs.BaOptions, _as_stated),
    "triangular": Generator(graphs.triangular, Options, _half, sets_capacity=True),
    "thick-z": Generator(graphs.thick_z, Options, _half, sets_capacity=True),
    "topics": Generator(typed.topics, typed.TopicsOptions, _by_chance, Trait.TOPICS),
    "couriers": Generator(
        days.couriers, days.CourierOptions, _as_stated, Trait.DURATIONS, sets_capacity=True
    ),
    "city": Generator(days.city, days.CityOptions, gives=Trait.PLACES, sets_capacity=True),
    "gmission": Generator(typed.gmission, typed.GmissionOptions, files=typed.gmission_files),
    "movielens": Generator(
        typed.movielens, typed.MovielensOptions, _half, Trait.TOPICS, typed.movielens_files
    ),
    "types": Generator(
        typed.types, typed.TypesOptions, gives=Trait.TOPICS, reads_log=True, sets_capacity=True
    ),
}


def find_generator(name: str) -> Generator:
    if name not in GENERATORS:
        raise InputError(
            f"generator.name: {name!r} is not a generator. {suggest(name, GENERATORS)} "
            "Write your own as package.module:function."
        )
    return GENERATORS[name]


def parse_options(name: str, given: dict[str, Any]) -> Options:
    model = find_generator(name).options
    for key in given:
        if key not in model.model_fields:
            fix = suggest(key, model.model_fields) if model.model_fields else "It takes none: remove it."
            raise InputError(f"generator.options.{key}: {name} has no such option. {fix}")
    try:
        return model(**given)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(f"generator.options: {first['ctx']['error']}.") from None
        raise InputError(
            f"generator.options.{first['loc'][0]}: {first['input']!r} will not do. {first['msg']}."
        ) from None


def generate(
    settings: GeneratorSettings,
    problem: Problem,
    count: int,
    seed: int,
    stream: str,
    base: Path = Path(),
    logs: LogReader | None = None,
) -> Episodes:
    """Draw `count` random episodes.

    `stream` is the split's name. Streams are independent of each other, but share a fixed roster.
    `settings.path` starts from `base`, and only the `types` generator needs `logs`, to read a user's tables.
    """
    if count < 1:
        raise InputError(f"generator: cannot draw {count} episodes. Ask for at least 1.")
    generator_files(settings, base, logs)
    _check_combination(settings, problem)
    check_size(settings, problem)
    rng, path = random_stream(seed, "stream", stream), _data_path(settings, base)
    request = Request(
        count, settings.resources, settings.arrivals, problem, rng, seed, stream, base, path, logs
    )
    episodes, has_capacity = _draw(settings, request)
    if settings.use is not None:
        episodes = replace(episodes, use=request.rng.uniform(*settings.use, len(episodes.use)))
    if settings.capacity is not None:
        episodes = replace(episodes, capacity=_capacities(settings, request, episodes))
    elif not has_capacity and (problem.has(Trait.USE_IS_VALUE) or settings.use is not None):
        episodes = replace(episodes, capacity=np.full(len(episodes.capacity), _budget(settings, request)))
    size = settings.group_size or (2 if problem.has(Trait.GROUPS) and episodes.group is None else None)
    if size is not None:
        position = np.arange(episodes.resource_start[1], dtype=np.int32)
        episodes = replace(episodes, group=np.tile(position - position % size, count))
    if problem.has(Trait.KEEPS_BEST) and (np.any(episodes.capacity % 1) or np.any(episodes.use != 1)):
        raise InputError(
            f"generator {settings.name}: free disposal needs whole capacities and uses of 1. "
            "Set generator.capacity to a whole number, and give no use."
        )
    return episodes


def generate_splits(
    settings: GeneratorSettings,
    problem: Problem,
    seed: int,
    base: Path = Path(),
    logs: LogReader | None = None,
) -> Splits:
    """Draw training, validation and test episodes, as many as the settings say or as are affordable."""
    counts = split_sizes(settings, problem, _pilot(settings, problem, seed, base, logs))
    train, validation, test = (
        generate(settings, problem, counts[name], seed, name, base, logs) for name in _SPLITS
    )
    return Splits(train, validation, test)


def generator_files(
    settings: GeneratorSettings, base: Path = Path(), logs: LogReader | None = None
) -> list[Path]:
    """The files that the episodes depend on."""
    if is_import_path(settings.name):
        return own_files(settings.name, base) + _files_under(settings, base)
    generator = find_generator(settings.name)
    files = typed.needed(logs).files if generator.reads_log else generator.files
    if files is None:
        if settings.path is not None:
            raise InputError(
                f"generator.path: {settings.name} reads no file, so {settings.path!r} would be ignored. "
                "Remove it, or choose gmission, movielens or types."
            )
        return []
    if settings.path is None:
        raise InputError(f"generator.path: {settings.name} needs data. Set it to the folder that holds them.")
    return files(_data_path(settings, base))


def check_generator(
    settings: GeneratorSettings, problem: Problem, base: Path = Path(), logs: LogReader | None = None
) -> None:
    """Raise InputError for whatever would stop `generate_splits`, at the cost of a few episodes."""
    split_sizes(settings, problem, _pilot(settings, problem, 0, base, logs))


def _data_path(settings: GeneratorSettings, base: Path) -> Path:
    return base / Path(settings.path or "").expanduser()


def _files_under(settings: GeneratorSettings, base: Path) -> list[Path]:
    if settings.path is None:
        return []
    path = _data_path(settings, base)
    if not path.exists():
        raise InputError(f"generator.path: {path} does not exist. Correct it, or remove it.")
    return [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())


def _check_combination(settings: GeneratorSettings, problem: Problem) -> None:
    name = settings.name
    # A user's function may return topics, which its reader checks.
    gives = Trait.TOPICS if is_import_path(name) else GENERATORS[name].gives
    for trait, data in _NEEDED_DATA.items():
        if problem.has(trait) and trait != gives:
            suitable = ", ".join(other for other, generator in GENERATORS.items() if trait == generator.gives)
            raise InputError(
                f"generator.name: {name} has no {data}, which {problem} needs. "
                f"Use one of: {suitable}. Or give a log of your own with --data."
            )
    fixes = {Trait.DURATIONS: "problem.returning: true", Trait.PLACES: "problem.kind: dispatch"}
    if gives in fixes and not problem.has(gives):
        raise InputError(
            f"generator.name: {name} has {_NEEDED_DATA[gives]}, which {problem} would ignore. "
            f"Set {fixes[gives]}."
        )
    if not problem.has(Trait.LISTED_EDGES):
        for key in ("capacity", "use", "group_size"):
            if getattr(settings, key) is not None:
                raise InputError(f"generator.{key}: a vehicle in dispatch has none. Leave it null.")


def _draw(settings: GeneratorSettings, request: Request) -> tuple[Episodes, bool]:
    """The generator's episodes, and whether their capacities are its own rather than a placeholder."""
    if is_import_path(settings.name):
        path = {} if settings.path is None else {"path": request.path}
        return own(request, settings.name, settings.options | path)
    generator = find_generator(settings.name)
    return generator.draw(request, parse_options(settings.name, settings.options)), generator.sets_capacity


def _pilot(
    settings: GeneratorSettings, problem: Problem, seed: int, base: Path, logs: LogReader | None
) -> Episodes:
    return generate(settings, problem, pilot_count(settings), seed, "pilot", base, logs)


def _capacities(settings: GeneratorSettings, request: Request, episodes: Episodes) -> Floats:
    assert settings.capacity is not None
    if not isinstance(settings.capacity, tuple):
        return np.full(len(episodes.capacity), float(settings.capacity))
    low, high = settings.capacity
    is_fixed = settings.options.get("roster", "fixed") == "fixed"
    rng = request.shared("capacities") if is_fixed else request.rng
    size = int(episodes.resource_start[1]) if is_fixed else len(episodes.capacity)
    uses_vary = request.problem.has(Trait.USE_IS_VALUE) or settings.use is not None
    counts_slots = not uses_vary and low % 1 == high % 1 == 0
    drawn = np.floor(rng.uniform(low, high + 1, size)) if counts_slots else rng.uniform(low, high, size)
    return np.tile(drawn, request.count) if is_fixed else drawn


def _budget(settings: GeneratorSettings, request: Request) -> float:
    """One budget for all, set on separate episodes so that it says nothing about the arrivals to come."""
    if settings.use is not None:
        spend, largest = request.arrivals * sum(settings.use) / 2, settings.use[1]
    else:
        count = pilot_count(settings)
        pilot, _ = _draw(settings, replace(request, count=count, rng=request.shared("budget")))
        best = np.maximum.reduceat(pilot.use, pilot.edge_start[:-1][np.diff(pilot.edge_start) > 0])
        spend, largest = best.sum() / count, float(np.median(best)) if len(best) else 1.0
    return float(f"{max(BUDGET_SHARE * spend / request.resources, largest):.3g}")


def check_size(settings: GeneratorSettings, problem: Problem) -> None:
    """Refuse sizes past the limits before anything is drawn."""
    longest_split = MOST_DAYS if problem.has(Trait.NEEDS_CLOCK) else MOST_EPISODES
    limits = {"resources": MOST_RESOURCES, "arrivals": MOST_ARRIVALS} | dict.fromkeys(_SPLITS, longest_split)
    for key, limit in limits.items():
        size = getattr(settings, key)
        if size is not None and size > limit:
            raise InputError(f"generator.{key}: {size:,} is past the limit of {limit:,}. Ask for fewer.")
    edges = _expected_edges(settings)
    if edges > MOST_EDGES:
        raise InputError(
            f"generator.arrivals: {settings.arrivals:,} arrivals for {settings.resources:,} resources make "
            f"about {edges:,.0f} edges an episode, past the limit of {MOST_EDGES:,}. "
            "Ask for fewer of either, or for a sparser graph in generator.options."
        )
    stated = {name: getattr(settings, name) or 0 for name in _SPLITS}
    _check_memory(stated, max(edges, settings.arrivals))


def pilot_count(settings: GeneratorSettings) -> int:
    """How many episodes to draw to see what they are like."""
    affordable = max(1, int(_PILOT_EDGES / max(_expected_edges(settings), 1)))
    return min(_PILOT_EPISODES, -(-_PILOT_ARRIVALS // settings.arrivals), affordable)


def split_sizes(settings: GeneratorSettings, problem: Problem, pilot: Episodes) -> dict[str, int]:
    rows = max(len(pilot.value), pilot.arrival_start[-1], len(pilot.capacity)) / len(pilot)
    fewest = FEWEST_DAYS if pilot.has_clock else FEWEST_EPISODES
    if pilot.has_clock:
        rows *= settings.arrivals / pilot.arrival_counts.mean()  # The pilot's days may be quiet or busy ones.

    def affordable(most_episodes: int, most_rows: int) -> int:
        # Two significant figures, which people can quote.
        return int(max(fewest, min(most_episodes, float(f"{most_rows / rows:.2g}"))))

    if pilot.has_clock:
        train, held_out = affordable(TRAINING_DAYS, TRAINING_ROWS), affordable(HELD_OUT_DAYS, HELD_OUT_ROWS)
    else:
        train = affordable(TRAINING_EPISODES, TRAINING_EDGES)
        held_out = affordable(_most_held_out(pilot, problem), HELD_OUT_EDGES)
    counts = {
        "train": settings.train or train,
        "validation": settings.validation or held_out,
        "test": settings.test or held_out,
    }
    _check_memory(counts, rows)
    return counts


def _expected_edges(settings: GeneratorSettings) -> float:
    """In an episode; 0 where only the user's files or code can tell."""
    generator = GENERATORS.get(settings.name)
    if generator is None:
        return 0
    options = parse_options(settings.name, settings.options)
    return settings.arrivals * min(generator.degree(settings.resources, options), settings.resources)


def _most_held_out(pilot: Episodes, problem: Problem) -> int:
    """How many optima of small episodes like these are affordable."""
    some_use = np.zeros(len(pilot.capacity))
    some_use[pilot.edge_rows()] = pilot.use
    if np.array_equal(some_use[pilot.edge_rows()], pilot.use):
        return HELD_OUT_RELAXATIONS if problem.has(Trait.TOPICS) else HELD_OUT_EPISODES
    is_whole_bids = (
        problem.has(Trait.USE_IS_VALUE)
        and not problem.has(Trait.PARTIAL_USE)
        and np.array_equal(pilot.use, pilot.value)
    )
    is_searched = not is_whole_bids or len(pilot.value) <= _SEARCHED_BIDS * len(pilot)
    return HELD_OUT_SEARCHES if is_searched else HELD_OUT_RELAXATIONS


def _check_memory(counts: dict[str, int], rows: float) -> None:
    import psutil

    needed, memory = sum(counts.values()) * rows * _BYTES_PER_ROW, psutil.virtual_memory().total
    if needed > memory:
        name = max(counts, key=counts.__getitem__)
        raise InputError(
            f"generator.{name}: {counts[name]:,} episodes of this size need about {needed / 1e9:,.0f} GB, "
            f"and this machine has {memory / 1e9:,.0f}. Ask for fewer, or leave it null."
        )
