"""How large generated episodes may be, and how many each split gets."""

import numpy as np

from matchwright.data.arrays import Episodes
from matchwright.data.generators.registry import GENERATORS, parse_options
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait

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
