"""A small convolutional network on scikit-learn's 1,797 handwritten digits.

`matchwright init DIR --example digits` makes a project around this file. Only `train` is required.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from matchwright.tuning import Trial, pack_checkpoint, restore_checkpoint

BATCH = 32


def prepare(source: Path, target: Path) -> None:
    """Fill the folder that trials read. `source` would hold a copy of --data."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    for name, rows in zip(("train", "validation", "test"), np.split(order, [1077, 1437]), strict=True):
        np.save(target / f"{name}-images.npy", digits.images[rows])
        np.save(target / f"{name}-labels.npy", digits.target[rows])


def train(trial: Trial) -> None:
    """Go on from the trial's checkpoint for its steps, then report a score and the new checkpoint."""
    config = trial.config
    torch.manual_seed(trial.seed)
    model = network(config)
    optimizer = torch.optim.AdamW(model.parameters(), config["lr"], weight_decay=config["weight_decay"])
    restore_checkpoint(trial.checkpoint, model, optimizer)

    images, labels = read(trial.data, "train")
    for step in range(trial.start + 1, trial.stop + 1):
        batch = torch.randint(len(labels), (BATCH,))
        loss = cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if trial.report_progress(step, {"train_loss": loss.item()}):
            break

    scores = measure(model, *read(trial.data, "validation"))
    means = {name: values.mean().item() for name, values in scores.items()}
    trial.report_evaluation(step, means, pack_checkpoint(model, optimizer), scores["loss"].tolist())


def evaluate(checkpoint: bytes, config: dict[str, Any], data: Path) -> dict[str, Tensor]:
    """The final test. A value for each image lets a new model and the champion be compared in pairs."""
    return measure(restored(checkpoint, config), *read(data, "test"))


@torch.no_grad()
def predict(checkpoint: bytes, config: dict[str, Any], inputs: Any) -> list[int]:
    """What the registered model answers for images of 8 x 8 values from 0 to 16."""
    return restored(checkpoint, config).eval()(as_batch(inputs)).argmax(1).tolist()


def network(config: dict[str, Any]) -> nn.Module:
    channels = config["channels"]
    return nn.Sequential(
        nn.Conv2d(1, channels, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(config["dropout"]),
        nn.Linear(2 * channels * 16, 10),
    )


def restored(checkpoint: bytes, config: dict[str, Any]) -> nn.Module:
    model = network(config)
    restore_checkpoint(checkpoint, model)
    return model


def as_batch(images: Any) -> Tensor:
    return torch.tensor(np.asarray(images, np.float32)).reshape(-1, 1, 8, 8) / 16


def read(data: Path, split: str) -> tuple[Tensor, Tensor]:
    images, labels = np.load(data / f"{split}-images.npy"), np.load(data / f"{split}-labels.npy")
    return as_batch(images), torch.tensor(labels)


@torch.no_grad()
def measure(model: nn.Module, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
    logits = model.eval()(images)
    right = logits.argmax(1) == labels
    return {"loss": cross_entropy(logits, labels, reduction="none"), "accuracy": right.float()}
