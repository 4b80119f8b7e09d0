import json

import pytest

from matchwright import InputError
from matchwright.workflow.tracking.store import read_versioned


def test_a_newer_format_is_refused(tmp_path):
    (path := tmp_path / "record.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="Upgrade matchwright"):
        read_versioned(path)
