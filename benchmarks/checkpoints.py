"""A 150 MB checkpoint: what it costs to hand on, and the memory and disk of a project that tunes it.

The three ways take turns. Each figure is a median CPU time, so waiting for the disk is not counted. Ours
include a checksum and a flush. The disk is sampled ten times a second, with DVC's and MLflow's copies.
"""

import itertools
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.support import detail, table
from tests.support.scratch import flags, matchwright, require, start

MEMBERS, GENERATIONS, REPEATS = 4, 8, 9
TRAINER = """
import torch
from matchwright.tuning import restore_checkpoint, save_checkpoint


def build(lr):
    model = torch.nn.Sequential(*(torch.nn.Linear(1000, 1250, bias=False) for _ in range(10)))
    return model, torch.optim.Adam(model.parameters(), lr, fused=True)  # 50 MB, and twice that in moments


def step(model, optimizer):
    loss = sum(layer.weight[0].square().sum() for layer in model)
    loss.backward()
    optimizer.step()
    return loss.item()


def train(trial):
    model, optimizer = build(trial.config["lr"])
    restore_checkpoint(trial.checkpoint_file, model, optimizer)
    metrics = {"score": -step(model, optimizer)}
    trial.report_evaluation(trial.stop, metrics, save_checkpoint(trial.new_checkpoint_file, model, optimizer))
"""


@dataclass
class Use:
    """What a project's run took."""

    driver: list[float] = field(default_factory=list)  # its MB at the end of each generation
    driver_peak: float = 0  # from its start to its exit
    checkpoints: int = 0  # the most that were on disk at once, DVC's and MLflow's copies too
    checkpoints_left: int = 0


def count_checkpoints(folder: Path) -> int:
    """The files of over 20 MB under `folder`, whatever their names. Links to one file count once."""
    files = set()
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if (status := path.stat()).st_size > 20e6:
                files.add(status.st_ino)
    return len(files)


def tune_in_a_project(folder: Path, trainer: str, generations: int) -> Use:
    """Run a project around the source `trainer` under Prefect, with one worker, and watch it."""
    (folder / "large.py").write_text(trainer)
    (scratch := folder / "temporary").mkdir()  # so that temporary copies count
    settings: dict[str, object] = {
        "tune.population": MEMBERS,
        "tune.generations": generations,
        "tune.steps": 16,
        "workers.count": 1,
    }
    settings |= {"tune.space.lr": "{low: 0.00001, high: 0.01, log: true}"}
    matchwright(folder, "init", "--trainer", "large:train", *flags(settings))
    use, said = Use(), []
    with start(folder, "run", stdout=subprocess.DEVNULL, env={"TMPDIR": str(scratch)}) as run:
        driver = psutil.Process(run.pid)

        def watch() -> None:
            while run.poll() is None:
                with suppress(psutil.Error, OSError):
                    use.driver_peak = max(use.driver_peak, driver.memory_info().rss / 1e6)
                    use.checkpoints = max(use.checkpoints, count_checkpoints(folder))
                time.sleep(0.1)

        threading.Thread(target=watch, daemon=True).start()
        for line in run.stderr or ():
            said.append(line)
            if re.match(r"\s+generation \d+/", line):
                use.driver.append(driver.memory_info().rss / 1e6)
    require(run.returncode == 0, "".join(said))
    use.checkpoints_left = count_checkpoints(folder)
    return use


def handling(folder: Path) -> dict[str, list[float]]:
    """The CPU seconds of each turn at going on from a training and saving it, by torch and by the tuner."""
    import torch

    from matchwright.tuning import TuneSettings, pack_checkpoint, restore_checkpoint, save_checkpoint, tune

    torch.set_num_threads(1)
    code: dict[str, Any] = {}
    exec(TRAINER, code)
    model, optimizer = code["build"](0.001)
    code["step"](model, optimizer)
    marks: list[tuple[str, float]] = []

    def in_turn(trial: Any) -> None:
        """From our mark to torch's next is all that the tuner does: its checksum, flush and journal too."""
        marks.append(("torch.save and torch.load", time.process_time()))
        if trial.start:
            saved = torch.load(folder / "plain.pt")
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
            del saved
            (folder / "plain.pt").unlink()
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, folder / "plain.pt")
        checkpoint: bytes | Path
        if trial.start % 2:
            marks.append(("The tuner, with bytes", time.process_time()))
            restore_checkpoint(trial.checkpoint, model, optimizer)
            checkpoint = pack_checkpoint(model, optimizer)
        else:
            marks.append(("The tuner, with files", time.process_time()))
            restore_checkpoint(trial.checkpoint_file, model, optimizer)
            checkpoint = save_checkpoint(trial.new_checkpoint_file, model, optimizer)
        trial.report_evaluation(trial.stop, {"score": trial.stop}, checkpoint)

    tune(in_turn, TuneSettings(enabled=False, epochs=2 * REPEATS + 2, steps=1), folder=folder / "live")
    seconds = defaultdict(list)
    for (name, began), (_, ended) in itertools.pairwise(marks[2:-1]):  # The first trial loads nothing.
        seconds[name].append(ended - began)
    return dict(sorted(seconds.items(), reverse=True))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        seconds = handling(Path(scratch))
    rows = [[name, f"{statistics.median(own):.2f}"] for name, own in seconds.items()]
    print(table(["Handing on 150 MB", "CPU seconds"], rows), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        use = tune_in_a_project(Path(scratch), TRAINER, GENERATIONS)
    detail(str(use))
    print(
        f"\nWith {MEMBERS} members, the driver peaked at {use.driver_peak:.0f} MB, "
        f"and at most {use.checkpoints} checkpoints were on disk."
    )


if __name__ == "__main__":
    main()
