"""The built-in generators, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from matchwright.data.arrays import Episodes
from matchwright.data.generators.days import CityOptions, CourierOptions, city, couriers
from matchwright.data.generators.graphs import (
    BaOptions,
    ErOptions,
    GeometricOptions,
    ba,
    er,
    geometric,
    mean_degree,
    thick_z,
    triangular,
)
from matchwright.data.generators.observed import (
    GmissionOptions,
    TypesOptions,
    gmission,
    gmission_files,
    types,
)
from matchwright.data.generators.parts import Options, Request
from matchwright.data.generators.topics import (
    MovielensOptions,
    TopicsOptions,
    movielens,
    movielens_files,
    topics,
)
from matchwright.errors import InputError, suggest
from matchwright.problems import Trait

NEEDED_DATA = {Trait.TOPICS: "topics", Trait.DURATIONS: "durations", Trait.PLACES: "places"}
"""What a problem with each of these traits needs a generator to give."""


@dataclass(frozen=True)
class Generator:
    draw: Callable[[Request, Any], Episodes]
    options: type[Options]
    files: Callable[[Path], list[Path]] | None = None
    reads_log: bool = False  # whether its files are a user's tables
    sets_capacity: bool = False
    gives: tuple[Trait, ...] = ()  # of NEEDED_DATA
    # About how many edges an arrival has, given the number of resources and the options.
    degree: Callable[[int, Any], float] = lambda resources, options: 0


def _by_chance(resources: int, options: ErOptions | TopicsOptions) -> float:
    return options.p * resources


def _as_stated(resources: int, options: BaOptions | CourierOptions) -> float:
    return options.degree


def _half(resources: int, options: Options) -> float:
    return resources / 2


GENERATORS = {
    "geometric": Generator(geometric, GeometricOptions, degree=mean_degree),
    "er": Generator(er, ErOptions, degree=_by_chance),
    "ba": Generator(ba, BaOptions, degree=_as_stated),
    "triangular": Generator(triangular, Options, sets_capacity=True, degree=_half),
    "thick-z": Generator(thick_z, Options, sets_capacity=True, degree=_half),
    "topics": Generator(topics, TopicsOptions, gives=(Trait.TOPICS,), degree=_by_chance),
    "couriers": Generator(
        couriers, CourierOptions, sets_capacity=True, gives=(Trait.DURATIONS,), degree=_as_stated
    ),
    "city": Generator(city, CityOptions, sets_capacity=True, gives=(Trait.PLACES,)),
    "gmission": Generator(gmission, GmissionOptions, gmission_files),
    "movielens": Generator(movielens, MovielensOptions, movielens_files, gives=(Trait.TOPICS,), degree=_half),
    "types": Generator(types, TypesOptions, reads_log=True, sets_capacity=True, gives=(Trait.TOPICS,)),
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
