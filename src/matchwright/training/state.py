"""One network in training, with its optimiser and all else that a checkpoint holds."""

from __future__ import annotations

import json
import math
import os
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim.adam import adam

from matchwright.errors import InputError
from matchwright.policies.policy import Policy
from matchwright.training.grads import Grads
from matchwright.training.interface import DivergedError, Progress, Template
from matchwright.training.models import Critic, build_model, weights_of
from matchwright.training.settings import TrainingConfig
from matchwright.training.warm_start import labels_of
from matchwright.tuning.checkpoints import pack_checkpoint, restore_checkpoint
from matchwright.tuning.workers import GPU_SHIFT

_FEWEST_TO_TEST = 30  # episodes


def find_device(name: str) -> torch.device:
    """The device of this `name`. Raises InputError if torch has none."""
    is_there = torch.backends.mps.is_available() if name == "mps" else name == "cpu"
    if name.startswith("cuda"):
        is_there = int(name.partition(":")[2] or 0) < torch.cuda.device_count()
    if not is_there:
        raise InputError(
            f"learner.device: torch finds no {name!r} here. Set it to cpu, or install torch for your GPU."
        )
    # A worker sees the GPUs rotated, so that its own comes first.
    if name == "cuda":
        return torch.device("cuda", 0)
    if name.startswith("cuda:"):
        index = int(name.removeprefix("cuda:")) - int(os.environ.get(GPU_SHIFT, 0))
        return torch.device("cuda", index % torch.cuda.device_count())
    return torch.device(name)


def _as_array(content: object) -> np.ndarray:
    """JSON in an array, which can be read back without torch."""
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


class TrainState:
    """The network, its critic and their optimiser, and the best weights so far."""

    def __init__(
        self, config: TrainingConfig, template: Template, seed: int, checkpoint: bytes | None
    ) -> None:
        self.config, self.template, self._seed = config, template, seed
        torch.set_num_threads(1)  # results then do not depend on the number of cores
        torch.manual_seed(seed)
        # In eval mode, since the gradient pass must repeat the rollout.
        self.network = build_model(template, config.policy).eval()
        self.critic = Critic()
        self._model = nn.ModuleDict({"network": self.network, "critic": self.critic})
        self._model.to(find_device(config.learner.device))
        # An idle critic is left out, since every tensor adds to the fixed cost of an update.
        self._groups = ["network", "critic"] if config.learner.uses_critic else ["network"]
        self._parameters = {
            name: parameter
            for name, parameter in self._model.named_parameters()
            if name.partition(".")[0] in self._groups
        }
        settings = config.optimizer
        stored = restore_checkpoint(checkpoint, self._model)
        moments = stored["adam"] if "adam" in stored else _released_moments(checkpoint, self._model)
        self._rate, self._moments = (
            settings.lr,
            {
                name: tuple(one.to(parameter.device, copy=True) for one in moments[name])
                for name, parameter in self._model.named_parameters()
                if name in moments
            },
        )
        self.baselines: dict[str, Any] = stored.get("baselines", {})
        self.best: dict[str, np.ndarray] | None = stored.get("best")
        self.best_ratios: np.ndarray | None = stored.get("best_ratios")
        self.metrics: dict[str, float] = {}  # of the last update
        self._last_gradients: dict[str, torch.Tensor] = {}
        self._layer_scale = {f"network.{layer}": factor for layer, factor in settings.layer_scale.items()}
        trained = [name for name, parameter in self.network.named_parameters() if parameter.requires_grad]
        for layer in settings.layer_scale:
            if not any(f"{name}.".startswith(f"{layer}.") for name in trained):
                raise InputError(
                    f"optimizer.layer_scale: the network has no layer {layer!r} to train. "
                    f"It has: {', '.join(trained)}."
                )

    def policy(self) -> Policy:
        """With the present weights, which need not be the best."""
        return self.template.policy(self.config.policy, weights_of(self.network))

    def begin_batch(self, progress: Progress, rate_factor: float = 1.0) -> np.random.Generator:
        """Set the learning rate, times `rate_factor`, and return the batch's random draws.

        Both depend on the seed and the step alone, so a restored run needs no other state.
        """
        settings = self.config.optimizer
        self._rate = rate_factor * settings.lr * settings.decay ** (progress.step / progress.total)
        self.metrics["learning_rate"] = self._rate
        return np.random.default_rng([self._seed, progress.step])

    def update(self) -> None:
        """Scale, clip and apply the gradient that has been gathered, and clear it."""
        gradients = {
            name: one.grad.to_dense() for name, one in self._parameters.items() if one.grad is not None
        }
        self._last_gradients, max_norm = gradients, self.config.optimizer.max_norm
        flat = [gradient.flatten() for gradient in gradients.values()]
        norm = clipped_norm = float(torch.cat(flat).double().norm()) if flat else 0.0
        if norm > max_norm and len(self._groups) == 1 and not self._layer_scale:  # quicker without Grads
            for name, gradient in gradients.items():
                self._parameters[name].grad = gradient * (max_norm / norm)
            clipped_norm = max_norm
        elif self._layer_scale or norm > max_norm:
            scaled = Grads.of(self._parameters).scale(self._layer_scale)
            clipped = scaled.clip(max_norm, groups=self._groups)
            norm, clipped_norm = scaled.norm(), clipped.norm()
            clipped.write_to(self._parameters)
        if not math.isfinite(norm):
            raise DivergedError("the gradient was not a number")
        self._step()
        self.metrics |= {"grad_norm": norm, "grad_norm_clipped": clipped_norm}

    def _step(self) -> None:
        """Torch's Adam as a function. Its class would import torch's compiler, which takes over a second."""
        moving = {name: one for name, one in self._parameters.items() if one.grad is not None}
        for name, one in moving.items():
            if name not in self._moments:
                steps = torch.zeros((), dtype=torch.float32, device=one.device)
                self._moments[name] = torch.zeros_like(one), torch.zeros_like(one), steps
        means, squares, counts = ([self._moments[name][part] for name in moving] for part in range(3))
        gradients = [one.grad.to_dense() for one in moving.values() if one.grad is not None]
        with torch.no_grad():
            adam(
                list(moving.values()), gradients, means, squares, [], counts,
                lr=self._rate, beta1=self.config.optimizer.momentum, beta2=0.999, eps=1e-8,
                weight_decay=0.0, amsgrad=False, maximize=False, fused=True,
            )  # fmt: skip
        for one in moving.values():
            one.grad = None

    def gradient_flow(self) -> dict[str, tuple[float, float]]:
        """The mean and the largest size of the last gradient, for each layer of the network."""
        layers = Grads(self._last_gradients).flow()
        return {
            name.removeprefix("network."): sizes
            for name, sizes in layers.items()
            if name.startswith("network")
        }

    def consider(self, ratios: np.ndarray) -> None:
        """Keep the present weights as the best so far, unless their validation `ratios` are clearly worse.

        Late differences are mostly noise, so the highest mean would often be an earlier, luckier model. The
        highest ratios stay the yardstick, so that slight losses cannot add up.
        """
        is_highest = True
        if self.best_ratios is not None:
            gains = ratios - self.best_ratios
            noise = gains.std() / math.sqrt(len(gains)) if len(gains) >= _FEWEST_TO_TEST else 0.0
            if gains.mean() < -2 * noise:
                return
            is_highest = gains.mean() >= 0
        self.best = weights_of(self.network)
        if is_highest:
            self.best_ratios = ratios.astype(np.float32)

    def checkpoint(self, step: int) -> bytes:
        """All that a later trial needs to go on from this `step`."""
        network = self.config.policy
        extra = {
            "network": _as_array(network.model_dump()),
            "labels": _as_array(labels_of(self.template.policy(network, self.best or {}))),
            "best": self.best,
            "best_ratios": self.best_ratios,
            "baselines": self.baselines,
            "adam": self._moments,
        }
        return pack_checkpoint(self._model, extra=extra | {"step": step, "seed": self._seed})


def _released_moments(checkpoint: bytes | None, model: nn.Module) -> dict[str, tuple[torch.Tensor, ...]]:
    """Earlier releases kept the state of a torch.optim.Adam, where a checkpoint now has `adam`."""
    if checkpoint is None:
        return {}
    optimizer = torch.optim.Adam(model.parameters())
    restore_checkpoint(checkpoint, model, optimizer)
    return {
        name: (state["exp_avg"], state["exp_avg_sq"], state["step"])
        for name, parameter in model.named_parameters()
        if (state := optimizer.state.get(parameter))
    }
