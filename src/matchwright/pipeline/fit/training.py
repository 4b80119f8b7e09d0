"""A project's stages in one process: split, fit the rules, train the network, and choose."""

from dataclasses import replace
from typing import cast

from matchwright.bounds import solve_optima
from matchwright.data.arrays import Episodes, Floats, Splits
from matchwright.data.splits import FEWEST_TO_WALK, split_episodes
from matchwright.evaluation.progress import Progress
from matchwright.evaluation.selection import SHARE_OF_TUNING, FurtherTraining, Selection, choose, walk_forward
from matchwright.layout import NETWORK
from matchwright.pipeline.fit.fit_settings import BEST, FitSettings
from matchwright.pipeline.matching.steps.tune import network_training
from matchwright.pipeline.tuning import run_tuning
from matchwright.policies.policy import Policy
from matchwright.policies.rules import suitable_rules
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import PolicyTrainer
from matchwright.tuning import Listener, TrialEntry


class _TrialCounter(Listener):
    def __init__(self, bar: Progress) -> None:
        self._bar = bar

    def on_trial(self, trial: TrialEntry) -> None:
        self._bar.advance()


def train_and_select(episodes: Episodes, settings: FitSettings, bar: Progress) -> Selection:
    params = settings.params
    splits = _split(episodes, settings)
    rules = _rule_names(splits.train, settings)
    # The walk refits each candidate, plays each, and refits the leader.
    bar.expect(len(rules) + _trials(settings) + 2 * (len(rules) + 1) + 1)

    bar.say("Solving optima")
    optimum = solve_optima(splits.validation, settings.problem).value
    bar.advance()
    bar.say("Fitting rules")
    fitted = bar.map(settings.fit_rule, [(name, splits.train) for name in rules])
    bar.say("Training the network")
    network, training = _train_network(splits, optimum, settings, bar)
    candidates = dict(zip(rules, fitted, strict=True)) | {NETWORK: network}  # A tie goes to the first.

    if not splits.blocks:
        guard = settings.guard(splits.train)
        return choose(candidates, splits.validation, optimum, guard=guard, seed=params.seed, mapper=bar.map)
    bar.say("Walking forward through the later episodes")
    return walk_forward(
        candidates,
        splits,
        optimum,
        solve_optima(splits.test, settings.problem).value,
        training=training,
        make_guard=settings.guard,
        seed=params.seed,
        mapper=bar.map,
    )


def _split(episodes: Episodes, settings: FitSettings) -> Splits:
    """No backtest follows, so the last episodes are learned from too, where a project would keep them."""
    split = settings.params.data.split
    splits = split_episodes(episodes, split, settings.params.seed)
    if splits.blocks or split.walk is False or len(episodes) < FEWEST_TO_WALK:
        return splits
    return replace(splits, blocks=1)


def _rule_names(train: Episodes, settings: FitSettings) -> list[str]:
    rules = settings.params.rivals.rules
    if settings.wanted != BEST:
        return []
    return suitable_rules(settings.problem, train) if rules == "auto" else list(dict.fromkeys(rules))


def _trials(settings: FitSettings) -> int:
    tuning = settings.params.tune.for_tuner(settings.problem)
    if not tuning.enabled:
        return tuning.epochs
    sizes = [*tuning.sizes, *[tuning.population] * tuning.generations][: tuning.generations]
    return tuning.scouts.count + sum(sizes)


def _train_network(
    splits: Splits, optimum: Floats, settings: FitSettings, bar: Progress
) -> tuple[Policy, FurtherTraining]:
    """The network, and how it trains on in the walk, which takes its part of the seconds."""
    params, refits = settings.params, splits.blocks + 1 if splits.blocks else 0
    seconds = settings.seconds / (1 + refits * SHARE_OF_TUNING)
    training = network_training(params, splits.train, splits.validation, optimum, seconds)
    workers = settings.workers if params.tune.enabled else 1
    result = run_tuning(training, params.seed, listeners=[_TrialCounter(bar)], workers=workers)
    trainer = cast(PolicyTrainer, training.trainer)
    winner = result.schedule[-1]
    onward = FurtherTraining(
        TrainingConfig.model_validate(winner.config), max(1, round(SHARE_OF_TUNING * winner.stop))
    )
    return trainer.export(result.checkpoint), onward
