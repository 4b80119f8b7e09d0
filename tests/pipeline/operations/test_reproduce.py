import json
from dataclasses import replace

import pytest

from matchwright import InputError
from matchwright.pipeline.operations.reruns import reproduce
from tests.support.published import WORKING_FILES
from tests.support.scratch import hashes


def test_a_run_is_reproduced_after_its_log_was_overwritten(project, tmp_path):
    first = project.runs()[0][0]
    before = hashes(project.root, *WORKING_FILES, ".dvc/cache")
    (project.root / "stages" / "select.py").write_text("raise SystemExit('edited since')")
    result = reproduce(project.root, first.info.run_id, tmp_path / "again")
    assert result.identical, str(result)
    assert result.changes == []
    assert result.outputs["models/tuned"][1] == first.data.tags["dvc.output.models/tuned"]
    assert json.loads((tmp_path / "again/reports/metrics.json").read_text())["selected"] == "greedy"
    assert hashes(project.root, *WORKING_FILES, ".dvc/cache") == before
    assert "NOT identical" in str(replace(result, outputs=result.outputs | {"reports": ("a", "b")}))


@pytest.mark.parametrize("run_id", ["0" * 32, "latest' or 1"])
def test_an_unknown_run_is_refused(original, run_id):
    with pytest.raises(InputError, match="has no run"):
        reproduce(original.root, run_id)
