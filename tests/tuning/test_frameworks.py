"""Plain torch, Lightning and Hugging Face's Trainer, each with dropout, shuffling and a schedule.

A chain of trials is set against the framework's own unbroken run, which knows nothing of Matchwright.
Their imports are slow, so all of this is in one file.
"""

import importlib
import os

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

os.environ["HF_HUB_OFFLINE"] = "1"

from matchwright.tuning import NullTrial, TuningError, pack_checkpoint, restore_checkpoint, tune

pytestmark = [pytest.mark.operational, pytest.mark.filterwarnings("ignore")]

TOTAL = 14
ROWS = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))  # five batches in an epoch


def chain(trainer, stops, rates=None):
    """The last of some trials, each of which has another seed and goes on from the one before."""
    checkpoint, start = None, 0
    for number, stop in enumerate(stops):
        trial = NullTrial({"lr": rates[number] if rates else 0.01}, steps=stops[-1], checkpoint=checkpoint)
        trial.start, trial.stop = start, stop
        torch.manual_seed(number)
        checkpoint, start = trial.run(trainer).checkpoint, stop
    return trial


def assert_same_weights(trial, fresh, unbroken):
    restore_checkpoint(trial.checkpoint, fresh)
    torch.testing.assert_close(fresh.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.Linear(8, 1))


def test_plain_torch_goes_on_as_if_unbroken_and_takes_a_new_rate():
    rates = []

    def train(lr, epochs, checkpoint=None):
        model = network()
        optimizer = torch.optim.Adam(model.parameters(), lr)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 4)
        if checkpoint is not False:
            restore_checkpoint(checkpoint, model, optimizer, schedulers=schedule)
        for _ in range(epochs):
            rates.append(optimizer.param_groups[0]["lr"])
            for batch in DataLoader(ROWS, 4, shuffle=True):
                optimizer.zero_grad()
                model(batch).square().mean().backward()
                optimizer.step()
            schedule.step()
        return model, pack_checkpoint(model, optimizer, schedulers=schedule)

    def trainer(trial):
        checkpoint = train(trial.config["lr"], trial.stop - trial.start, trial.checkpoint)[1]
        trial.report_evaluation(trial.stop, {}, checkpoint)

    torch.manual_seed(0)
    unbroken = train(0.01, 4, False)[0]
    assert_same_weights(chain(trainer, [1, 3, 4]), network(), unbroken)
    chain(trainer, [2, 4], [0.01, 0.04])
    assert rates[-4:] == pytest.approx([0.01, 0.0075, 0.02, 0.01])


class Stream(IterableDataset):
    def __iter__(self):
        return iter(ROWS[torch.randperm(20)])


LOADERS = {
    "shuffled": lambda: DataLoader(ROWS, 4, shuffle=True),
    "own generator": lambda: DataLoader(ROWS, 4, shuffle=True, generator=torch.Generator().manual_seed(5)),
    "noisy": lambda: DataLoader(
        ROWS, 4, shuffle=True, collate_fn=lambda rows: torch.stack(rows) + torch.rand(1)
    ),
    "workers": lambda: DataLoader(ROWS, 4, shuffle=True, num_workers=1, persistent_workers=True),
    "stream": lambda: DataLoader(Stream(), 4),
}
QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)


def lightning_module(lightning, lr, seen, loader="shuffled"):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = network()

        def training_step(self, batch, index):
            rate = self.optimizers().param_groups[0]["lr"]
            seen.append((self.global_step, self.current_epoch, index, rate))
            return self.layers(batch).square().mean()

        def validation_step(self, batch):
            self.log("val_loss", self.layers(batch).square().mean())

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), lr)
            if self.trainer.max_steps == -1:
                plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
                return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}
            steps = self.trainer.estimated_stepping_batches
            schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

        def train_dataloader(self):
            return LOADERS[loader]()

        def val_dataloader(self):
            return DataLoader(ROWS, 20)

    return Module()


@pytest.mark.parametrize(
    ("package", "loader", "options", "stops"),
    [
        *(("lightning", loader, {"max_steps": TOTAL}, [2, 3, 5, 8, 10, TOTAL]) for loader in LOADERS),
        ("lightning", "shuffled", {"max_steps": TOTAL, "val_check_interval": 2}, [2, 4, 7, 9, TOTAL]),
        ("lightning", "shuffled", {"max_steps": 8, "accumulate_grad_batches": 2}, [1, 3, 5, 8]),
        ("lightning", "shuffled", {"max_epochs": 4}, [1, 3, 4]),
        ("pytorch_lightning", "shuffled", {"max_steps": TOTAL}, [3, 5, TOTAL]),
    ],
)
def test_lightning_goes_on_as_if_unbroken(package, loader, options, stops):
    from matchwright.tuning.lightning import fit

    lightning, seen, expected = importlib.import_module(package), [], []
    torch.manual_seed(0)
    unbroken = lightning_module(lightning, 0.01, expected, loader)
    lightning.Trainer(**options, **QUIET).fit(unbroken)

    def trainer(trial):
        fit(trial, lightning.Trainer(**options, **QUIET), lightning_module(lightning, 0.01, seen, loader))

    last = chain(trainer, stops)
    assert seen == expected
    assert_same_weights(last, lightning_module(lightning, 0, []), unbroken)
    assert last.metrics["val_loss"] == pytest.approx(unbroken.eval().layers(ROWS).square().mean().item())


def test_lightning_takes_a_new_rate_from_any_source_of_data_saves_nothing_and_needs_the_total(tmp_path):
    import lightning

    from matchwright.tuning.lightning import fit

    def trainer(trial, total=None):
        module = lightning_module(lightning, trial.config["lr"], seen)
        data = lightning.LightningDataModule.from_datasets(ROWS, ROWS, batch_size=4)
        given = [data] if trial.start else [LOADERS["shuffled"](), DataLoader(ROWS, 20)]
        saving = [lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=1)]
        options = QUIET | {"enable_checkpointing": True, "callbacks": saving}
        fit(trial, lightning.Trainer(max_steps=total or trial.total, **options), module, *given)

    seen = []
    chain(trainer, [2, 4], [0.01, 0.04])
    assert [rate for *_, rate in seen] == pytest.approx([0.01, 0.0075, 0.02, 0.01])
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(TuningError, match=r"max_steps=99.*Give it max_steps=trial\.total"):
        chain(lambda trial: trainer(trial, 99), [2])


def hugging_face_trainer(folder, lr, seen, **options):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    from examples.transformers_trainer import bert, sentences

    class Recorder(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, optimizer, **_):
            seen.append((state.global_step, int(state.epoch), optimizer.param_groups[0]["lr"]))

    arguments = TrainingArguments(
        folder, learning_rate=lr, per_device_train_batch_size=4, disable_tqdm=True, use_cpu=True, **options
    )
    data = {"train_dataset": sentences(20, 0), "eval_dataset": sentences(4, 1)}
    return Trainer(bert(), arguments, callbacks=[Recorder()], **data)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"eval_strategy": "epoch", "lr_scheduler_type": "cosine", "warmup_steps": 3},
        {"eval_strategy": "steps", "eval_steps": 2, "gradient_accumulation_steps": 2},
    ],
)
def test_hugging_face_goes_on_as_if_unbroken(tmp_path, options):
    from matchwright.tuning.transformers import train

    seen, expected = [], []
    torch.manual_seed(0)
    unbroken = hugging_face_trainer(tmp_path, 0.01, expected, max_steps=TOTAL, save_strategy="no", **options)
    unbroken.train()

    def trainer(trial):
        train(trial, hugging_face_trainer(tmp_path, 0.01, seen, seed=42 + trial.start, **options))

    last = chain(trainer, [2, 3, 5, 8, 10, TOTAL])
    assert seen == expected
    assert_same_weights(last, hugging_face_trainer(tmp_path, 0, []).model, unbroken.model)
    assert last.metrics["eval_loss"] == unbroken.evaluate()["eval_loss"]
    assert list(tmp_path.iterdir()) == []


def test_hugging_face_takes_a_new_rate_and_saves_nothing(tmp_path):
    from matchwright.tuning.transformers import train

    def trainer(trial):
        train(trial, hugging_face_trainer(tmp_path, trial.config["lr"], seen, **saving))

    seen = []
    saving = {
        "eval_strategy": "steps",
        "eval_steps": 1,
        "save_strategy": "best",
        "metric_for_best_model": "loss",
    }
    chain(trainer, [2, 4], [0.01, 0.04])
    assert [rate for *_, rate in seen] == pytest.approx([0.01, 0.0075, 0.02, 0.01])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["lightning_trainer", "transformers_trainer"])
def test_an_example_learns_with_curves_and_a_warm_start_learns_on(name):
    example = importlib.import_module(f"examples.{name}")
    settings = example.SETTINGS.model_copy(update={"enabled": False, "epochs": 2, "space": {}})
    config = {"lr": 0.02, "dropout": 0.0} if name.startswith("lightning") else {"learning_rate": 0.02}
    result = tune(example.train, settings, config)
    assert result.best.score < 0.4  # Guessing gives 0.69.
    assert len(result.best.progress) >= 10
    config = {key: value / 4 for key, value in config.items()}
    assert tune(example.train, settings, config, start=result.checkpoint).best.score < result.best.score
