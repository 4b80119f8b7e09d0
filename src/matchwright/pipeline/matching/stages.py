"""The steps of a matching project, in the order of its stages. The files in stages/ call them.

Those that take `params` in place of a `Run` serve `fit` too, so that the two give the same policy.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from matchwright.bounds import Optima, load_optima, save_optima
from matchwright.data import generators, seen
from matchwright.data.arrays import Episodes, Floats, Splits
from matchwright.data.seen import Seen
from matchwright.data.splits import split_episodes
from matchwright.data.store import load_episodes, save_episodes
from matchwright.errors import InputError
from matchwright.evaluation import backtest
from matchwright.evaluation.progress import Mapper, solve_in_parts
from matchwright.evaluation.report.study import Study, make_study
from matchwright.evaluation.rollouts import Rollouts
from matchwright.evaluation.selection import (
    Criteria,
    FurtherTraining,
    Selection,
    choose,
    learned_from,
    read_selection,
    write_selection,
)
from matchwright.evaluation.selection import walk_forward as walk
from matchwright.evaluation.summary import TuningGain
from matchwright.files import atomic_folder, check_version, write_json
from matchwright.layout import CHECKPOINT, JOURNAL, NETWORK, SPLITS, Layout
from matchwright.pipeline import history
from matchwright.pipeline.history import start_folder
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.snapshot import reading_snapshot
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Training
from matchwright.pipeline.tuning import replayed_schedule
from matchwright.policies.guard import make_guard
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.store import read_policies, read_policy, save_policy, write_policies
from matchwright.readers import LOGS, read_episodes
from matchwright.training.memory import remembered, task_features
from matchwright.training.settings import TrainingConfig, check_training, share_of_tuning, trial_seconds
from matchwright.training.trainer import PolicyTrainer, make_trainer
from matchwright.tuning import Journal, TuneResult, read_journal, story
from matchwright.tuning.checkpoints import weights_only
from matchwright.tuning.workers import Shared

WALK_FILE, _WALK_VERSION = "walk.json", 1
BASE_NETWORK = "base"
"""The folder in models/tuned of the network that trained under the base config alone."""
_HELD_OUT = "These episodes are the test split: no policy was trained, fitted or selected on them."
_WALKED = "Each of these episodes was played before any policy was trained, fitted or selected on it."
_UNKNOWN_START = (
    "The network started from the weights of --start-from, and what those learned from is not recorded. "
    "If they saw these episodes, it is flattered."
)


def stored_episodes(run: Run[Params], split: str) -> Episodes:
    """`split` is train, validation or test."""
    return load_episodes(run.layout.split(split) / "episodes")


def stored_optima(run: Run[Params], split: str) -> Optima:
    """`split` is validation or test."""
    return load_optima(run.layout.split(split) / "optima")


def seen_in(run: Run[Params], splits: Iterable[str]) -> Seen:
    """What a policy knows that learned from these `splits`, after the weights in history/start."""
    seen = Seen.read(start_folder(run.root))
    for name in splits if run.params.data.is_log else ():  # A generator's splits are independent streams.
        seen |= Seen.of(stored_episodes(run, name))
    return seen


def describe_walk(layout: Layout, blocks: int) -> dict[str, int]:
    """What goes into data/validation, once the test is stored.

    An earlier release's dvc.yaml does not list data/test under select. The checksum makes it stale anyway.
    """
    headers = (layout.split("test") / kind / f"{kind}.json" for kind in ("episodes", "optima"))
    checksum = zlib.crc32(b"".join(header.read_bytes() for header in headers))
    return {"version": _WALK_VERSION, "blocks": blocks, "test_crc32": checksum}


def stored_blocks(layout: Layout) -> int:
    """The most blocks of the walk forward, or 0 if there is none."""
    file = layout.split("validation") / WALK_FILE
    if not file.exists():
        return 0
    walk = json.loads(file.read_bytes())
    check_version(file, walk["version"], _WALK_VERSION)
    return int(walk["blocks"])


def make_splits(run: Run[Params]) -> Splits:
    """Read the snapshot of the log and split it, or else generate episodes. A run does so only once."""
    if "splits" not in run.memo:
        with reading_snapshot(run.root, run.params) as data:
            if data.is_log:
                episodes = read_episodes(data.tables, run.problem, run.root)
                made = split_episodes(episodes, data.split, run.params.seed)
            else:
                made = generators.generate_splits(
                    data.generator, run.problem, run.params.seed, run.root, logs=LOGS
                )
        run.memo["splits"] = made
    splits: Splits = run.memo["splits"]
    return splits


def solve_hindsight(run: Run[Params], episodes: Episodes) -> Optima:
    """Each episode's optimum, or a bound on it, solved on the workers."""
    return solve_in_parts(episodes, run.problem, run.workers.map)


def store_splits(run: Run[Params], splits: Splits, optima: Mapping[str, Optima] | None = None) -> None:
    """Write data/. The optima of validation and test are solved here, unless they are given."""
    if optima is None:
        optima = {name: solve_hindsight(run, getattr(splits, name)) for name in ("validation", "test")}
    for name in reversed(SPLITS):
        with atomic_folder(run.layout.split(name)) as draft:
            save_episodes(getattr(splits, name), draft / "episodes")
            if name in optima:
                save_optima(optima[name], draft / "optima")
            if name == "validation" and splits.blocks:
                write_json(draft / WALK_FILE, describe_walk(run.layout, splits.blocks))
    run.memo.pop("splits", None)
    sizes = ", ".join(f"{len(getattr(splits, name)):,} {name}" for name in SPLITS)
    run.note(f"{run.problem}; episodes: {sizes}{', to walk forward through' if splits.blocks else ''}")


def rival_names(params: Params, train: Episodes) -> list[str]:
    """The rules that the params name, or else all that suit the training episodes. An incumbent wins ties."""
    rules, incumbent = params.rivals.rules, params.rivals.incumbent
    names = suitable_rules(params.problem.build(), train) if rules == "auto" else rules
    return list(dict.fromkeys([incumbent, *names] if incumbent else names))


def fitted_rivals(params: Params, train: Episodes, mapper: Mapper) -> dict[str, Policy]:
    """The rules, by name. `mapper` makes a call for each."""
    names, problem = rival_names(params, train), params.problem.build()
    calls = [(name, problem, train, params.seed, params.rivals.ties) for name in names]
    rules = dict(zip(names, mapper(fit_rule, calls), strict=True))
    if incumbent := params.rivals.incumbent:  # The mark makes later stages stale when another is named.
        rules[incumbent] = rules[incumbent].with_settings(is_incumbent=True)
    return rules


def fit_rules(run: Run[Params], train: Episodes) -> dict[str, Policy]:
    """The rules that params.yaml names, by name, fitted on the workers. Each gets `train` only once."""
    with run.workers.sharing(train) as shared:

        def mapper(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
            light = [(function, *(shared if one is train else one for one in call)) for call in calls]
            return run.workers.map(_call_with_shared, light)

        return fitted_rivals(run.params, train, mapper)


def _call_with_shared(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*(one.get() if isinstance(one, Shared) else one for one in arguments))


def guard_for(params: Params, train: Episodes) -> Guard | None:
    """The guard that the params ask for. Training and selection each build it, and get the same."""
    if not params.guard.rho:
        return None
    expert = fit_rule(params.guard.expert, params.problem.build(), train, params.seed)
    return make_guard(params.guard, expert, train)


def store_rivals(run: Run[Params], rules: Mapping[str, Policy]) -> None:
    """Write a policy folder for each rule to models/rivals."""
    with atomic_folder(run.layout.rivals) as draft:
        write_policies(rules, draft)
    run.note(", ".join(rules))


def network_training(
    params: Params, train: Episodes, validation: Episodes, optimum: Floats, seconds: float | None = None
) -> Training:
    """What there is to tune. Trials are scored against each `validation` episode's `optimum`.

    `seconds` is the nominal time that one member trains for in all. `tune.steps` overrules it.
    """
    problem, config, tune = params.problem.build(), params.train, params.tune
    guard = guard_for(params, train) if params.guard.in_training else None
    trainer = make_trainer(train, validation, optimum, problem, guard, config, params.seed)
    if seconds is None:
        a_trial = trial_seconds(config.policy, problem, train.arrival_counts.mean())
        steps = int(float(f"{trainer.steps_for(a_trial):.2g}"))
    else:
        steps = trainer.steps_for(seconds / (tune.generations if tune.enabled else tune.epochs))
    settings = tune.for_tuner(steps)
    member_seconds = settings.generations * settings.steps / trainer.steps_for(1.0)
    features = task_features(train, problem, config, member_seconds)
    return Training(
        trainer,
        settings,
        config.model_dump(mode="json"),
        export=partial(_export, trainer),
        valid=lambda config: check_training(TrainingConfig.model_validate(config), problem),
        memory=remembered(features) if tune.memory else (),
    )


def policy_training(run: Run[Params]) -> Training:
    """What the tune stage of `run` tunes."""
    train, validation = stored_episodes(run, "train"), stored_episodes(run, "validation")
    training = network_training(run.params, train, validation, stored_optima(run, "validation").value)
    start = _start_checkpoint(run, cast(PolicyTrainer, training.trainer))

    def export(result: TuneResult, folder: Path) -> None:
        training.export(result, folder)
        seen_in(run, SPLITS[:2]).save(folder)

    return replace(training, schedule=replayed_configs(run), start=start, export=export)


def _export(trainer: PolicyTrainer, result: TuneResult, folder: Path) -> None:
    """The base config's network goes beside the winner, so that evaluate can measure what tuning gained."""
    save_policy(trainer.export(result.checkpoint), folder)
    base, journal = result.journal.base_trial(), result.journal
    had_rivals = len(journal.members(result.best.generation)) > 1
    if result.base_checkpoint and base and base.generation == result.best.generation and had_rivals:
        save_policy(trainer.export(result.base_checkpoint), folder / BASE_NETWORK)


def replayed_configs(run: Run[Params]) -> list[dict[str, Any]]:
    """Under tune.replay, the `train` section of each generation of `run`."""
    try:
        return [TrainingConfig.model_validate(one).model_dump(mode="json") for one in replayed_schedule(run)]
    except ValueError as error:
        raise InputError(f"history/replay: this is no schedule for the `train` section.\n{error}") from None


def copy_network(source: Path, target: Path) -> None:
    """Copy the network in `source` to `target`, with the episodes that it learned from if they are known."""
    policy = read_policy(source)
    if policy.is_rule:
        raise InputError(
            f"--start-from: {source} holds the rule {policy.name}, which has no weights. "
            "Give a network, such as models/tuned."
        )
    save_policy(policy, target)
    if (seen := learned_from(source)) is not None:
        seen.save(target)


def _start_checkpoint(run: Run[Params], trainer: PolicyTrainer) -> bytes | None:
    folder = history.start_folder(run.root)
    if not folder.exists():
        return None
    try:
        checkpoint = folder / CHECKPOINT
        policy = trainer.export(checkpoint.read_bytes()) if checkpoint.exists() else read_policy(folder)
        return weights_only(trainer.checkpoint_from(policy), keep_extra=True)
    except InputError as error:
        problem = str(error).removeprefix("start: ")
    raise InputError(f"history/start: {problem} To start afresh, run with --start-from none.")


def stored_candidates(run: Run[Params]) -> dict[str, Policy]:
    """The rivals and the tuned network. The rules come first, so that a tie goes to the simpler policy."""
    return read_policies(run.layout.rivals) | {NETWORK: read_policy(run.layout.tuned)}


def walks_forward(run: Run[Params]) -> bool:
    """Whether generate split the log for a walk."""
    return bool(stored_blocks(run.layout))


def criteria_for(params: Params, tuning: Journal | None = None) -> Criteria:
    """How to choose. In a walk, the network trains on with the last config of the winner of `tuning`."""
    training = None
    if tuning is not None:
        winner = tuning.schedule()[-1]
        steps = max(1, round(share_of_tuning(params.problem.build()) * winner.stop))
        training = FurtherTraining(TrainingConfig.model_validate(winner.config), steps)
    return Criteria(params.select.policy, params.seed, partial(guard_for, params), training)


def choose_on_validation(run: Run[Params], candidates: Mapping[str, Policy]) -> Selection:
    """Choose among the `candidates` once, and leave the test unread."""
    train, validation = stored_episodes(run, "train"), stored_episodes(run, "validation")
    optimum = stored_optima(run, "validation").value
    return choose(candidates, train, validation, optimum, criteria_for(run.params), run.workers.map)


def walk_forward(run: Run[Params], candidates: Mapping[str, Policy]) -> Selection:
    """Refit and choose among the `candidates` before each block of the test, then refit on the whole log."""
    train, validation, test = (stored_episodes(run, name) for name in SPLITS)
    splits = Splits(train, validation, test, stored_blocks(run.layout))
    optimum = np.concatenate([stored_optima(run, name).value for name in SPLITS[1:]])
    has_network = not all(policy.is_rule for policy in candidates.values())
    criteria = criteria_for(run.params, read_journal(run.layout.tuned / JOURNAL) if has_network else None)
    return walk(candidates, splits, optimum, criteria, run.workers.map)


def store_selection(run: Run[Params], selection: Selection) -> None:
    """Write the policy to models/policy, with every candidate's ratio and what it has learned from."""
    with atomic_folder(run.layout.policy) as draft:
        write_selection(selection, draft)
        seen_in(run, SPLITS if selection.blocks else SPLITS[:2]).save(draft)
    where = "on validation"
    if selection.blocks:
        where = f"walking forward; refitted on all {selection.refitted_on:,} episodes"
    guard = ", guarded" if selection.policy.guard else ""
    run.note(f"{selection.name}{guard}, {selection.ratios[selection.name]:.4f} {where}")
    for name, test in selection.passed_over.items():
        run.note(f"{name} earns as much, but collapses in the stress test {test!r}")


def stored_selection(run: Run[Params]) -> Selection:
    """What the select stage wrote."""
    return read_selection(run.layout.policy)


def run_backtest(run: Run[Params], candidates: Mapping[str, Policy], selection: Selection) -> Study:
    """Roll out every policy on the test split, audit it, stress it, and pass a verdict on the selected one.

    Args:
        run: The project.
        candidates: The rules and the network, by name.
        selection: What the select stage chose.
    """
    test, params, start = stored_episodes(run, "test"), run.params, history.start_folder(run.root)
    # Weights that began as a champion's have learned from its episodes, which may now be in the test.
    is_recorded = (start / seen.FILE).exists()
    asked = backtest.Backtest(
        test,
        stored_optima(run, "test"),
        run.problem,
        selection.players(candidates),
        candidates=[selection.label],
        against=params.rivals.incumbent,
        is_incumbent=True,
        settings=params.evaluate,
        seed=params.seed,
        learned=seen.Seen.read(start).touches(test) if is_recorded else None,
        caution=_UNKNOWN_START if start.exists() and not is_recorded else "",
        train=stored_episodes(run, "train"),
        guard=params.guard,
        provenance=_WALKED if selection.blocks else _HELD_OUT,
    )
    findings = backtest.run(asked, run.workers.map)
    summary = replace(
        findings.summary,
        walk=selection.walk_record(findings.tested.episodes),
        tuning_gain=_tuning_gain(run, findings.tested),
    )
    tuning = story(read_journal(run.layout.tuned / JOURNAL))
    return make_study(replace(findings, summary=summary), tuning, run.workers.map)


def store_reports(run: Run[Params], study: Study) -> None:
    """Write the metrics, plots, tables and report to reports/."""
    from matchwright.evaluation.report.page import write_reports  # with Matplotlib, which no worker needs

    run.stop_workers()  # Their memory and that of the charts would add up to the run's peak.
    write_reports(study, run.params.evaluate, run.layout.reports)


def _tuning_gain(run: Run[Params], rollouts: Rollouts) -> TuningGain | None:
    """The tune stage exports the base config's network too, if that trained to the end."""
    tuned, base = run.layout.tuned, run.layout.tuned / BASE_NETWORK
    if not base.exists():
        return None
    return backtest.measure_tuning_gain(rollouts, read_policy(tuned), read_policy(base), run.workers.map)
