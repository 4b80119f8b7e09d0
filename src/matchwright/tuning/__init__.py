"""Population based training with a cost model, for any training that can save and resume."""

from matchwright.tuning.checkpoints import pack_checkpoint, restore_checkpoint, save_checkpoint
from matchwright.tuning.errors import StopTrial, TrialsFailedError, TuningError
from matchwright.tuning.journal import GenerationEntry, Journal, TrialEntry, read_journal
from matchwright.tuning.settings import TuneSettings
from matchwright.tuning.storage import TuneResult
from matchwright.tuning.stories import plot_story, story
from matchwright.tuning.trial import NullTrial, Trial, TrialRecord, TrialResult, run_trial
from matchwright.tuning.tuner import Listener, Tuner, check_settings, replay, tune

__all__ = [
    "GenerationEntry",
    "Journal",
    "Listener",
    "NullTrial",
    "StopTrial",
    "Trial",
    "TrialEntry",
    "TrialRecord",
    "TrialResult",
    "TrialsFailedError",
    "TuneResult",
    "TuneSettings",
    "Tuner",
    "TuningError",
    "check_settings",
    "pack_checkpoint",
    "plot_story",
    "read_journal",
    "replay",
    "restore_checkpoint",
    "run_trial",
    "save_checkpoint",
    "story",
    "tune",
]
