"""Runs the shell blocks of docs/tutorial.md, in one shell."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"

# The one change: the run is small and skips Prefect's server, both of which other tests cover.
SMALL_RUN = (
    "--no-prefect -S tune.population=2 -S tune.generations=1 -S tune.steps=512 -S workers.count=1 "
    "-S 'rivals.rules=[greedy, threshold]' -S evaluate.stress_episodes=0 -S 'evaluate.safety_rhos=[]'"
)


@pytest.mark.operational
def test_the_tutorial(tmp_path):
    page = TUTORIAL.read_text()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    script = script.replace("8000", str(port)).replace("run -C repairs", f"run -C repairs {SMALL_RUN}")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    environment.pop("MATCHWRIGHT_TOKEN", None)
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "localhost"}
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", f"{script}wait $server"],
            cwd=tmp_path, env=environment, stdout=output, stderr=subprocess.STDOUT, start_new_session=True,
        )  # fmt: skip
    try:
        shell.wait(900)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "output").read_text()
    assert shell.returncode == 0, printed

    for promised in re.findall(r"^```text\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        assert promised in printed
    assert re.search(r"episodes +90, ", printed)
    assert re.search(r'"status":"ok".*"version":1', printed)
    decisions = [json.loads(reply) for reply in re.findall(r'\{"resource":.*?\}', printed)]
    assert [(one["resource"], one["step"]) for one in decisions] == [("Ana", 0), ("Ana", 0), ("Bo", 1)]
    arrivals = [row.split(",") for row in (tmp_path / "repairs/april/arrivals.csv").read_text().split()]
    assert [(row[1], row[-1]) for row in arrivals[1:]] == [("9001", "Ana"), ("9002", "Bo")]
