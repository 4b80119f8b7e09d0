"""Runs a trial with the `Trainer` of Hugging Face's transformers.

Its own resume brings back the donor's learning rate. So the state goes through `restore_checkpoint`, and the
Trainer is only told the step, from which it works out the epoch and the batches to pass over.
"""

import math
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerState
from transformers.trainer_utils import SaveStrategy

from matchwright.tuning.checkpoints import (
    get_random_state,
    read_extra,
    restore_checkpoint,
    save_checkpoint,
    set_random_state,
)
from matchwright.tuning.trial import POINTS_IN_A_CURVE, Trial

_KEY = "transformers"  # in a checkpoint's `extra`
_TIMINGS = ("_runtime", "_per_second", "_time")


def train(trial: Trial, trainer: Any) -> None:
    """In place of `trainer.train()`: go on from the trial's checkpoint, train its steps, evaluate and report.

    Args:
        trial: Counts optimiser steps. It hears what the Trainer logs, such as the objective `eval_loss`.
        trainer: Built from the trial's config. Its `max_steps` becomes `trial.total`, and it saves nothing.
    """
    resumer = _Resumer(trial, trainer)
    saved = read_extra(resumer.checkpoint).get(_KEY) if resumer.checkpoint else None
    trainer.args.max_steps = trial.total
    trainer.args.save_strategy = SaveStrategy.NO  # Trials side by side would write over each other.
    trainer.add_callback(resumer)
    with tempfile.TemporaryDirectory(prefix="matchwright-") as folder:
        if saved:
            # Each epoch's order is drawn from the seed with which the first trial began.
            trainer.args.seed = saved["seed"]
            torch.manual_seed(saved["torch_seed"])
            state = TrainerState(**saved["state"], train_batch_size=trainer.args.train_batch_size)
            state.compute_steps(trainer.args, trial.total)
            state.save_to_json(Path(folder, "trainer_state.json"))
            trainer._load_from_checkpoint = lambda *_: None  # It would look for weights in the folder.
        trainer.train(resume_from_checkpoint=folder if saved else None)
    if trainer.eval_dataset is not None and resumer.evaluated_at != trainer.state.global_step:
        trainer.evaluate()
    trainer.remove_callback(resumer)
    trial.report_evaluation(trainer.state.global_step, resumer.metrics, resumer.checkpoint)


class _Resumer(TrainerCallback):
    def __init__(self, trial: Trial, trainer: Any) -> None:
        self._trial, self._trainer = trial, trainer
        self.checkpoint, self.evaluated_at = trial.checkpoint_file, -1
        self.metrics: dict[str, float] = {}
        self._saved: dict[str, Any] = {}  # the donor's, until the first step

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer, scheduler = self._trainer, self._trainer.lr_scheduler
        self._seeds = {"seed": args.seed, "torch_seed": torch.initial_seed()}
        wrapper, scheduler.optimizer = scheduler.optimizer, self._optimizer()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Seems like `optimizer.step")
            extra = restore_checkpoint(
                self.checkpoint, trainer.model, self._optimizer(), schedulers=scheduler
            )
        scheduler.optimizer, self._saved = wrapper, extra.get(_KEY, {})
        if self._saved.get("scaler") and trainer.accelerator.scaler:
            trainer.accelerator.scaler.load_state_dict(self._saved["scaler"])

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._saved:
            set_random_state(self._saved["random"], self._trainer.model)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._saved and self._saved["state"]["epoch"] % 1:  # Opening the loader again has drawn a number.
            set_random_state(self._saved["random"], self._trainer.model)
        self._saved = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trial = self._trial
        interval = math.ceil((trial.stop - trial.start) / POINTS_IN_A_CURVE)
        control.should_training_stop |= state.global_step >= trial.stop
        control.should_log |= (
            control.should_training_stop or (state.global_step - trial.start) % interval == 0
        )

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.epoch % 1:  # An unbroken run would not evaluate here.
            control.should_evaluate = False

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        numbers = {name: one for name, one in logs.items() if isinstance(one, int | float)}
        if "train_runtime" not in logs:  # the summary, which counts from this trial's start
            self.metrics |= {name: one for name, one in numbers.items() if not name.endswith(_TIMINGS)}
        if "loss" in logs:
            self._trial.report_progress(state.global_step, self.metrics)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.evaluated_at = state.global_step

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer, scaler = self._trainer, self._trainer.accelerator.scaler
        kept = self._seeds | {
            "state": {key: getattr(state, key) for key in ("global_step", "epoch", "num_input_tokens_seen")},
            "random": get_random_state(trainer.model),
            "scaler": scaler.state_dict() if scaler else None,
        }
        self.checkpoint = save_checkpoint(
            self._trial.new_checkpoint_file,
            trainer.model,
            self._optimizer(),
            {_KEY: kept},
            schedulers=trainer.lr_scheduler,
            random_state=False,
        )

    def _optimizer(self) -> Any:
        """Torch's own, from inside Accelerate's."""
        return getattr(self._trainer.optimizer, "optimizer", self._trainer.optimizer)
