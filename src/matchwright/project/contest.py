"""Whether a new policy should replace the champion."""

from dataclasses import dataclass

import numpy as np

from matchwright.backtest.statistics import FEWEST_EPISODES, PairedTest, paired_test
from matchwright.episodes.arrays import Episodes
from matchwright.episodes.seen import Seen
from matchwright.errors import InputError
from matchwright.policies.play import play
from matchwright.policies.policy import Policy


@dataclass(frozen=True)
class Contest:
    won: bool
    reason: str  # a clause about the new policy
    is_for_the_user: bool = False  # no test can settle it
    test: PairedTest | None = None
    left_out: int = 0


def hold_contest(new: Policy, champion: Policy, test: Episodes, seen: Seen, seed: int) -> Contest:
    """One paired test of the values earned, on the episodes of `test` that are not in `seen`."""
    if new.problem != champion.problem:
        return Contest(False, f"it is for {new.problem}, and the champion for {champion.problem}", True)
    if _promises_less(new, champion):
        return Contest(False, f"it has {_promise(new)}, where the champion has {_promise(champion)}", True)

    fresh = test.take(np.flatnonzero(~seen.touches(test)))
    left_out = len(test) - len(fresh)
    if len(fresh) < FEWEST_EPISODES:
        reason = f"{len(fresh)} test episodes are too few to tell (it takes {FEWEST_EPISODES})"
        return Contest(False, reason + _omission(left_out), True, left_out=left_out)
    values = play(new, fresh, seed).value
    try:
        result = paired_test(values, play(champion, fresh, seed).value)
    except InputError as error:
        return Contest(False, f"the champion cannot play the test episodes ({error})", True)

    finding = {
        "better": "it beat the champion",
        "worse": "it lost to the champion",
        "identical": "it earned the same as the champion",
    }.get(result.finding, "it did not clearly beat the champion")
    reason = (
        f"{finding} on {len(fresh):,} test episodes: {result.difference:+.4g} an episode "
        f"(95% interval {result.low:+.4g} to {result.high:+.4g}, p = {result.p:.2g}){_omission(left_out)}"
    )
    won = result.finding == "better"
    # A stronger guard costs value by design, so losing does not make it the worse choice.
    stricter = not won and _promises_less(champion, new)
    if stricter:
        reason += f"; but it has {_promise(new)}, where the champion has {_promise(champion)}"
    return Contest(won, reason, stricter, result, left_out)


def _omission(left_out: int) -> str:
    return f", after leaving out {left_out:,} that a policy had learned from" if left_out else ""


def _promises_less(policy: Policy, other: Policy) -> bool:
    ours, theirs = policy.guard, other.guard
    if ours is None or theirs is None:
        return theirs is not None
    return ours.rho < theirs.rho or ours.slack > theirs.slack or ours.expert.name != theirs.expert.name


def _promise(policy: Policy) -> str:
    if (guard := policy.guard) is None:
        return "no guard"
    return f"a guard of {guard.rho:g} x {guard.expert.name} less {guard.slack:g}"
