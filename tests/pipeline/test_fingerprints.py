from pathlib import Path

import pytest

import matchwright
from matchwright.layout import STAGES
from matchwright.pipeline.fingerprints import fingerprint, library_files
from matchwright.pipeline.matching.params import Params
from tests.support.projects import params_with


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("data/generators/graphs.py", {"generate"}),
        ("readers/reading.py", {"generate", "evaluate"}),
        ("policies/matching/rules/prices.py", set(STAGES)),  # generate replays what was served
        ("policies/settings.py", {"rivals", "tune", "select", "evaluate"}),
        ("tuning/settings.py", {"tune", "select", "evaluate"}),
        ("training/matching/loop.py", {"tune", "select", "evaluate"}),
        ("evaluation/report/page.py", {"evaluate"}),
        ("data/arrays.py", set(STAGES)),
        ("pipeline/prefect_server.py", set()),
        ("cli/project.py", set()),
    ],
)
def test_a_library_file_counts_for_the_stages_that_use_it(file, stages):
    path = Path(matchwright.__file__).parent / file
    assert path.exists()
    assert {stage for stage in STAGES if path in library_files(Params, stage)} == stages


def test_no_module_that_decides_a_result_is_overlooked():
    """One that only `import_module` loads would be."""
    package = Path(matchwright.__file__).parent
    counted = set().union(*(library_files(Params, stage) for stage in STAGES))
    parts = ("data", "environments", "bounds", "policies", "training")
    modules = {path for part in parts for path in (package / part).rglob("[!_]*.py")}
    of_no_stage = {"live.py", "cancel.py", "last_step.py", "grads.py"}
    assert {path.name for path in modules - counted} <= of_no_stage


def test_a_plug_in_and_its_imports_count_for_the_stages_that_use_it(tmp_path):
    (tmp_path / "ours").mkdir()
    (tmp_path / "ours" / "rules.py").write_text(
        "import numpy\nfrom . import weights\nfrom limits import TOP\n"
    )
    for name in ("ours/__init__.py", "ours/weights.py", "limits.py", "unrelated.py"):
        (tmp_path / name).write_text("")
    params = params_with("rivals.rules=[greedy, 'ours.rules:choose']")

    def affected_by_editing(name):
        before = {stage: fingerprint(tmp_path, params, stage) for stage in STAGES}
        (tmp_path / name).write_text("TOP = 1\n")
        return {stage for stage in STAGES if fingerprint(tmp_path, params, stage) != before[stage]}

    assert affected_by_editing("unrelated.py") == set()
    for name in ("limits.py", "ours/weights.py", "ours/rules.py"):
        assert affected_by_editing(name) == {"rivals", "select", "evaluate"}
