"""The variants' hooks, joined into one compiled function of each kind.

A hook runs only if its variant's bit is set in `stream.variants`, which is constant throughout a call.
"""

from collections.abc import Callable
from typing import Any

from matchwright.compiled import Record, inlined
from matchwright.environments.ledger import Account
from matchwright.environments.stream import Stream
from matchwright.problems.problem import VARIANTS

_Hook = Callable[..., Any]


def _both_allow(earlier: _Hook, hook: _Hook, bit: int) -> _Hook:
    @inlined
    def both(stream: Stream, account: Account, edge: int) -> bool:
        if stream.variants & bit and not hook(stream, account, edge):
            return False
        return earlier(stream, account, edge)

    return both


def _one_then_other(earlier: _Hook, hook: _Hook, bit: int) -> _Hook:
    @inlined
    def both(stream: Stream, account: Account, offer: Record) -> None:
        earlier(stream, account, offer)
        if stream.variants & bit:
            hook(stream, account, offer)

    return both


allows: _Hook = inlined(lambda stream, account, edge: True)
on_match: _Hook = inlined(lambda stream, account, offer: None)
for _index, _variant in enumerate(VARIANTS):
    if _variant.allows:
        allows = _both_allow(allows, inlined(_variant.allows), 1 << _index)
    if _variant.on_match:
        on_match = _one_then_other(on_match, inlined(_variant.on_match), 1 << _index)
