"""Refuses what cannot work before any work starts, and says what would."""

from collections.abc import Iterator
from contextlib import contextmanager

from matchwright.data import generators
from matchwright.data.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.layout import NETWORK
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.snapshot import reading_snapshot
from matchwright.pipeline.matching.stages import make_splits, replayed_configs, rival_names, stored_episodes
from matchwright.pipeline.run import Run
from matchwright.pipeline.tuning import check_tuning
from matchwright.policies.guard import check_guard
from matchwright.policies.rules import check_rule
from matchwright.readers import LOGS
from matchwright.training.settings import FIXED_ROSTER_NETWORKS, NETWORKS, UNTUNABLE_KEYS, check_training


def check_run(run: Run[Params], *, new_data: bool) -> None:
    """Raise `InputError` for params that cannot work. The cheap checks come first.

    With `new_data`, generate is stale, and data/ is no guide.
    """
    if run.params.guard.rho:
        with _at("guard.rho"):
            check_guard(run.problem)
    _check_policies(run, None)
    _check_space(run)
    check_tuning(run, run.params.tune.for_tuner(), run.params.train.model_dump(mode="json"))
    replayed_configs(run)
    train = _coming_episodes(run) if new_data else stored_episodes(run, "train")
    _check_policies(run, train)
    choices = ["best", NETWORK, *rival_names(run.params, train)]
    wanted = run.params.select.policy
    if wanted not in choices:
        raise InputError(
            f"params.yaml: select.policy: {wanted!r} is neither best, {NETWORK} nor one of the rivals. "
            f"{suggest(wanted, choices)}"
        )


def _coming_episodes(run: Run[Params]) -> Episodes:
    """A few of a generator's. A log is read whole, once, and so is all that decides who the rivals are."""
    if run.params.data.is_log or run.params.select.policy not in ("best", NETWORK):
        return make_splits(run).train
    with reading_snapshot(run.root, run.params) as data:
        count = generators.pilot_count(data.generator)
        return generators.generate(
            data.generator, run.problem, count, run.params.seed, "pilot", run.root, logs=LOGS
        )


def _check_policies(run: Run[Params], train: Episodes | None) -> None:
    params = run.params
    if params.rivals.rules != "auto":
        with _at("rivals.rules"):
            for name in params.rivals.rules:
                check_rule(name, run.problem, train)
    if params.rivals.incumbent:
        with _at("rivals.incumbent"):
            check_rule(params.rivals.incumbent, run.problem, train)
    with _at("guard.expert"):
        check_rule(params.guard.expert, run.problem, train)
    with _at("train"):
        check_training(params.train, run.problem, train)
    # Generators name resources by position, so the episodes alone do not show that a roster changes.
    is_fresh = not params.data.is_log and params.data.generator.options.get("roster") == "fresh"
    network = params.train.policy.network
    if is_fresh and network in FIXED_ROSTER_NETWORKS:
        others = ", ".join(name for name in NETWORKS if name not in FIXED_ROSTER_NETWORKS)
        raise InputError(
            f"params.yaml: train.policy.network: {network!r} needs the same resources in every episode, and "
            f"the generator's roster is fresh. These would work: {others}."
        )


def _check_space(run: Run[Params]) -> None:
    tune = run.params.tune
    for key in UNTUNABLE_KEYS:
        section, _, name = key.partition(".")
        if key in tune.space or name in tune.space.get(section, ()):
            raise InputError(
                f"params.yaml: tune.space.{key} cannot vary, since all members share the episodes that it "
                f"shapes. Remove it, and set train.{key}."
            )


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        place = "" if str(error).startswith(key) else f"{key}: "
        raise InputError(f"params.yaml: {place}{str(error).removeprefix('rule: ')}") from None
