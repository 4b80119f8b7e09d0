"""The policies of matching. `loop.py` is their kernel, and `simulation.py` holds its arguments together.

The loop asks `scores.py`, which reads the rules' `prices.py` and the networks' `features.py`.

The kernel's parts take the `stream` of episodes, the `state` of one or just its `totals`, the number of an
`arrival`, and its first `count` `offers`. A policy comes to them as a `Chooser`, called `rule` or `network`.
With a guard there are two states, `ours` and the expert's, `theirs`.

Around the kernel, a `policy` plays `episodes` in a `simulation`, with its `controller` if it has one. Its
`jobs` are JOBs in the order of their environment indices. A torch network has `layers` of `hidden` units.
"""
