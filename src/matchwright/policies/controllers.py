"""Find the part of a policy that runs outside the compiled loop, and check that it can play."""

from matchwright.data.arrays import Episodes
from matchwright.policies.engine.chooser import PROPOSAL
from matchwright.policies.lowering import kind_of
from matchwright.policies.policy import Policy
from matchwright.policies.simulation import Controller


def controller_for(policy: Policy, episodes: Episodes) -> Controller | None:
    """Raises InputError if the policy cannot play these episodes."""
    # Imported late: fitting a rule plays it, and only some networks need torch.
    if policy.is_rule:
        from matchwright.policies.rules import controller_for_rule

        return controller_for_rule(policy, episodes)
    if kind_of(policy) != PROPOSAL:
        return None
    from matchwright.policies.networks.controller import network_controller

    return network_controller(policy, episodes)
