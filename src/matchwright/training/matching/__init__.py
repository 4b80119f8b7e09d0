"""Train the networks of matching. See docs/training.md.

`state` holds the network and its optimiser, `training_set` what it trains on, and `progress` where the trial
stands. A `simulation` plays `jobs` with the `model`, which draws from `random` as `sampling` says.
"""
