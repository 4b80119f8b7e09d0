"""Skew heaps over numbered items, least key first. Many heaps share `key` and `links`; -1 is an empty one."""

from matchwright.compiled import inlined
from matchwright.data.arrays import Floats, Offsets

LEFT, RIGHT, PARENT = 0, 1, 2


@inlined
def _meld(key: Floats, links: Offsets, first: int, second: int) -> int:
    if first < 0 or (second >= 0 and key[second] < key[first]):
        first, second = second, first
    if first < 0:
        return first
    root = first
    links[root, PARENT] = -1
    while second >= 0:
        child = links[first, RIGHT]
        links[first, RIGHT] = links[first, LEFT]
        if child < 0 or key[second] < key[child]:
            child, second = second, child
        links[first, LEFT] = child
        links[child, PARENT] = first
        first = child
    return root


@inlined
def insert(key: Floats, links: Offsets, root: int, item: int) -> int:
    """Add an item, and return the new root."""
    links[item, LEFT] = links[item, RIGHT] = -1
    return _meld(key, links, root, item)


@inlined
def remove(key: Floats, links: Offsets, root: int, item: int) -> int:
    """Take out any item, and return the new root."""
    parent = links[item, PARENT]
    rest = _meld(key, links, links[item, LEFT], links[item, RIGHT])
    if parent < 0:
        return rest
    links[parent, LEFT if links[parent, LEFT] == item else RIGHT] = rest
    if rest >= 0:
        links[rest, PARENT] = parent
    return root
