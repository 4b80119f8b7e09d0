"""The global random generators of Python, NumPy and torch, which dropout, shuffling and augmentation use."""
# ruff: noqa: NPY002 - NumPy's global generator is the subject here

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch.nn import Module


def seed_all(seed: int) -> None:
    """Seed them with `seed`. Torch is left out if nothing has imported it."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.backends.cuda.is_built():
            torch.cuda.manual_seed_all(seed)  # which does not start CUDA


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed them with `seed` for a block, and put those of the CPU back after it."""
    before = get_state()
    seed_all(seed)
    try:
        yield
    finally:
        set_state(before)


def get_state(model: Module | None = None) -> dict[str, Any]:
    """Their state, as a checkpoint can hold it. With a `model`, that of its GPU too."""
    version, words, gauss = random.getstate()
    kind, keys, *rest = np.random.get_state()
    state = {"python": (version, np.array(words, np.int64), gauss), "numpy": (kind, np.int64(keys), *rest)}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        if device := _accelerator(model):
            state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_state(state: dict[str, Any], model: Module | None = None) -> None:
    """Go on from a `state` that `get_state` gave, on the GPU of `model` too."""
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(state["numpy"])
    if "torch" in state:
        import torch

        torch.set_rng_state(state["torch"])
        if (device := _accelerator(model)) and device.type in state:
            torch.get_device_module(device).set_rng_state(state[device.type], device)


def _accelerator(model: Module | None) -> Any:
    devices = () if model is None else (parameter.device for parameter in model.parameters())
    return next((device for device in devices if device.type in ("cuda", "mps", "xpu")), None)
