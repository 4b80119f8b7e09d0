import os
import subprocess
import sys

PROGRAM = "from matchwright.compiled import kernel\n@kernel\ndef twice(x): return 2 * x\nprint(twice(21))\n"


def run(tmp_path, cache):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    environment["XDG_CACHE_HOME"] = str(cache)
    return subprocess.check_output([sys.executable, tmp_path / "program.py"], env=environment, text=True)


def test_a_kernel_is_cached_in_the_users_cache_folder(tmp_path):
    assert run(tmp_path, tmp_path / "cache") == "42\n"
    assert list((tmp_path / "cache/matchwright").rglob("*.nbc"))


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path, tmp_path / "file/cache") == "42\n"
    assert not list(tmp_path.rglob("*.nbc"))
