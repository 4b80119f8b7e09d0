import pytest

from matchwright.cli import main


def test_windows_is_pointed_to_wsl_at_once(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(SystemExit, match="WSL"):
        main(["run"])


@pytest.mark.parametrize(("verb", "switch"), [([], "--version"), (["check"], "--returning")])
def test_help_shows_no_value_after_a_switch(capsys, verb, switch):
    with pytest.raises(SystemExit):
        main([*verb, "--help"])
    text = capsys.readouterr().out
    assert switch in text
    assert "bool" not in text
