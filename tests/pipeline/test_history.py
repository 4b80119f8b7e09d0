from pathlib import Path

from matchwright.pipeline import history
from matchwright.pipeline.dvc_adapter import Pipeline
from tests.support.scratch import hashes

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_new_schedule_to_replay_is_not_written_through_dvcs_link(tmp_path):
    (tmp_path / ".dvc").mkdir()
    (tmp_path / ".dvc/config").write_text("[cache]\n    type = symlink\n")
    history.replay(tmp_path, FIXTURES / "journal-v1")
    with Pipeline(tmp_path).open() as repo:
        repo.add("history")
    assert history.replay_journal(tmp_path).is_symlink()
    cache = hashes(tmp_path, ".dvc/cache")

    with history.handing_over(tmp_path, [], None, FIXTURES / "journal-v2"):
        pass

    assert hashes(tmp_path, ".dvc/cache") == cache
    expected = (FIXTURES / "journal-v2/journal.jsonl").read_bytes()
    assert history.replay_journal(tmp_path).read_bytes() == expected
