"""A 150 MB checkpoint: what it costs to hand on, and the memory and disk of a project that tunes it."""

import itertools
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.support import table
from tests.support.scratch import flags, matchwright, require, start

MEMBERS, GENERATIONS, REPEATS = 4, 8, 7
TRAINER = """
import torch
from matchwright.tuning import pack_checkpoint, restore_checkpoint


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
    restore_checkpoint(trial.checkpoint, model, optimizer)
    trial.report_evaluation(trial.stop, {"score": -step(model, optimizer)}, pack_checkpoint(model, optimizer))
"""


@dataclass
class Use:
    """What a project's run took."""

    driver: list[float] = field(default_factory=list)  # its MB at the end of each generation
    driver_peak: float = 0  # from its start to its exit
    checkpoints: int = 0  # the most that were on disk at once


def tune_in_a_project(folder: Path, trainer: str, generations: int) -> Use:
    """Run a project around the source `trainer` under Prefect, with one worker, and watch it."""
    (folder / "large.py").write_text(trainer)
    settings: dict[str, object] = {
        "tune.population": MEMBERS,
        "tune.generations": generations,
        "tune.steps": 16,
        "workers.count": 1,
    }
    settings |= {"tune.space.lr": "{low: 0.00001, high: 0.01, log: true}"}
    matchwright(folder, "init", "--trainer", "large:train", *flags(settings))
    use, said = Use(), []
    with start(folder, "run", stdout=subprocess.DEVNULL) as run:
        driver = psutil.Process(run.pid)

        def watch() -> None:
            while run.poll() is None:
                with suppress(psutil.Error, OSError):
                    use.driver_peak = max(use.driver_peak, driver.memory_info().rss / 1e6)
                    files = list(folder.glob(".work/*/*/checkpoints/*"))
                    use.checkpoints = max(use.checkpoints, len({path.stat().st_ino for path in files}))
                time.sleep(0.05)

        threading.Thread(target=watch, daemon=True).start()
        for line in run.stderr or ():
            said.append(line)
            if re.match(r"\s+generation \d+/", line):
                use.driver.append(driver.memory_info().rss / 1e6)
    require(run.returncode == 0, "".join(said))
    return use


def handling(folder: Path) -> dict[str, tuple[float, float]]:
    """The median CPU and wall seconds to save one training and go on from it, by torch and by the tuner."""
    import torch

    from matchwright.tuning import TuneSettings, pack_checkpoint, restore_checkpoint, tune

    torch.set_num_threads(1)
    code: dict[str, Any] = {}
    exec(TRAINER, code)
    model, optimizer = code["build"](0.001)
    code["step"](model, optimizer)
    marks: list[tuple[float, float]] = []

    def plain(number: int) -> None:
        if number:
            saved = torch.load(folder / f"{number - 1}.pt")
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
            (folder / f"{number - 1}.pt").unlink()
        torch.save(
            {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, folder / f"{number}.pt"
        )

    def mark(then: Callable[..., None], *arguments: Any) -> None:
        marks.append((time.process_time(), time.perf_counter()))
        then(*arguments)

    def ours(trial: Any) -> None:
        restore_checkpoint(trial.checkpoint, model, optimizer)
        trial.report_evaluation(trial.stop, {"score": trial.stop}, pack_checkpoint(model, optimizer))

    def in_turn(trial: Any) -> None:
        """From our mark to torch's next is all that the tuner does: its write, checksum and journal too."""
        mark(plain, trial.start)
        mark(ours, trial)

    tune(in_turn, TuneSettings(enabled=False, epochs=REPEATS + 2, steps=1), folder=folder / "live")
    spans = [(after[0] - before[0], after[1] - before[1]) for before, after in itertools.pairwise(marks)]
    return {
        name: (statistics.median(cpu for cpu, _ in own), statistics.median(wall for _, wall in own))
        for name, own in (("torch.save and torch.load", spans[2::2]), ("The tuner", spans[3::2]))
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        seconds = handling(Path(scratch))
    plain = seconds["torch.save and torch.load"]
    rows = [
        [name, f"{cpu:.2f}", f"{wall:.2f}", f"{cpu / plain[0]:.2f}"] for name, (cpu, wall) in seconds.items()
    ]
    print(table(["Handing on 150 MB", "CPU seconds", "Wall seconds", "CPU against torch"], rows), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        use = tune_in_a_project(Path(scratch), TRAINER, GENERATIONS)
    print(
        f"\nWith {MEMBERS} members and {GENERATIONS} generations under Prefect, the driver held "
        f"{use.driver[0]:.0f} MB after the first generation and {use.driver[-1]:.0f} MB after the last, and "
        f"{use.driver_peak:.0f} MB at its peak. At most {use.checkpoints} checkpoints were on disk."
    )


if __name__ == "__main__":
    main()
