"""One network in training, with its optimiser and all else that a checkpoint holds."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from matchwright.errors import InputError
from matchwright.learning.blueprint import Blueprint
from matchwright.learning.course import Course
from matchwright.learning.critic import Critic
from matchwright.learning.grads import Grads
from matchwright.learning.learners import DivergedError, Imitation, Reinforce, trained_parameters
from matchwright.learning.models import build_model, weights_of
from matchwright.learning.settings import TrainingConfig
from matchwright.learning.warm_start import labels_of
from matchwright.tuning.checkpoints import pack_checkpoint, restore_checkpoint

_FEWEST_TO_TEST = 30  # episodes


class Learner(Protocol):
    batch: int  # episodes that one call of `gradients` plays
    metrics: dict[str, float]

    def gradients(self, random: np.random.Generator) -> Iterator[Grads]: ...


def find_device(name: str) -> torch.device:
    is_there = torch.backends.mps.is_available() if name == "mps" else name == "cpu"
    if name.startswith("cuda"):
        is_there = int(name.partition(":")[2] or 0) < torch.cuda.device_count()
    if not is_there:
        raise InputError(
            f"learner.device: torch finds no {name!r} here. Set it to cpu, or install torch for your GPU."
        )
    if name == "cuda":  # each worker keeps to one GPU
        worker = int(os.environ.get("MATCHWRIGHT_WORKER", os.getpid()))
        return torch.device("cuda", worker % torch.cuda.device_count())
    return torch.device(name)


def _as_array(content: object) -> np.ndarray:
    """JSON in an array, which can be read back without torch."""
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


class Member:
    def __init__(
        self,
        config: TrainingConfig,
        blueprint: Blueprint,
        course: Course,
        seed: int,
        checkpoint: bytes | None,
    ) -> None:
        self._config, self._blueprint, self._course, self._seed = config, blueprint, course, seed
        torch.set_num_threads(1)  # results then do not depend on the number of cores
        torch.manual_seed(seed)
        self.network = build_model(
            blueprint, config.policy
        ).eval()  # the gradient pass must repeat the rollout
        self._model = nn.ModuleDict({"network": self.network, "critic": Critic()})
        self._model.to(find_device(config.learner.device))
        self._parameters = trained_parameters(self._model, config.learner)
        self._groups = ["network", "critic"] if config.learner.uses_critic else ["network"]
        settings = config.optimizer
        self._optimizer = torch.optim.Adam(
            self._model.parameters(), settings.lr, (settings.momentum, 0.999), fused=True
        )
        state = restore_checkpoint(checkpoint, self._model, self._optimizer)
        self._baselines: dict[str, Any] = state.get("baselines", {})
        self.best: dict[str, np.ndarray] | None = state.get("best")
        self.best_ratios: np.ndarray | None = state.get("best_ratios")
        self.flow: dict[str, tuple[float, float]] = {}
        self._layer_scale = {f"network.{layer}": factor for layer, factor in settings.layer_scale.items()}
        trained = [name for name, parameter in self.network.named_parameters() if parameter.requires_grad]
        for layer in settings.layer_scale:
            if not any(f"{name}.".startswith(f"{layer}.") for name in trained):
                raise InputError(
                    f"optimizer.layer_scale: the network has no layer {layer!r} to train. "
                    f"It has: {', '.join(trained)}."
                )

    def train(
        self, start: int, stop: int, total: int, report: Callable[[int, dict[str, float]], bool]
    ) -> int:
        """Train from step `start` to `stop` of `total`, or until `report` says so. Returns the last step."""
        imitate_until = min(stop, round(self._config.learner.imitation * total))
        parts = (self._config, self._blueprint, self._model, self._course)
        step, told_to_stop = start, False
        if step < imitate_until:
            step, told_to_stop = self._learn(Imitation(*parts), step, imitate_until, total, report)
        if step < stop and not told_to_stop:
            reinforce = Reinforce(*parts, self._baselines)
            step, _ = self._learn(reinforce, step, stop, total, report)
            self._baselines = reinforce.baselines.state
        return step

    def _learn(
        self,
        learner: Learner,
        step: int,
        stop: int,
        total: int,
        report: Callable[[int, dict[str, float]], bool],
        rate_factor: float = 1.0,
    ) -> tuple[int, bool]:
        settings, gradient, told_to_stop = self._config.optimizer, None, False
        while step < stop and not told_to_stop:
            rate = rate_factor * settings.lr * settings.decay ** (step / total)
            self._optimizer.param_groups[0]["lr"] = rate
            norms = {}
            # The draws depend on the seed and the step alone, so a restored run needs no other random state.
            for gradient in learner.gradients(np.random.default_rng([self._seed, step])):
                norms = self._apply(gradient)
            step = min(step + learner.batch, stop)
            told_to_stop = report(step, {**learner.metrics, **norms, "learning_rate": rate})
        if gradient is not None:
            layers = gradient.flow().items()
            self.flow = {
                name.removeprefix("network."): sizes for name, sizes in layers if name.startswith("network")
            }
        return step, told_to_stop

    def _apply(self, gradient: Grads) -> dict[str, float]:
        if self._layer_scale:
            gradient = gradient.scale(self._layer_scale)
        norm = clipped_norm = gradient.norm()
        if not math.isfinite(norm):
            raise DivergedError("the gradient was not a number")
        if norm > (max_norm := self._config.optimizer.max_norm):
            gradient = gradient.clip(max_norm, groups=self._groups)
            clipped_norm = gradient.norm()
        gradient.write_to(self._parameters)
        self._optimizer.step()
        for parameter in self._parameters.values():
            parameter.grad = None
        return {"grad_norm": norm, "grad_norm_clipped": clipped_norm}

    def consider(self, ratios: np.ndarray) -> None:
        """Keep the present weights as the best so far, unless these validation ratios are clearly worse.

        Late differences are mostly noise, so the highest mean would often be an earlier, luckier model.
        The highest ratios stay the yardstick, so that slight losses cannot add up.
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
        network = self._config.policy
        extra = {
            "network": _as_array(network.model_dump()),
            "labels": _as_array(labels_of(self._blueprint.policy(network, self.best or {}))),
            "best": self.best,
            "best_ratios": self.best_ratios,
            "baselines": self._baselines,
        }
        return pack_checkpoint(self._model, self._optimizer, extra | {"step": step, "seed": self._seed})
