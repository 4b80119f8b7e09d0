import json

import pytest

from matchwright.cli import main
from tests.support import frames


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command beside `log`, which holds the matching frames as CSV files."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log").mkdir()
    frames.edges().write_csv("log/edges.csv")
    frames.roster().write_csv("log/resources.csv")

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main(list(arguments))
        out, err = capsys.readouterr()
        assert ending.value.code == status, err
        return err if status else json.loads(out) if "--json" in arguments else out

    return run
