"""Installed outside the checkout, from a wheel and from a git URL, `init` and `run` work.

The new environments borrow this one's other packages, unless --fresh. python -m benchmarks.installs [--fresh]
"""

import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from tests.support.scratch import TINY, flags, hashes, matchwright, orphans, require

_CHECKOUT = Path(__file__).parents[1]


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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subprocess.run(["git", "clone", "--quiet", _CHECKOUT, scratch / "clone"], check=True)
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder]
        subprocess.run([*build, str(scratch / "clone")], check=True)
        sources = {"wheel": str(next(scratch.glob("*.whl"))), "git": f"git+file://{scratch / 'clone'}"}
        results = []
        for name, requirement in sources.items():
            command = [_install(scratch / name, requirement, "--fresh" in sys.argv)]
            project = scratch / f"from-{name}"
            matchwright(project, "init", *flags(TINY), command=command, cwd=scratch)
            matchwright(project, "run", command=command, cwd=scratch)
            require(not orphans(project), "a process outlived the command")
            status = matchwright(project, "dvc", "status", "--json", command=command, cwd=scratch).stdout
            require(status.strip() == "{}", f"DVC's status is {status}")
            results.append(hashes(project, "models", "dvc.lock"))
            print(f"From the {name}: init and run work.", flush=True)
        require(results[0] == results[1], "the two installations gave different bytes")


if __name__ == "__main__":
    main()
