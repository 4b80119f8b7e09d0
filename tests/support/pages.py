"""Run the shell blocks of a page of the manual, in one shell."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.servers import free_port

DOCS = Path(__file__).parents[2] / "docs"


def _blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def run_page(name, folder, changes):
    """What the commands print, which must hold the page's text blocks. The page ends by stopping $server."""
    page = (DOCS / name).read_text()
    script = "".join(_blocks(page, "sh")).replace("8000", str(free_port()))
    for old, new in changes.items():
        script = script.replace(old, new)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    environment.pop("MATCHWRIGHT_TOKEN", None)
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "localhost"}
    with (folder / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", f"{script}wait $server"],
            cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT, start_new_session=True,
        )  # fmt: skip
    try:
        shell.wait(900)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    printed = (folder / "output").read_text()
    assert shell.returncode == 0, printed
    for promised in _blocks(page, "text"):
        assert promised in printed
    return printed
