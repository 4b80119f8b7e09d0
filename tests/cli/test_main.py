import pytest

from matchwright.cli import main


def test_windows_is_pointed_to_wsl_at_once(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(SystemExit, match="WSL"):
        main(["run"])
