"""Steer episodes with a torch network, one arrival of each at a time."""

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.data.arrays import SKIP, Episodes
from matchwright.errors import InputError
from matchwright.policies.networks.modules import build_module, legal_scores
from matchwright.policies.networks.observation import Observation, observe
from matchwright.policies.policy import Policy
from matchwright.policies.simulation import Simulation

_TIE = 1e-9

Inputs = tuple[Observation, Tensor]
"""What the network saw, and the anchor's scores."""


class NetworkController:
    """Takes the best score."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def new_memory(self, lanes: int, resources: int) -> dict[str, np.ndarray]:
        return {"graph": np.zeros((lanes, getattr(self.module, "graph_window", 0), resources), np.float32)}

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        weight = next(self.module.parameters())
        choosing, seen, anchor = observe(
            simulation, jobs, simulation.memory["graph"], weight.device, weight.dtype
        )
        jobs["proposal"] = SKIP
        if len(choosing):
            with torch.no_grad():
                scores = legal_scores(self.module, seen, anchor)
            is_sound = scores.amax(dim=1).isfinite()
            jobs["diverged"][choosing] |= ~is_sound.cpu().numpy()
            picks = self.pick(
                simulation, jobs, choosing, (seen, anchor), scores.where(is_sound[:, None], 0.0)
            )
            jobs["proposal"][choosing] = np.where(picks == simulation.width, SKIP, picks)
        return 1

    def pick(
        self,
        simulation: Simulation,
        jobs: np.ndarray,
        choosing: np.ndarray,
        inputs: Inputs,
        scores: Tensor,
    ) -> np.ndarray:
        values = scores.cpu().numpy()
        return np.argmax(values >= values.max(axis=1, keepdims=True) - _TIE, axis=1)


def network_controller(policy: Policy, episodes: Episodes) -> NetworkController:
    roster = policy.settings.get("roster")
    if roster is not None and not (episodes.has_fixed_roster and episodes.roster(0) == roster):
        raise InputError(
            f"policy {policy.name!r} plays only the roster that it was trained on, {roster}, in that order. "
            "For other rosters train price, inv-ff, inv-ff-hist or gnn-hist."
        )
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not move the caller's stream
        module = build_module(policy)
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in policy.arrays.items()})
    except RuntimeError as error:
        raise InputError(
            f"policy {policy.name!r}: the weights do not fit the network's code ({error}). "
            "Restore the code that it was trained with, or train it again."
        ) from error
    # In single precision a score's last bits depend on the batch, which would decide ties.
    return NetworkController(module.double().eval())
