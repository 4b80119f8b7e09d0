"""Runs a trial with Lightning, as `lightning.pytorch` or as `pytorch_lightning`.

Lightning's own resume brings back the donor's learning rate, and begins an unfinished epoch's data anew. So
the state goes through `restore_checkpoint`, and only the loops' counters are handed back to Lightning.
"""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

from matchwright.tuning.checkpoints import (
    get_random_state,
    restore_checkpoint,
    save_checkpoint,
    set_random_state,
)
from matchwright.tuning.errors import TuningError
from matchwright.tuning.trial import Trial

_KEY = "lightning"  # in a checkpoint's `extra`


def fit(
    trial: Trial,
    trainer: Any,
    model: Any,
    train_dataloaders: Any = None,
    val_dataloaders: Any = None,
    datamodule: Any = None,
) -> None:
    """In place of `trainer.fit`: go on from the trial's checkpoint, train its steps, validate and report.

    Args:
        trial: Hears every metric that the model logs. One of them is the objective.
        trainer: On one device. With `max_steps=trial.total` the trial counts optimiser steps, and with
            `max_epochs=trial.total` epochs. It saves no checkpoints of its own.
        model: A `LightningModule`, built from the trial's config.
        train_dataloaders: As for `trainer.fit`.
        val_dataloaders: Likewise.
        datamodule: Likewise.
    """
    if trial.total not in (trainer.max_steps, trainer.max_epochs):
        raise TuningError(
            f"Lightning: the Trainer has max_steps={trainer.max_steps} and max_epochs={trainer.max_epochs}. "
            "Give it max_steps=trial.total, or max_epochs=trial.total."
        )
    if trainer.world_size > 1:
        raise TuningError(f"Lightning: the Trainer has {trainer.world_size} devices. Give it devices=1.")
    lightning = import_module(type(trainer.fit_loop).__module__.rpartition(".loops")[0])
    if isinstance(train_dataloaders, lightning.LightningDataModule):
        train_dataloaders, datamodule = None, train_dataloaders
    resumer = type("TrialCallback", (_Resumer, lightning.Callback), {})(trial, trainer, lightning)
    # Otherwise each trial would leave a copy of the model behind.
    others = [one for one in trainer.callbacks if not isinstance(one, lightning.callbacks.Checkpoint)]
    trainer.callbacks = [resumer, *others]
    if train_dataloaders is not None:
        train_dataloaders = resumer.wrap(train_dataloaders)
    source = model if datamodule is None else datamodule
    with (
        warnings.catch_warnings(),
        _wrapping(source, resumer) if train_dataloaders is None else nullcontext(),
    ):
        warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch")
        trainer.fit(model, train_dataloaders, val_dataloaders, datamodule)
    metrics, checkpoint, step = _scalars(trainer.callback_metrics), resumer.checkpoint, resumer.reached
    trainer.callbacks.remove(resumer)
    if trainer.enable_validation and resumer.validated_at != trainer.global_step:
        trainer.validate(model, val_dataloaders, verbose=False, datamodule=datamodule)
        metrics |= _scalars(trainer.callback_metrics)
    trial.report_evaluation(step, metrics, checkpoint)


@contextmanager
def _wrapping(source: Any, resumer: "_Resumer") -> Iterator[None]:
    """Have the loaders that `source` makes go through the resumer."""
    make = source.train_dataloader
    source.train_dataloader = lambda: resumer.wrap(make())
    try:
        yield
    finally:
        del source.train_dataloader


def _scalars(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metrics.items() if hasattr(value, "item")}


class _Resumer:
    """A callback, which also stands between Lightning and the training data.

    A trial that ends within an epoch stores the random state in which that epoch's order was drawn. The next
    one draws the same order, and passes over the batches that were trained on.
    """

    def __init__(self, trial: Trial, trainer: Any, lightning: Any) -> None:
        self._trial, self._trainer, self._lightning = trial, trainer, lightning
        self._counts_epochs = trainer.max_steps != trial.total
        self.checkpoint, self.reached, self.validated_at = trial.checkpoint_file, trial.start, -1
        self._saved: dict[str, Any] = {}  # the donor's, until training has caught up with it
        self._loader: Any = None
        self._order: list[Any] = []  # the random state as this epoch's iterator was made, and first used
        self._position = (0, 0)  # whole epochs, and batches of the next
        self._ending: dict[str, Any] | None = None

    def wrap(self, loaders: Any) -> Any:
        """`loaders` as Lightning's own `CombinedLoader`, which tells this callback of each fetch."""
        combined, resumer = self._lightning.utilities.CombinedLoader, self

        class Loader(combined):  # type: ignore[misc, valid-type]
            def __iter__(self) -> Any:
                resumer._order = [resumer._random_state()]
                return super().__iter__()

            def __next__(self) -> Any:
                resumer._before_fetch(super().__iter__, super().__next__)
                return super().__next__()

        given = (
            (loaders.iterables, loaders._mode)
            if isinstance(loaders, combined)
            else (loaders, "max_size_cycle")
        )
        self._loader = Loader(*given)
        return self._loader

    def on_fit_start(self, trainer: Any, model: Any) -> None:
        extra = restore_checkpoint(self.checkpoint, model, trainer.optimizers, schedulers=self._schedulers())
        self._saved = saved = extra.get(_KEY, {})
        if not saved:
            return
        self._position = saved["position"]
        trainer.precision_plugin.load_state_dict(saved["precision"])
        for callback in trainer.callbacks:
            if callback.state_key in saved["callbacks"]:
                callback.load_state_dict(saved["callbacks"][callback.state_key])
        loop = trainer.fit_loop
        loop.load_state_dict(saved["loops"])
        for one in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
            one.on_iteration_done()  # The counters stand between two batches: nothing is to be made up.
        loop.epoch_loop.restarting = self._position[1] > 0

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        if self._saved and not self._position[1]:
            self._set_random_state(self._saved["random"])
            self._saved = {}

    def _before_fetch(self, begin: Any, fetch: Any) -> None:
        if self._saved and self._position[1]:
            saved, self._saved = self._saved, {}
            if self._position[0] == 0:
                self._loader.reset()  # Persistent workers draw their seed in the first epoch alone.
            self._set_random_state(saved["order"][0])
            begin()
            self._set_random_state(saved["order"][-1])
            for _ in itertools.islice(iter(fetch, None), self._position[1]):
                pass
            self._set_random_state(saved["random"])
            self._order = saved["order"]
        elif len(self._order) == 1:
            self._order.append(self._random_state())
        if self._is_due():
            self._ending = self._snapshot()

    def on_train_batch_start(self, trainer: Any, model: Any, *batch: Any) -> None:
        """Stop only here, after any validation that an unbroken run would have made, and before any other."""
        if self._is_due():
            self._pack(model)
            raise StopIteration  # which is how Lightning's loop ends an epoch early

    def on_train_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, index: int) -> None:
        is_last = trainer.is_last_batch or index + 1 >= trainer.num_training_batches
        self._position = (trainer.current_epoch + 1, 0) if is_last else (trainer.current_epoch, index + 1)
        if is_last or not self._counts_epochs:
            logged = (outputs if isinstance(outputs, dict) else {}) | trainer.callback_metrics
            self._trial.report_progress(
                self._step(), {k: v for k, v in _scalars(logged).items() if v.ndim == 0}
            )

    def on_validation_end(self, trainer: Any, model: Any) -> None:
        if not trainer.sanity_checking:
            self.validated_at = trainer.global_step

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        if self._is_due():
            trainer.should_stop = True
            trainer.fit_loop.min_epochs, trainer.fit_loop.epoch_loop.min_steps = 0, None

    def on_train_end(self, trainer: Any, model: Any) -> None:
        if self.reached != self._step():
            self._pack(model)

    def _step(self) -> int:
        return self._position[0] if self._counts_epochs else int(self._trainer.global_step)

    def _is_due(self) -> bool:
        return self._step() >= self._trial.stop

    def _schedulers(self) -> list[Any]:
        return [config.scheduler for config in self._trainer.lr_scheduler_configs]

    def _snapshot(self) -> dict[str, Any]:
        loops = self._trainer.fit_loop.state_dict()
        for counters in loops["epoch_progress"].values():
            counters.update(dict.fromkeys(counters, self._position[0]))
        loops["epoch_loop.batch_progress"]["is_last_batch"] = False
        return {
            "position": self._position,
            "loops": loops,
            "order": self._order,
            "random": self._random_state(),
        }

    def _pack(self, model: Any) -> None:
        trainer, kinds = self._trainer, self._lightning.callbacks
        # These hold paths, times or a verdict on the donor.
        left_out = (kinds.Checkpoint, kinds.Timer, kinds.EarlyStopping)
        others = [one for one in trainer.callbacks if not isinstance(one, left_out)]
        state = (self._ending or self._snapshot()) | {
            "precision": trainer.precision_plugin.state_dict(),
            "callbacks": {one.state_key: kept for one in others if (kept := one.state_dict())},
        }
        self.reached, file = self._step(), self._trial.new_checkpoint_file
        self.checkpoint = save_checkpoint(
            file, model, trainer.optimizers, {_KEY: state}, schedulers=self._schedulers(), random_state=False
        )

    def _generators(self) -> list[Any]:
        """Those of the loaders and their samplers that have their own."""
        loaders = self._loader.flattened
        holders = [one for loader in loaders for one in (loader, getattr(loader, "sampler", None))]
        generators = [getattr(one, "generator", None) for one in holders]
        return [one for one in generators if hasattr(one, "get_state")]

    def _random_state(self) -> dict[str, Any]:
        own = [generator.get_state() for generator in self._generators()]
        return {"global": get_random_state(self._trainer.lightning_module), "loaders": own}

    def _set_random_state(self, state: dict[str, Any]) -> None:
        set_random_state(state["global"], self._trainer.lightning_module)
        for generator, saved in zip(self._generators(), state["loaders"], strict=False):
            generator.set_state(saved)
