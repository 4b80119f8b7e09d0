"""Installed from a wheel, outside the checkout, both kinds of project run with no network."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from unittest.mock import patch

import pytest

from matchwright.pipeline.processes import turn_off_telemetry

CHECKOUT = Path(__file__).parents[1]


def install_wheel(folder):
    """A new environment that has the wheel, and borrows this one's other packages."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, CHECKOUT], check=True)
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", *folder.glob("*.whl")], check=True)
    # A folder named in a .pth file has its own .pth files ignored, so the checkout stays out of sight.
    borrowed = Path(pytest.__file__).parents[1]
    Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}), "borrowed.pth").write_text(
        str(borrowed)
    )
    where = [python, "-c", "import matchwright; print(matchwright.__file__)"]
    assert str(folder) in subprocess.check_output(where, text=True, cwd=folder)
    return folder / "venv/bin/matchwright"


@pytest.mark.operational
@pytest.mark.skipif(sys.platform != "linux", reason="network namespaces are Linux's")
def test_the_wheel_runs_both_kinds_of_project_offline(tmp_path):
    command = install_wheel(tmp_path)
    with patch.dict(os.environ, clear=True):
        turn_off_telemetry()
        ours = set(os.environ)
    # The command must turn telemetry off by itself, so it inherits none of those settings.
    plain = {name: value for name, value in os.environ.items() if name not in ours}
    offline = ["unshare", "--map-root-user", "--net", sys.executable, "-m", "tests.support.offline"]
    done = subprocess.run(
        [*offline, tmp_path, command], cwd=CHECKOUT, env=plain, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
