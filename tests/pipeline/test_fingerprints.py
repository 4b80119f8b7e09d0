import re
from pathlib import Path

import pytest

import matchwright
from matchwright.files import write_bytes
from matchwright.pipeline import fingerprints
from matchwright.pipeline.fingerprints import fingerprint
from matchwright.pipeline.matching import task as matching
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.own_trainer import task as own_trainer
from tests.support.projects import STAGES, params_with


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("policies/rules.py", set(STAGES)),
        ("compiled.py", set(STAGES)),
        ("training/loop.py", {"tune", "select", "evaluate"}),
        ("evaluation/report/templates/page.html", {"select", "evaluate"}),
        ("training/__pycache__/loop.pyc", set()),
        ("pipeline/prefect_server.py", set()),
        ("cli/project.py", set()),
    ],
)
def test_a_library_file_counts_for_the_stages_that_use_it(file, stages, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_PACKAGE", tmp_path)
    monkeypatch.setattr(fingerprints, "library_hash", fingerprints.library_hash.__wrapped__)
    before = {stage: fingerprint(tmp_path, Params(), stage) for stage in STAGES}
    write_bytes(tmp_path / file, b"edited")
    assert {stage for stage in STAGES if fingerprint(tmp_path, Params(), stage) != before[stage]} == stages


@pytest.mark.parametrize("task", [matching.TASK, own_trainer.TASK], ids=["matching", "own trainer"])
def test_a_stages_part_of_the_library_holds_all_that_it_imports(task):
    """The pipeline itself only moves data about."""
    package = Path(matchwright.__file__).parent
    for code in task.code.values():
        folders = {name for name in code.library if not name.startswith("pipeline")}
        text = "".join(path.read_text() for name in folders for path in (package / name).rglob("*.py"))
        imported = set(re.findall(r"^\s*from matchwright\.(\w+)", text, re.MULTILINE))
        assert {name for name in imported if (package / name).is_dir()} <= folders


def test_a_plug_in_and_its_imports_count_for_the_stages_that_use_it(tmp_path):
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours" / "rules.py").write_text(
        "import numpy\nfrom . import weights\nfrom limits import TOP\n"
        "PRICES = HERE / 'tables' / 'prices.csv'\n"
    )
    for name in (
        "ours/__init__.py",
        "ours/weights.py",
        "ours/tables/prices.csv",
        "limits.py",
        "unrelated.py",
    ):
        write_bytes(tmp_path / name, b"")
    params = params_with("rivals.rules=[greedy, 'ours.rules:choose']")

    def affected_by_editing(name):
        before = {stage: fingerprint(tmp_path, params, stage) for stage in STAGES}
        (tmp_path / name).write_text("TOP = 1\n")
        return {stage for stage in STAGES if fingerprint(tmp_path, params, stage) != before[stage]}

    assert affected_by_editing("unrelated.py") == set()
    for name in ("limits.py", "ours/weights.py", "ours/tables/prices.csv", "ours/rules.py"):
        assert affected_by_editing(name) == {"rivals", "select", "evaluate"}


@pytest.mark.parametrize(
    ("code", "counts"),
    [
        ("open('trace.csv', 'a').write('x')", False),
        ("open(os.path.join(HERE, 'trace.csv'), mode='wb')", False),
        ("OUT = Path(__file__).with_name('trace.csv')\nOUT.open('a')\nOUT.write_text('')", False),
        ("NAME = 'trace.csv'\nOUT = HERE / NAME\nframe.to_csv(OUT)", False),
        ("logging.basicConfig(filename='trace.csv')", False),
        ("open('trace.csv')", True),
        ("open('trace.csv', 'a+')", True),
        ("OUT = 'trace.csv'", True),  # for another module to read
        ("OUT = 'trace.csv'\nOUT = HERE / OUT\nread(OUT)", True),
        ("OUT = Path('trace.csv')\nOUT.read_text()\nif __name__ == '__main__': OUT.write_text('')", True),
        ("np.savetxt('trace.csv', x)\nnp.loadtxt('trace.csv')", True),
    ],
)
def test_a_file_that_a_plug_in_only_writes_reruns_nothing(tmp_path, code, counts):
    (tmp_path / "tracing.py").write_text(code)
    params = params_with("rivals.rules=[greedy, 'tracing:choose']")
    before = fingerprint(tmp_path, params, "rivals")
    (tmp_path / "trace.csv").write_text("one more line")
    assert (fingerprint(tmp_path, params, "rivals") != before) == counts


@pytest.mark.parametrize(
    ("stages", "is_the_users"),
    [
        ("outs: [reports/matchwright]", True),
        ("outs: [./reports/matchwright/]", True),
        ("outs: [reports]", False),
        ("cmd: cp -r reports /srv/reports/matchwright ../reports/matchwright/", False),
        ("deps: [old-reports/matchwright, reports/matchwright.pdf]", False),
    ],
)
def test_a_file_in_reports_counts_only_where_that_folder_is_the_users(tmp_path, stages, is_the_users):
    (tmp_path / "dvc.yaml").write_text(stages)
    (tmp_path / "priced.py").write_text("open('reports/tables/prices.csv')")
    params = params_with("rivals.rules=[greedy, 'priced:choose']")
    before = fingerprint(tmp_path, params, "rivals")
    write_bytes(tmp_path / "reports/tables/prices.csv", b"1")
    assert (fingerprint(tmp_path, params, "rivals") != before) == is_the_users
