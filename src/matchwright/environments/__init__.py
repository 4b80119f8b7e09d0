"""The problems' rules, written once for training, backtest and serving, and an independent audit of them.

`interface.py` has the `Environment` that all other code uses, and `registry.py` makes a problem's.
"""
