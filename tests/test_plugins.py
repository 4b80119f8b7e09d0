import subprocess
import sys

import pytest

from matchwright import InputError
from matchwright.plugins import import_object, pinned

RULE = """
from pathlib import Path
from stored_parts import sizes

def answer():
    import stored_parts.sizes
    return sizes.SIZE, stored_parts.sizes.SIZE

def prices(name="prices.txt"):
    return Path(__file__).resolve().with_name(name).read_text()
"""


def write_code(folder, size):
    (folder / "stored_parts").mkdir(parents=True)
    (folder / "stored_rule.py").write_text(RULE)
    (folder / "stored_parts/__init__.py").write_text("")
    (folder / "stored_parts/sizes.py").write_text(f"SIZE = {size}")


def version(root, size):
    folder = root / "mlflow/store/policies" / str(size)
    write_code(folder / "code", size)
    (folder / "MLmodel").touch()
    return folder / "artifacts/policy"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    write_code(tmp_path, 3)
    return tmp_path


def test_two_versions_and_the_present_code_run_side_by_side(root):
    names = [pinned("stored_rule:answer", version(root, size)) for size in (1, 2)]
    functions = [import_object(name, "rule") for name in (*names, "stored_rule:answer")]
    assert [function() for function in functions] == [(1, 1), (2, 2), (3, 3)]
    assert not list((root / "mlflow").rglob("__pycache__"))


def test_only_code_that_a_version_holds_is_pinned(root):
    folder = version(root, 1)
    assert [pinned(name, folder) for name in ("greedy", "math:sqrt")] == ["greedy", "math:sqrt"]
    assert pinned("stored_rule:answer", root / "models/policy") == "stored_rule:answer"


def test_a_stored_module_still_finds_the_data_beside_its_original(root):
    (root / "prices.txt").write_text("7")
    assert import_object(pinned("stored_rule:prices", version(root, 4)), "rule")() == "7"


def test_a_stored_module_reads_its_stored_data_and_the_present_for_the_rest(root):
    folder = version(root, 6)
    (folder.parents[1] / "code/prices.txt").write_text("then")
    for name in ("prices.txt", "large.txt"):
        (root / name).write_text("now")
    prices = import_object(pinned("stored_rule:prices", folder), "rule")
    assert (prices(), prices("large.txt")) == ("then", "now")


def test_a_new_process_finds_the_code_of_a_pinned_name(root):
    name = pinned("stored_rule:answer", version(root, 5))
    code = f"from matchwright.plugins import import_object; print(import_object({name!r}, 'rule')())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(5, 5)\n"
    with pytest.raises(InputError, match="no version with that code"):
        import_object("stored_rule:answer@0123456789ab", "rule")
