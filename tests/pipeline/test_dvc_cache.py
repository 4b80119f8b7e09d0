import sys

import pytest

from matchwright import InputError
from matchwright.pipeline.dvc_cache import (
    cache_folder,
    collect_garbage,
    copy_out,
    hash_of,
    start_dvc,
)
from tests.support.scratch import hashes


@pytest.fixture
def versions(tmp_path, monkeypatch):
    """The hashes of three versions of a folder, of which the workspace has the last."""
    from dvc.repo import Repo

    start_dvc(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log").mkdir()
    found = []
    for text in ("first", "the second", "and the third"):
        (tmp_path / "log" / "rows").write_text(text * 1000)
        with Repo(str(tmp_path)) as repo:
            repo.add("log")
        found.append(hash_of(tmp_path, "log"))
        assert found[-1] in (tmp_path / "log.dvc").read_text()
    return found


def test_only_what_nothing_names_is_collected(tmp_path, versions):
    before = hashes(tmp_path, ".dvc/cache")
    size = collect_garbage(tmp_path, versions[:1], dry_run=True)
    assert 10_000 < size < 10_200  # the second file, and the list of its folder
    assert hashes(tmp_path, ".dvc/cache") == before
    assert collect_garbage(tmp_path, versions[:1], dry_run=False) == size
    assert [copy_out(tmp_path, md5, tmp_path / md5) for md5 in versions] == [True, False, True]
    assert (tmp_path / versions[0] / "rows").read_text() == "first" * 1000


def test_a_cache_outside_the_project_is_never_collected(tmp_path, versions):
    before = hashes(tmp_path, ".dvc/cache")
    start_dvc(tmp_path / "other", cache_folder(tmp_path))
    assert collect_garbage(tmp_path / "other", [], dry_run=False) is None
    assert hashes(tmp_path, ".dvc/cache") == before


def test_a_damaged_object_is_not_copied_out(tmp_path, versions):
    (stored,) = [file for file in cache_folder(tmp_path).rglob("*") if file.stat().st_size == 5000]
    stored.chmod(0o644)
    stored.write_text("first")
    stored.chmod(0o444)
    with pytest.raises(InputError, match="does not match its hash"):
        copy_out(tmp_path, versions[0], tmp_path / "out")


def test_a_remote_without_its_driver_is_named_with_its_package(tmp_path, monkeypatch, dead_address):
    start_dvc(tmp_path)
    (tmp_path / ".dvc" / "config.local").write_text(
        f"[core]\nremote = team\n['remote \"team\"']\nurl = s3://logs\nendpointurl = http://{dead_address}\n"
    )
    monkeypatch.setitem(sys.modules, "dvc_s3", None)
    with pytest.raises(InputError, match="requires 'dvc-s3'"):
        copy_out(tmp_path, "0" * 32, tmp_path / "out")
