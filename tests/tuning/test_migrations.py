"""What release 8918009 stored or was told. Its unfinished run was made by `toys.planted` under `RELEASED`."""

import shutil
from pathlib import Path

import pytest
from pydantic import ValidationError

from matchwright.tuning import Tuner, TuneSettings, TuningError, read_journal, replay, tune
from tests.tuning import toys

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = {
    "space": toys.SPACE,
    "steps": 8,
    "population": 3,
    "generations": 3,
    "scouts": {"count": 4, "keep": 2},
    "exploit": {"noise": 2},
}


def test_removed_settings_open_and_only_changed_ones_are_named(recwarn):
    defaults = {
        "sizes": None,
        "explore": {"factors": (0.8, 1.2)},
        "cost_model": {"enabled": False, "trees": 60},
    }
    assert TuneSettings(**defaults) == TuneSettings(cost_model={"enabled": False}) and not recwarn
    with pytest.warns(UserWarning, match=r"no effect.*: exploit.noise, scouts.count, scouts.keep. Delete"):
        TuneSettings(**RELEASED)
    with pytest.raises(ValidationError, match="tres"):
        TuneSettings(cost_model={"tres": 60})


@pytest.mark.filterwarnings("ignore:tune. these settings")
def test_an_unfinished_run_goes_on_and_another_is_told_apart(tmp_path):
    folder = shutil.copytree(FIXTURES / "live-tuning-v2", tmp_path / "live")
    before = read_journal(folder).trials
    for changes, identity in (({"exploit": {}}, "data"), ({}, "other data")):
        with pytest.raises(TuningError, match="holds a run with other settings"):
            Tuner(TuneSettings(**RELEASED | changes), folder=folder, identity=identity)
    for _ in range(2):
        result = tune(toys.planted, TuneSettings(**RELEASED), folder=folder, identity="data")
        assert len(before) == 8 and result.journal.trials[:8] == before
        assert [one.stop for one in result.schedule] == [8, 16, 24]


def test_a_journal_of_version_two_opens_whole(tmp_path):
    journal = read_journal(FIXTURES / "journal-v2")
    assert [(one.number, one.size, len(journal.members(one.generation))) for one in journal.generations] == [
        (0, 3, 3),
        (1, 2, 2),
        (2, 1, 1),
        (3, 1, 1),
    ]
    assert journal.stop_reason.startswith("1 generation did not improve")
    told = replay(
        lambda t: t.report_evaluation(t.stop, {"score": 0}, f"{t.name} {t.total}".encode()), journal
    )
    assert told.checkpoint == b"g03-m00 12"
    journal.save(tmp_path / "again.jsonl")
    assert read_journal(tmp_path / "again.jsonl") == journal
