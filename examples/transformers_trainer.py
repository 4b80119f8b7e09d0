"""Hugging Face's Trainer under the tuner: python examples/transformers_trainer.py

It needs the extra `transformers`. The model is a tiny BERT made from a config, so nothing is downloaded.
"""

import tempfile
from typing import Any

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

from matchwright.tuning import Trial, TuneSettings, tune
from matchwright.tuning.transformers import train as train_trial


def sentences(count: int, seed: int) -> list[dict[str, Any]]:
    """Eight tokens each, and whether the token 7 is among them."""
    tokens = torch.randint(1, 13, (count, 8), generator=torch.Generator().manual_seed(seed))
    return [{"input_ids": row, "labels": int(7 in row)} for row in tokens]


def bert() -> Any:
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return BertForSequenceClassification(BertConfig(vocab_size=13, max_position_embeddings=8, **sizes))


def train(trial: Trial) -> None:
    with tempfile.TemporaryDirectory() as output:
        arguments = TrainingArguments(
            output, per_device_train_batch_size=32, disable_tqdm=True, **trial.config
        )
        trainer = Trainer(bert(), arguments, train_dataset=sentences(512, 0), eval_dataset=sentences(64, 1))
        train_trial(trial, trainer)


SPACE = {
    "learning_rate": {"low": 0.001, "high": 0.05, "log": True},
    "weight_decay": {"low": 0.0, "high": 0.3},
}
SETTINGS = TuneSettings(
    population=4, generations=4, steps=25, objective="eval_loss", direction="min", space=SPACE
)

if __name__ == "__main__":
    print(tune(train, SETTINGS))
