"""Training of networks. `trainer.py` is what the tuner calls, in any environment.

`matching` and `dispatch` each bring it a template, a training set and a loop, as `interface.py` describes.
"""
