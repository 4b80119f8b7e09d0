"""Running a copy of a project, which leaves the project itself as it is."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from matchwright.errors import InputError
from matchwright.pipeline.children import stop_child, when_parent_leaves


def run_copy(folder: Path, environment: Mapping[str, str | None]) -> None:
    """Run the copy's code on the copy's snapshot. None in `environment` unsets a name."""
    merged = {**os.environ, "MLFLOW_RUN_ID": None, **environment}
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        cwd=folder,
        env={name: value for name, value in merged.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        status = child.wait()
    finally:
        stop_child(child, patience=15)
    if status:
        message = f"the run of the copy ended with status {status}, for the reason above."
        raise InputError(message) if status == 2 else ChildProcessError(message)


def _main() -> int:
    from matchwright.pipeline.runner import run_project

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    when_parent_leaves(lambda: os.kill(os.getpid(), signal.SIGTERM))
    try:
        run_project(Path.cwd(), assignments=["tracking.publish=false"], prefect=False, from_snapshot=True)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(_main())
