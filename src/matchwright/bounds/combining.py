"""One load for each resource, so that no two share an arrival and the least is lost."""

import numpy as np

from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import Flags, Floats, Offsets, offsets

_COMPARISONS_PER_BRANCH = 50  # what a branch costs, however few its loads


def combine_loads(
    losses: list[Floats], loads: list[Flags], price: Floats, most_loss: float, step: float, comparisons: int
) -> tuple[Flags | None, int]:
    """[resources, arrivals] the best way within this loss, if any, and how many comparisons are left.

    Each resource brings its loads, as [loads, arrivals], and their losses. An arrival in no load loses its
    price. Ways that differ by less than `step` tie. If the comparisons run out, there may be a better way.
    """
    orders = [np.argsort(loss, kind="stable") for loss in losses]
    loss = np.concatenate([loss[order] for loss, order in zip(losses, orders, strict=True)])
    flags = np.concatenate([some[order] for some, order in zip(loads, orders, strict=True)])
    bits = np.packbits(np.pad(flags, ((0, 0), (0, -len(price) % 64))), axis=1, bitorder="little")
    start, best = offsets([len(order) for order in orders]), np.full(len(orders), -1, np.int64)
    left = _search(loss, bits.view("<u8"), start, price, most_loss, step, comparisons, best)
    return (None if best[0] < 0 else flags[best]), left


@inlined
def _keep_possible(
    loss: Floats,
    bits: np.ndarray,
    before: np.ndarray,
    most_loss: float,
    taken: np.ndarray,
    after: np.ndarray,
    reached: np.ndarray,
) -> tuple[int, int]:
    """Copy the loads that share nothing with `taken` and lose little enough. Returns those kept, and seen."""
    kept = seen = 0
    for load in before:
        if loss[load] > most_loss:
            break
        seen += 1
        shared = np.uint64(0)
        for word in range(len(taken)):
            shared |= bits[load, word] & taken[word]
        if shared == 0:
            after[kept] = load
            kept += 1
            for word in range(len(taken)):
                reached[word] |= bits[load, word]
    return kept, seen


@inlined
def _price_of_others(price: Floats, reached: np.ndarray) -> float:
    total = 0.0
    for arrival in range(len(price)):
        if (reached[arrival >> 6] >> np.uint64(arrival & 63)) & np.uint64(1) == 0:
            total += price[arrival]
    return total


@kernel(allocates=True)
def _search(
    loss: Floats,
    bits: np.ndarray,
    start: Offsets,
    price: Floats,
    most_loss: float,
    step: float,
    comparisons: int,
    best: Offsets,
) -> int:
    """Depth first. Each level gives a load to the open resource that has the fewest possible ones."""
    nodes, words = len(best), bits.shape[1]
    # For each level, the loads that it starts with: a resource's are from start[node] to end[depth, node].
    possible, end = np.empty((nodes + 1, len(loss)), np.int32), np.empty((nodes + 1, nodes), np.int64)
    for load in range(len(loss)):
        possible[0, load] = load
    for node in range(nodes):
        end[0, node] = start[node + 1]
    taken, lost = np.zeros((nodes + 1, words), np.uint64), np.zeros(nodes + 1)
    # For each level: its resource, where its next load stands, and the least loss apart from that load's.
    branch, turn, elsewhere = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64), np.zeros(nodes)
    chosen, reached = np.full(nodes, -1, np.int64), np.zeros(words, np.uint64)
    depth = 0
    while comparisons >= 0:
        comparisons -= _COMPARISONS_PER_BRANCH
        least, fewest = lost[depth], len(loss) + 1
        for word in range(words):
            reached[word] = taken[depth, word]
        for node in range(nodes):
            if chosen[node] >= 0:
                continue
            before, after = (
                possible[depth, start[node] : end[depth, node]],
                possible[depth + 1, start[node] :],
            )
            kept, seen = _keep_possible(loss, bits, before, most_loss - least, taken[depth], after, reached)
            comparisons -= seen
            if kept == 0:
                least = np.inf
                break
            end[depth + 1, node] = start[node] + kept
            least += loss[after[0]]
            if kept < fewest:
                fewest, branch[depth] = kept, node
        if least <= most_loss:
            least += _price_of_others(price, reached)

        if least > most_loss:
            depth -= 1
        elif depth == nodes:
            for node in range(nodes):
                best[node] = chosen[node]
            most_loss = least - step
            depth -= 1
        else:
            turn[depth] = start[branch[depth]]
            elsewhere[depth] = least - loss[possible[depth + 1, turn[depth]]]

        # Back to the deepest level that has a load left to try.
        while depth >= 0 and (
            turn[depth] == end[depth + 1, branch[depth]]
            or elsewhere[depth] + loss[possible[depth + 1, turn[depth]]] > most_loss
        ):
            chosen[branch[depth]] = -1
            depth -= 1
        if depth < 0:
            break
        load = chosen[branch[depth]] = possible[depth + 1, turn[depth]]
        turn[depth] += 1
        for word in range(words):
            taken[depth + 1, word] = taken[depth, word] | bits[load, word]
        lost[depth + 1] = lost[depth] + loss[load]
        depth += 1
    return comparisons
