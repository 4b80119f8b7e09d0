"""Run a generator, then add what all of them share: capacities, uses, groups and splits."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from matchwright.data.arrays import Episodes, Floats, Splits
from matchwright.data.generators.own import own, own_files
from matchwright.data.generators.parts import Request, random_stream
from matchwright.data.generators.registry import GENERATORS, NEEDED_DATA, find_generator, parse_options
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.data.generators.sizes import check_size, pilot_count, split_sizes
from matchwright.errors import InputError
from matchwright.plugins import is_import_path
from matchwright.problems import Problem, Trait

# Default budgets add up to this share of what the arrivals' best bids would spend.
BUDGET_SHARE = 0.75


def generate(
    settings: GeneratorSettings, problem: Problem, count: int, seed: int, stream: str, base: Path = Path()
) -> Episodes:
    """`count` episodes. Streams are independent of each other, but share a fixed roster."""
    if count < 1:
        raise InputError(f"generator: cannot draw {count} episodes. Ask for at least 1.")
    _check_combination(settings, problem, base)
    check_size(settings, problem)
    request = _request(settings, problem, count, seed, stream, base)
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


def generate_splits(settings: GeneratorSettings, problem: Problem, seed: int, base: Path = Path()) -> Splits:
    counts = split_sizes(settings, problem, _pilot(settings, problem, seed, base))
    drawn = {name: generate(settings, problem, count, seed, name, base) for name, count in counts.items()}
    return Splits(drawn["train"], drawn["validation"], drawn["test"])


def generator_files(settings: GeneratorSettings, base: Path = Path()) -> list[Path]:
    """The files that the episodes depend on."""
    if is_import_path(settings.name):
        return own_files(settings.name, base) + _files_under(settings, base)
    files = find_generator(settings.name).files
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


def check_generator(settings: GeneratorSettings, problem: Problem, base: Path = Path()) -> None:
    """Raise InputError for whatever would stop `generate_splits`, at the cost of a few episodes."""
    split_sizes(settings, problem, _pilot(settings, problem, 0, base))


def _data_path(settings: GeneratorSettings, base: Path) -> Path:
    return base / Path(settings.path or "").expanduser()


def _files_under(settings: GeneratorSettings, base: Path) -> list[Path]:
    if settings.path is None:
        return []
    path = _data_path(settings, base)
    if not path.exists():
        raise InputError(f"generator.path: {path} does not exist. Correct it, or remove it.")
    return [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())


def _check_combination(settings: GeneratorSettings, problem: Problem, base: Path) -> None:
    generator_files(settings, base)
    name = settings.name
    # A user's function may return topics, which its reader checks.
    gives = (Trait.TOPICS,) if is_import_path(name) else GENERATORS[name].gives
    for trait, data in NEEDED_DATA.items():
        if problem.has(trait) and trait not in gives:
            suitable = ", ".join(other for other, generator in GENERATORS.items() if trait in generator.gives)
            raise InputError(
                f"generator.name: {name} has no {data}, which {problem} needs. "
                f"Use one of: {suitable}. Or give a log of your own with --data."
            )
    for trait, fix in (
        (Trait.DURATIONS, "problem.returning: true"),
        (Trait.PLACES, "problem.kind: dispatch"),
    ):
        if trait in gives and not problem.has(trait):
            raise InputError(
                f"generator.name: {name} has {NEEDED_DATA[trait]}, which {problem} would ignore. Set {fix}."
            )
    if problem.has(Trait.PLACES):
        for key in ("capacity", "use", "group_size"):
            if getattr(settings, key) is not None:
                raise InputError(f"generator.{key}: a vehicle in dispatch has none. Leave it null.")


def _request(
    settings: GeneratorSettings, problem: Problem, count: int, seed: int, stream: str, base: Path
) -> Request:
    rng, path = random_stream(seed, "stream", stream), _data_path(settings, base)
    return Request(count, settings.resources, settings.arrivals, problem, rng, seed, stream, base, path)


def _draw(settings: GeneratorSettings, request: Request) -> tuple[Episodes, bool]:
    """The generator's episodes, and whether their capacities are its own rather than a placeholder."""
    if is_import_path(settings.name):
        path = {} if settings.path is None else {"path": request.path}
        return own(request, settings.name, settings.options | path)
    generator = find_generator(settings.name)
    return generator.draw(request, parse_options(settings.name, settings.options)), generator.sets_capacity


def _pilot(settings: GeneratorSettings, problem: Problem, seed: int, base: Path) -> Episodes:
    return generate(settings, problem, pilot_count(settings), seed, "pilot", base)


def _capacities(settings: GeneratorSettings, request: Request, episodes: Episodes) -> Floats:
    assert settings.capacity is not None
    if not isinstance(settings.capacity, tuple):
        return np.full(len(episodes.capacity), float(settings.capacity))
    low, high = settings.capacity
    is_fixed = settings.options.get("roster", "fixed") == "fixed"
    rng = request.shared("capacities") if is_fixed else request.rng
    size = int(episodes.resource_start[1]) if is_fixed else len(episodes.capacity)
    counts_slots = (
        not request.problem.has(Trait.USE_IS_VALUE) and settings.use is None and low % 1 == high % 1 == 0
    )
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
