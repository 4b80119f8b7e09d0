"""Installed outside the checkout, from a wheel and from a git URL, `init` and `run` work for both tasks.

The new environments borrow this one's other packages, unless --fresh. python -m benchmarks.installs [--fresh]
"""

import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path
from typing import Any

from tests.support.scratch import TINY, flags, hashes, matchwright, orphans, require

_CHECKOUT = Path(__file__).parents[1]
_TRAINER = """
import torch
from matchwright.tuning import pack_checkpoint, restore_checkpoint

def train(trial):
    torch.manual_seed(trial.seed)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=trial.config["lr"])
    restore_checkpoint(trial.checkpoint, model, optimizer)
    for _ in range(trial.start, trial.stop):
        optimizer.zero_grad()
        loss = (model(torch.ones(1)) - 3).square().sum()
        loss.backward()
        optimizer.step()
    trial.report_evaluation(trial.stop, {"loss": loss.item()}, pack_checkpoint(model, optimizer))
"""
_TUNE = "{objective: loss, direction: min, steps: 5, generations: 2, space: {lr: {low: 0.001, high: 0.1}}}"
_TASKS = {"matching": flags(TINY), "trainer": ["--trainer", "fit.py:train", "-S", f"tune={_TUNE}"]}


def _install(folder: Path, requirement: str, fresh: bool) -> Path:
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    options = ["--constraint", str(_CHECKOUT / "constraints.txt")] if fresh else ["--no-deps"]
    pip = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet"]
    subprocess.run([*pip, *options, requirement], check=True)
    if not fresh:
        # A folder named in a .pth file has its own .pth files ignored, so the checkout stays out of sight.
        (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = [str(python), "-c", "import matchwright; print(matchwright.__file__)"]
    require(str(folder) in subprocess.check_output(where, text=True), "the checkout's code was imported")
    return folder / "bin" / "matchwright"


def _run_project(project: Path, command: Path, *arguments: str) -> dict[str, str]:
    """The two commands, and the hashes of their results."""
    options: dict[str, Any] = {"command": [command], "cwd": project.parent}
    matchwright(project, "init", *arguments, **options)
    require("first champion" in matchwright(project, "run", **options).stderr, "nothing was registered")
    require(not orphans(project), "a process outlived the command")
    status = matchwright(project, "dvc", "status", "--json", **options).stdout
    require(status.strip() == "{}", f"DVC's status is {status}")
    return hashes(project, "models", "dvc.lock")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subprocess.run(["git", "clone", "--quiet", _CHECKOUT, scratch / "clone"], check=True)
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder]
        subprocess.run([*build, str(scratch / "clone")], check=True)
        sources = {"wheel": str(next(scratch.glob("*.whl"))), "git": f"git+file://{scratch / 'clone'}"}
        (scratch / "fit.py").write_text(_TRAINER)
        results = []
        for name, requirement in sources.items():
            command = _install(scratch / name, requirement, "--fresh" in sys.argv)
            results.append(
                [_run_project(scratch / f"{task}-{name}", command, *_TASKS[task]) for task in _TASKS]
            )
            print(f"From the {name}: init and run work, for matching and for a trainer.", flush=True)
        require(results[0] == results[1], "the two installations gave different bytes")


if __name__ == "__main__":
    main()
