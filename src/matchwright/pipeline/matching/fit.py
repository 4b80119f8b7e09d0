"""`fit`: a project's steps in memory, with no project. Its keywords become a project's params."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from matchwright.data import seen
from matchwright.data.arrays import Episodes, Floats, Splits
from matchwright.data.joining import join_episodes
from matchwright.data.splits import FEWEST_TO_WALK, split_episodes, with_forecast
from matchwright.data.travel import with_estimates
from matchwright.errors import InputError, suggest
from matchwright.evaluation.brief import Brief, Shown, TextTable, counted
from matchwright.evaluation.lineup import RuleOptions, Ties, check_guard_flags, check_guard_suits
from matchwright.evaluation.progress import Progress, solve_in_parts
from matchwright.evaluation.selection import Selection, choose, walk_forward
from matchwright.files import atomic_folder, holds_format
from matchwright.inputs import Inputs
from matchwright.layout import JOURNAL, NETWORK, Layout
from matchwright.pipeline.matching.params import Params, default_params
from matchwright.pipeline.matching.stages import criteria_for, fitted_rivals, guard_for, rival_names
from matchwright.pipeline.params import changed_text, parse_params, render_params
from matchwright.plugins import is_import_path
from matchwright.policies.guard import guarded
from matchwright.policies.own_rules import RuleFunction, rule_name, shown_name
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, fit_rule
from matchwright.policies.store import ARRAYS_FILE, DESCRIPTION_FILE, fingerprint, save_policy
from matchwright.readers import read_episodes
from matchwright.serving.live import LivePolicy
from matchwright.training.settings import NETWORKS, TrainingConfig, check_training, share_of_tuning
from matchwright.tuning import Journal, Listener, TrialEntry, TuningError, read_journal

BEST = "best"
_SECTIONS = ("data.split", "rivals", "train", "tune", "guard")
_LONG_LOG: dict[str, Any] = {"data.split.walk": True, "data.split.test": 0.2, "data.split.blocks": 1}
"""No backtest follows, so the last episodes are learned from too, where a project would keep them."""
_SECONDS_A_BLOCK = 5
"""Each block of a walk fits every candidate again, so a small budget gets fewer."""
_TRAINING_STEPS = 20  # of the progress bar


class FittedPolicy(Shown, LivePolicy):
    """What `fit` returns. It can be saved, compared, and started like a loaded policy.

    Attributes:
        settings: The keys of params.yaml, and their values, with which a project exports the same policy.
    """

    def __init__(self, selection: Selection, train: Episodes, settings: Mapping[str, Any]) -> None:
        super().__init__(selection.policy, fingerprint(selection.policy))
        self.settings, self._selection, self._seen = dict(settings), selection, seen.Seen.of(train)
        arrivals = counted(int(train.arrival_start[-1]), "arrival")
        self._scope = f"{counted(len(train), 'episode')} of {selection.policy.problem}, {arrivals}"

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a policy folder, which `load_policy`, `compare` and `serve` take.

        Args:
            folder: A new or empty folder, or one that holds a saved policy, which is replaced.
        """
        with atomic_folder(Path(folder), holds_format(DESCRIPTION_FILE, ARRAYS_FILE, seen.FILE)) as draft:
            save_policy(self._policy, draft)
            self._seen.save(draft)

    def _brief(self) -> Brief:
        selection, policy, points, tables = self._selection, self._policy, {}, []
        if policy.guard:
            points["Guarantee"] = f"At least {policy.guard.rho:.0%} of what {policy.guard.expert.name} earns."
        if selection.passed_over:
            points["Passed over"] = " ".join(
                f"{name} earns as much, but collapses in the stress test “{test}”."
                for name, test in selection.passed_over.items()
            )
        if selection.ratios:
            ranked = sorted(selection.ratios, key=lambda name: -selection.ratios[name])
            rows = [[name, f"{selection.ratios[name]:.4f}"] for name in ranked]
            headings = ["candidate", "held-out ratio to the optimum or bound"]
            tables.append(TextTable(headings, rows, marked=[ranked.index(selection.name)]))
        points["Next"] = "Compare it on later episodes, to see what it earns on days that it has not seen."
        headline = f"The {'rule' if policy.is_rule else 'network'} {shown_name(policy.name)} is fitted."
        return Brief(self._scope, headline, points, tables)


@dataclass
class _Job:
    """What `fit` was asked for. The steps add the settings that they work out."""

    settings: dict[str, Any]  # keys of params.yaml
    seconds: float
    workers: int
    schedule: list[dict[str, Any]]  # to replay

    @property
    def params(self) -> Params:
        try:
            text = changed_text(render_params(default_params(self.settings)), self.settings)
            return cast(Params, parse_params(text))
        except InputError as error:
            raise InputError(str(error).replace("params.yaml:", "set_param:")) from None


def fit(
    data: Any = None,
    policy: str | RuleFunction = BEST,
    *,
    seed: int = 0,
    ties: Ties | None = None,
    forecast: str | int | None = None,
    rho: float | None = None,
    slack: float | None = None,
    expert: str | RuleFunction | None = None,
    seconds: float = 40,
    workers: int = 1,
    set_param: Mapping[str, Any] | None = None,
    replay: str | PathLike[str] | None = None,
    progress: bool = True,
    **flags: Any,
) -> FittedPolicy:
    """Fit a policy on a log, by the steps of a project.

    Args:
        data: The log, as a path or a frame.
        policy: A rule or a function, a network such as "price", or "best" for whichever earns most on
            held-out episodes.
        seed: Decides every random draw.
        ties: Whether a rule gives a tie to the first resource, or to a random one.
        forecast: The count of arrivals that the policy is given: learned (none), exact, mean or a number.
        rho: Guard the policy to earn this share of the expert's value.
        slack: What an episode may fall short of that by.
        expert: The guard's rule, or a function. The default is greedy.
        seconds: The nominal time that a network trains for. `tune.steps` in `set_param` overrules it.
        workers: How many processes share a tuning.
        set_param: Keys of params.yaml, as in {"tune.enabled": True}.
        replay: A project or its journal, on whose winning schedule the network then trains.
        progress: False turns the progress bar off.
        **flags: The input flags, such as `cut="day"`.

    Raises:
        InputError: A mistake in the log or in a keyword.
    """
    inputs = Inputs.from_keywords(**flags)
    problem, name = inputs.problem(), _policy_name(policy)
    options = RuleOptions.from_flags(seed, ties or "first", "learned" if forecast is None else forecast)
    expert = rule_name(expert) if callable(expert) else expert
    check_guard_flags(rho, slack, expert)
    _check_budget(seconds, workers)
    keywords = {
        "seed": options.seed,
        **{f"problem.{key}": value for key, value in asdict(problem).items()},
        "data.split.forecast": None if forecast is None else options.forecast,
        "rivals.ties": ties,
        "train.policy.network": name if name in NETWORKS else None,
        "tune.replay": None if replay is None else True,
        "guard.rho": None if rho is None else float(rho),
        "guard.slack": None if slack is None else float(slack),
        "guard.expert": expert,
        "select.policy": NETWORK if name in NETWORKS else name,
    }
    job = _Job(_settings(set_param or {}, keywords), seconds, workers, _schedule(replay))
    _check_job(job)
    if (stated := inputs.problem_in(data)) != problem:  # The log's columns state bundles or minimums.
        problem = stated
        job.settings |= {f"problem.{key}": value for key, value in asdict(problem).items()}
        _check_job(job)
    params = job.params
    is_one_rule = params.select.policy not in (BEST, NETWORK)
    if is_one_rule:
        job.settings |= {"rivals.rules": [name], "data.split.walk": True}  # which ends in a fit on all

    with Progress(2, progress) as bar:
        bar.say("Reading")
        episodes = read_episodes(inputs.source(data), problem)
        bar.advance()
        if is_one_rule:
            bar.say(f"Fitting {shown_name(name)}")
            selection = Selection(name, _fit_rule_on_all(name, episodes, params), {})
        else:
            splits = _split(episodes, job)
            selection = _train_and_select(splits, job, bar)
            if selection.policy.is_rule and len(episodes) < FEWEST_TO_WALK:  # It knows only a part of a day.
                selection = replace(selection, policy=_fit_rule_on_all(selection.name, episodes, params))
            elif not splits.blocks and len(episodes) >= FEWEST_TO_WALK:  # The test stayed unread.
                episodes = join_episodes([splits.train, splits.validation])
    return FittedPolicy(selection, episodes, job.settings)


def _check_job(job: _Job) -> None:
    params = job.params
    problem = params.problem.build()
    if params.guard.rho:
        check_guard_suits(problem)
    if params.select.policy in (BEST, NETWORK):
        check_training(params.train, problem)
    if params.tune.replay and not job.schedule:
        raise InputError("set_param: tune.replay needs a schedule. Name its project with replay=PATH.")


def _policy_name(policy: object) -> str:
    if callable(policy):
        return rule_name(policy)
    known = (BEST, NETWORK, *NETWORKS, *RULE_NAMES)
    if isinstance(policy, str) and (policy in known or is_import_path(policy)):
        return policy
    hint = suggest(str(policy), known)
    raise InputError(f"policy: {policy!r:.60} is no rule or network, and not 'best'. {hint}")


def _check_budget(seconds: object, workers: object) -> None:
    if not (isinstance(seconds, Real) and 0 < float(seconds) < math.inf):
        raise InputError(f"seconds: {seconds!r} is no time to train for. Give a number above 0.")
    if not (isinstance(workers, int) and workers >= 1):
        raise InputError(f"workers: {workers!r} is no number of processes. Give 1 or more.")


def _settings(set_param: Mapping[str, Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(set_param, Mapping):
        raise InputError(
            f"set_param: {set_param!r:.60} is no dict. Give one such as {{'tune.enabled': True}}."
        )
    given = {key: value for key, value in keywords.items() if value is not None and value is not False}
    for key in set_param:
        if not str(key).startswith(tuple(f"{section}." for section in _SECTIONS)):
            raise InputError(f"set_param: fit does not read {key!r}. Give keys under {', '.join(_SECTIONS)}.")
        if key in given and set_param[key] != given[key]:
            raise InputError(f"set_param: {key!r} is set by a keyword too. Leave out one of the two.")
    return {"tune.enabled": False, **set_param, **given}


def _schedule(replay: str | PathLike[str] | None) -> list[dict[str, Any]]:
    if replay is None:
        return []
    source = Path(replay)
    file = next((one for one in (source / JOURNAL, Layout(source).tuned / JOURNAL) if one.exists()), source)
    try:
        configs = list(map(TrainingConfig.model_validate, read_journal(file).configs_by_generation()))
    except (TuningError, ValueError) as error:
        raise InputError(f"replay: {error}") from None
    return [config.model_dump(mode="json") for config in configs]


def _split(episodes: Episodes, job: _Job) -> Splits:
    """As a project would, but for the two defaults that `fit` has of its own."""
    params = job.params
    split, seed = params.data.split, params.seed
    splits = split_episodes(episodes, split, seed)
    defaults: dict[str, Any] = {}
    affordable = max(1, int(job.seconds / _SECONDS_A_BLOCK))
    is_left_to_us = split.walk is None and split.test is None and not split.shuffle
    if not splits.blocks and len(episodes) >= FEWEST_TO_WALK and is_left_to_us:
        defaults = _LONG_LOG
    elif affordable < splits.blocks and params.tune.steps is None:
        defaults = {"data.split.blocks": affordable}
    if not defaults:
        return splits
    job.settings = defaults | job.settings
    return split_episodes(episodes, job.params.data.split, seed)


def _fit_rule_on_all(name: str, episodes: Episodes, params: Params) -> Policy:
    """What a walk's last refit gives, without the walk."""
    train = with_forecast(episodes, params.data.split.forecast, episodes)
    train = with_estimates(train, train)
    rule = fit_rule(name, params.problem.build(), train, params.seed, params.rivals.ties)
    return guarded(rule, guard_for(params, train))


def _train_and_select(splits: Splits, job: _Job, bar: Progress) -> Selection:
    params = job.params
    problem, wants_rules = params.problem.build(), params.select.policy == BEST
    rules = len(rival_names(params, splits.train)) if wants_rules else 0
    bar.expect(rules + _TRAINING_STEPS + (rules + 2) * (splits.blocks + 1) + 1)

    bar.say("Solving optima")
    optimum = solve_in_parts(splits.validation, problem).value
    bar.advance()
    bar.say("Fitting rules")
    candidates = fitted_rivals(params, splits.train, bar.map) if wants_rules else {}
    bar.say("Training the network")
    candidates[NETWORK], journal = _train_network(splits, optimum, job, bar)

    criteria = criteria_for(params, journal)
    if not splits.blocks:
        bar.say("Choosing")
        return choose(candidates, splits.train, splits.validation, optimum, criteria, bar.map)
    bar.say("Walking forward through the later episodes")
    optimum = np.concatenate([optimum, solve_in_parts(splits.test, problem).value])
    return walk_forward(candidates, splits, optimum, criteria, bar.map)


class _StepCounter(Listener):
    def __init__(self, bar: Progress, budget: int) -> None:
        self._bar, self._budget = bar, budget

    def on_trial(self, trial: TrialEntry) -> None:
        self._bar.advance(_TRAINING_STEPS * (trial.stop - trial.start) / self._budget)


def _train_network(splits: Splits, optimum: Floats, job: _Job, bar: Progress) -> tuple[Policy, Journal]:
    from matchwright.pipeline.matching.stages import network_training
    from matchwright.pipeline.tuning import run_tuning
    from matchwright.training.trainer import PolicyTrainer

    params = job.params
    refits = splits.blocks + 1 if splits.blocks else 0
    walk = refits * share_of_tuning(params.problem.build())
    seconds = job.seconds / (1 + walk)
    training = network_training(params, splits.train, splits.validation, optimum, seconds)
    tuning = training.settings
    job.settings["tune.steps"] = tuning.steps
    trials = len(job.schedule) or (
        tuning.population * tuning.generations if tuning.enabled else tuning.epochs
    )
    result = run_tuning(
        replace(training, schedule=job.schedule),
        params.seed,
        listeners=[_StepCounter(bar, trials * tuning.steps)],
        workers=job.workers if tuning.enabled else 1,
    )
    return cast(PolicyTrainer, training.trainer).export(result.checkpoint), result.journal
