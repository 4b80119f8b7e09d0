"""A policy as a version in the registry, and whether it should replace the champion. See docs/champion.md."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import SECOND, Episodes, Flags, Floats, owners
from matchwright.data.seen import Seen, episode_keys
from matchwright.data.store import load_episodes
from matchwright.data.wall_clock import day_means, day_numbers
from matchwright.errors import InputError
from matchwright.evaluation.alterations import scale_arrivals, scale_values
from matchwright.evaluation.rollouts import sample_indices
from matchwright.evaluation.selection import learned_from, read_record, read_selection, values_of
from matchwright.layout import SPLITS, Layout
from matchwright.pipeline import history
from matchwright.pipeline.fingerprints import own_files, own_sources
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.params import load_params
from matchwright.pipeline.processes import ignored_by_git
from matchwright.pipeline.task import Contest
from matchwright.pipeline.tracking.provenance import digest, training_recipe
from matchwright.pipeline.tracking.store import read_versioned, write_versioned
from matchwright.plugins import unpinned
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import needs_fit
from matchwright.policies.store import read_policies, read_policy, read_published

_HELD_OUT_FILE = "held-out.json"
_RECORD_FILE = "record.json"
_RECORD_VERSION = 2  # added `levels` and `worst_loss`
CONVINCING = 20.0

LEAST_LOSS = 1 / 8
"""Always allowed for, as a share of a typical day's value. With more, a steady 5% needs over 14 days."""

_STAKES = 0.5 ** np.arange(6)
_SHARES = np.array([0.7, 0.15, 0.06, 0.04, 0.03, 0.02])
"""The wealth is shared among the stakes. The boldest suits a steady gain, and timid ones a noisy one."""
_MOST_EPISODES, _MOST_SIZE = 200, 500_000


@dataclass(frozen=True)
class Challenger:
    """The run's policy, with its backtest."""

    policy: Policy
    test: Episodes
    values: Floats  # on `test`, out of sample
    seen: Seen = field(default_factory=Seen)  # what its starting weights had learned from
    earlier: list[Episodes] = field(default_factory=list)  # the log's days before the test


@dataclass(frozen=True)
class Champion:
    """The policy in charge, with what was stored beside it."""

    policy: Policy
    seen: Seen = field(default_factory=Seen)
    # What it earned out of sample in its own backtest, before it was refitted, by episode key.
    held_out: Mapping[str, float] = field(default_factory=dict)


@dataclass
class Record:
    """A challenger's gains over the champion, one for each day, in the order in which they were counted."""

    gains: list[float] = field(default_factory=list)
    counted: Seen = field(default_factory=Seen)
    last_test: str = ""  # digests of the last contest's episodes, and of the challenger's values on them
    last_values: str = ""
    levels: list[float] = field(default_factory=list)  # a typical day's value, when each gain was counted
    worst_loss: float = 0.0  # the largest that any of its contests found

    @classmethod
    def read(cls, folder: Path) -> Record:
        """The record in `folder`, or an empty one."""
        if not (folder / _RECORD_FILE).exists():
            return cls()
        return cls(counted=Seen.read(folder), **read_versioned(folder / _RECORD_FILE, _RECORD_VERSION))

    def save(self, folder: Path) -> None:
        """Write it into `folder`."""
        self.counted.save(folder)
        content = {key: value for key, value in vars(self).items() if key != "counted"}
        write_versioned(folder / _RECORD_FILE, content, _RECORD_VERSION)


def write_version(root: Path, folder: Path) -> None:
    """Write the exported policy to `folder`, with what it learned from and with its own backtest."""
    params = load_params(root)
    shutil.copytree(Layout(root).policy, folder, ignore=shutil.ignore_patterns("walk"))  # the blocks' fits
    # Weights that began as an earlier champion's have learned from its episodes too.
    inherited = Seen.read(history.start_folder(root))
    (inherited | (learned_from(Layout(root).policy) or Seen())).save(folder)
    if params.data.is_log:  # a generator's splits are independent streams
        test, values = held_out(root, params.seed)
        rows = zip(episode_keys(test), values.tolist(), inherited.touches(test), strict=True)
        honest = {key: value for key, value, was_learned in rows if not was_learned}
        write_versioned(folder / _HELD_OUT_FILE, {"recipe": training_recipe(params), "values": honest})


def model_files(root: Path) -> list[Path]:
    """The plug-ins, the files that those name beside themselves, and the data files in their packages."""
    plain = load_params(root).plain()
    code = {root / name for name in own_sources(root, plain)}
    named = {root / name for name in own_files(root, plain | {"data": None})}  # not a generator's input
    data = {
        path
        for top in {path.relative_to(root).parts[0] for path in code}
        for path in (root / top).rglob("*")
        if path.is_file()
        and path.suffix not in (".py", ".pyc")
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    }
    return sorted(code | named | data - ignored_by_git(root, data))


def requirements(root: Path) -> list[str]:
    """A policy needs only Matchwright."""
    return []


def check_version(root: Path, folder: Path) -> None:
    """The backtest has played the policy."""


def code_hash(root: Path) -> str | None:
    """Of the plug-ins that the exported policy runs, if any. Editing one leaves its folder as it was."""
    policy = read_policy(Layout(root).policy)
    files = own_files(root, [policy.name, policy.guard.expert.name if policy.guard else None])
    return digest(files) if files else None


def challenge(root: Path, champion: Path, record: Path) -> Contest:
    """Set the exported policy against the champion, and add to the challenger's `record`."""
    params = load_params(root)
    try:
        opponent = _read_champion(champion, training_recipe(params))
    except InputError as error:
        return Contest(False, f"the champion cannot be loaded ({error})", True)
    return _add_to_record(_challenger(root, params), opponent, record, params.seed)


def challenge_incumbent(root: Path, record: Path) -> Contest | None:
    """Set the exported policy against the rule that the user runs today, if one is named and is not it."""
    params, layout = load_params(root), Layout(root)
    name = params.rivals.incumbent
    if name is None or (selection := read_selection(layout.policy)).label == name:
        return None
    challenger, player = _challenger(root, params), selection.players(read_policies(layout.rivals))[name]
    # A fitted rule is judged as the challenger is, by its backtest.
    test, values = challenger.test, player.rollout(challenger.test, params.seed).value.tolist()
    incumbent = Champion(player.latest, Seen.of(test), dict(zip(episode_keys(test), values, strict=True)))
    challenger = replace(challenger, policy=challenger.policy.unguarded())  # A promise alone is no win.
    record /= digest(own_files(root, [name]))  # An edited rule is another opponent.
    record.mkdir(parents=True, exist_ok=True)
    contest = _add_to_record(challenger, incumbent, record, params.seed)
    reason = contest.reason.replace("the champion", "the incumbent")
    return replace(contest, reason=f"against {name}, {reason}")


def _challenger(root: Path, params: Params) -> Challenger:
    layout, before = Layout(root), SPLITS[:2] if params.data.is_log else ()
    earlier = [load_episodes(layout.split(name) / "episodes") for name in before]
    inherited = Seen.read(history.start_folder(root))
    return Challenger(read_policy(layout.policy), *held_out(root, params.seed), inherited, earlier)


def _add_to_record(challenger: Challenger, champion: Champion, folder: Path, seed: int) -> Contest:
    record = Record.read(folder)
    contest = hold_contest(challenger, champion, record, seed)
    record.save(folder)
    return contest


def _read_champion(folder: Path, recipe: str) -> Champion:
    values = {}
    if (folder / _HELD_OUT_FILE).exists():
        backtest = read_versioned(folder / _HELD_OUT_FILE)
        # With the same params both backtests are of one procedure, and their differences only noise.
        if backtest["recipe"] != recipe:
            values = backtest["values"]
    return Champion(read_published(folder), Seen.read(folder), values)


def held_out(root: Path, seed: int) -> tuple[Episodes, Floats]:
    """The test episodes, and what was earned in each by a policy that had not seen it.

    After a walk forward that is the policy chosen for its block, since the export has seen them all.
    """
    layout = Layout(root)
    test = load_episodes(layout.split("test") / "episodes")
    blocks = read_record(layout.policy).get("blocks")
    if not blocks:
        return test, values_of(read_policy(layout.policy), test, seed)
    values = {name: value for block in blocks for name, value in block["values"].items()}
    return test, np.array([values[name] for name in test.episode_ids])


def hold_contest(challenger: Challenger, champion: Champion, record: Record, seed: int) -> Contest:
    """Add the days that are new to `record`, and judge the whole of it."""
    new, old = challenger.policy, champion.policy
    if new.problem != old.problem:
        return Contest(False, f"it is for {new.problem}, and the champion for {old.problem}", True)
    promises = f"it has {_promise(new)}, where the champion has {_promise(old)}"
    if _promises_less(new, old):
        return Contest(False, promises, True)
    if _promises_less(old, new):
        return Contest(True, f"{promises}, and the stronger promise wins even if it earns less")
    try:
        added, left_out = _add_days(record, challenger, champion, seed)
    except InputError as error:
        return Contest(False, f"the champion cannot play the test episodes ({error})", True)

    gains = record.gains
    record.worst_loss = max(record.worst_loss, worst_loss(new, old, challenger.test, challenger.earlier))
    wealth = float(evidence(np.divide(gains, record.levels), record.worst_loss))
    figures = {"days": len(gains), "new_days": added, "left_out": left_out, "evidence": wealth}
    if not gains:
        reason = "there is no test day yet that neither has learned from, and later runs add new ones"
        return Contest(False, reason, True, dict(figures))
    gain = float(np.mean(gains))
    won = wealth >= CONVINCING and gain > 0
    if not any(gains):
        finding = "it earned the same as the champion"
    elif gain <= 0:
        finding = "it trails the champion"
    else:
        finding = "it beat the champion" if won else "its lead is not yet clear"
    unit = "day" if challenger.test.time is not None else "episode"
    reason = (
        f"{finding} over {len(gains):,} test {unit}{'' if len(gains) == 1 else 's'} ({added:,} new): "
        f"{gain:+.4g} an episode, with evidence of {wealth:.3g} where {CONVINCING:g} is needed"
    )
    if record.worst_loss > LEAST_LOSS:
        reason += f", allowing for unusual days on which it loses {record.worst_loss:.0%}"
    if left_out:
        reason += f", after leaving out {left_out:,} that a policy had learned from"
    return Contest(
        won, reason, not won and gain > 0, {**figures, "gain": gain, "worst_loss": record.worst_loss}
    )


def _add_days(record: Record, challenger: Challenger, champion: Champion, seed: int) -> tuple[int, int]:
    """Returns how many days were added, and how many were left out since a policy had learned from them."""
    test, keys = challenger.test, episode_keys(challenger.test)
    test_digest, values_digest = digest(keys), digest(challenger.values.tolist())
    if test_digest == record.last_test and values_digest != record.last_values:
        # The same params and days gave another policy, as after --start-from. That is a new challenger.
        record.gains, record.levels, record.counted, record.worst_loss = [], [], Seen(), 0.0

    days = day_numbers(test)
    was_learned = champion.seen.touches(test) if _learns(champion.policy) else np.zeros(len(test), bool)
    champion_values = np.array([champion.held_out.get(key, np.nan) for key in keys])
    is_unfair = (was_learned & np.isnan(champion_values)) | challenger.seen.touches(test)
    is_new = ~np.isin(days, days[record.counted.touches(test) | _runs_today(test)])
    counts = is_new & ~np.isin(days, days[is_unfair])

    to_play = np.flatnonzero(counts & ~was_learned)
    if len(to_play):
        champion_values[to_play] = rollout(champion.policy, test.take(to_play), seed).value
    if counts.any():
        differences = (challenger.values - champion_values)[counts]
        differences[np.isclose(challenger.values[counts], champion_values[counts], rtol=1e-9, atol=0)] = 0
        record.gains += day_means(differences, days[counts]).tolist()
        record.counted |= Seen.of(test.take(np.flatnonzero(counts)))
    # Of all the test days, since a gain over its own day's value would let small days outweigh large ones.
    level = float(np.abs(challenger.values).mean()) or 1.0
    record.levels += [level] * (len(record.gains) - len(record.levels))
    record.last_test, record.last_values = test_digest, values_digest
    return len(set(days[counts])), len(set(days[is_new & ~counts]))


def _runs_today(episodes: Episodes) -> Flags:
    """[E] A day counts once, so it must be over. A tick at 03:00 would otherwise count only nights."""
    if episodes.time is None:
        return np.zeros(len(episodes), bool)
    now = datetime.now(ZoneInfo(episodes.time_zone))
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    seconds = episodes.time / SECOND
    is_today = (midnight.timestamp() <= seconds) & (seconds <= now.timestamp())
    return np.isin(np.arange(len(episodes)), owners(episodes.arrival_start)[is_today])


def _learns(policy: Policy) -> bool:
    """A rule such as greedy plays the days of its own log no better than any others."""
    parts = [policy, policy.guard.expert] if policy.guard else [policy]
    return any(not part.is_rule or needs_fit(part.name) for part in parts)


def _promises_less(policy: Policy, other: Policy) -> bool:
    ours, theirs = policy.guard, other.guard
    if ours is None or theirs is None:
        return theirs is not None
    is_other_expert = unpinned(ours.expert.name) != unpinned(theirs.expert.name)
    return ours.rho < theirs.rho or ours.slack > theirs.slack or is_other_expert


def _promise(policy: Policy) -> str:
    guard = policy.guard
    if guard is None:
        return "no guard"
    return f"a guard of {guard.rho:g} x {guard.expert.name} less {guard.slack:g}"


def evidence(gains: ArrayLike, worst_loss: ArrayLike = 0.0) -> Floats:
    """A gambler's wealth from bets on the challenger: a test that stays valid however often it is read.

    The gambler starts with 1 and stakes a fixed multiple of the wealth on each day's gain. If the mean gain
    is 0 or less, the bets are at best fair, and by Ville's inequality the wealth ever reaches 20 in at most
    one record of 20. See Ramdas, Grünwald, Vovk and Shafer (2023), "Game-theoretic statistics and safe
    anytime-valid inference".

    No test can bound a mean without a bound on the losses, since a rare one may not have come yet (Bahadur
    and Savage, 1956). This one holds for gains of any skew above its bound, and symmetric ones of any size.

    Args:
        gains: [..., days] as shares of a typical day's value.
        worst_loss: [...] the most that the challenger is known to lose on some kind of day, as such a share.
    """
    bound = np.clip(np.asarray(worst_loss), LEAST_LOSS, 1)
    returns = (np.asarray(gains) / bound[..., None])[..., None] * _STAKES
    # A loss counts in full, and a win for less, so a bet stays fair where a symmetric loss takes it all.
    factors = np.maximum(1 + np.minimum(returns, np.tanh(returns)), 0)
    with np.errstate(divide="ignore"):
        log_wealth = np.log(factors).sum(axis=-2)
    return np.asarray(np.exp(np.minimum(log_wealth, 700)) @ _SHARES)


def worst_loss(challenger: Policy, champion: Policy, test: Episodes, earlier: list[Episodes]) -> float:
    """The most that the challenger loses on a day that the record may lack, as a share of the champion's.

    The `test` is replayed as cheap, dear, quiet and busy days, and each kind counts by its mean. Each of the
    `earlier` days counts as it is.
    """

    def losses(episodes: Episodes) -> Floats:
        try:
            theirs, ours = (rollout(policy, episodes).value for policy in (champion, challenger))
        except InputError:  # Earlier days may have a roster that one of them cannot play.
            return np.zeros(1)
        return day_means(theirs - ours, day_numbers(episodes)) / (np.abs(theirs).mean() or 1.0)

    found = [losses(unusual).mean() for unusual in _unusual_days(_sample(test), challenger)]
    return float(max(0.0, *found, *(losses(_sample(days)).max() for days in earlier)))


def _sample(episodes: Episodes) -> Episodes:
    return episodes.take(sample_indices(episodes, _MOST_EPISODES, _MOST_SIZE))


def _unusual_days(days: Episodes, policy: Policy) -> Iterator[Episodes]:
    for level in (0.3, 3.0):
        yield scale_values(days, policy.problem, level)
    for volume in (0.25, 1.5):
        yield scale_arrivals(days, volume, np.random.default_rng(0))
