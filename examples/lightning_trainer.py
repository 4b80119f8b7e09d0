"""A Lightning module under the tuner: python examples/lightning_trainer.py

It needs the extra `lightning`. Only `train` knows of Matchwright.
"""

from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from matchwright.tuning import Trial, TuneSettings, tune
from matchwright.tuning.lightning import fit


class Classifier(lightning.LightningModule):
    def __init__(self, lr: float, dropout: float) -> None:
        super().__init__()
        self.lr = lr
        self.layers = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Dropout(dropout), nn.Linear(32, 2))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.lr)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def quadrants(count: int, seed: int) -> TensorDataset:
    """Points in the plane, and whether their coordinates have the same sign."""
    points = torch.randn(count, 2, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(points, (points.prod(1) > 0).long())


def train(trial: Trial) -> None:
    model = Classifier(**trial.config)
    trainer = lightning.Trainer(
        max_steps=trial.total, devices=1, logger=False, enable_progress_bar=False, enable_model_summary=False
    )
    training = DataLoader(quadrants(512, 0), batch_size=32, shuffle=True)
    fit(trial, trainer, model, training, DataLoader(quadrants(256, 1), batch_size=256))


SPACE = {"lr": {"low": 0.001, "high": 0.3, "log": True}, "dropout": {"low": 0.0, "high": 0.5}}
SETTINGS = TuneSettings(
    population=4, generations=4, steps=40, objective="val_loss", direction="min", space=SPACE
)

if __name__ == "__main__":
    print(tune(train, SETTINGS))
