"""Rules, networks and the guard: everything that decides.

`rules.py` fits a rule and `rollout.py` plays a policy, in any environment. `matching` and `dispatch` each
hold one environment's kernel and policies. The other modules are what the two share.
"""
