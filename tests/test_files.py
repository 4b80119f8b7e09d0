import os
import re
import shutil
from pathlib import Path

import pytest

import matchwright
from matchwright.errors import InputError
from matchwright.files import (
    STAMP,
    atomic_file,
    atomic_folder,
    check_no_links,
    clear_drafts,
    holds_format,
    remove,
    stamped_folder,
    write_bytes,
)


def test_a_failed_write_leaves_the_old_content_and_no_litter(tmp_path):
    write_bytes(tmp_path / "folder/file", b"old")
    with pytest.raises(OSError, match="full"), atomic_file(tmp_path / "folder/file") as draft:
        draft.write_bytes(b"half")
        raise OSError("full")
    with pytest.raises(OSError, match="full"), atomic_folder(tmp_path / "folder") as draft:
        (draft / "file").write_bytes(b"half")
        raise OSError("full")
    assert (tmp_path / "folder/file").read_bytes() == b"old"
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "folder"]


def contents(folder):
    return {str(path): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_nothing_is_replaced_or_deleted_through_a_link(tmp_path):
    write_bytes(tmp_path / "real/file", b"theirs")
    (tmp_path / "folder-link").symlink_to("real")
    (tmp_path / "file-link").symlink_to("real/file")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="is a link"), atomic_folder(tmp_path / "folder-link"):
        pass
    with pytest.raises(InputError, match="is a link"):
        write_bytes(tmp_path / "file-link", b"ours")
    with pytest.raises(InputError, match="is a link"):
        remove(tmp_path / "folder-link/file", within=tmp_path)
    with pytest.raises(InputError, match="outside"):
        remove(tmp_path / "work/../real", within=tmp_path / "work")
    assert contents(tmp_path) == before
    remove(tmp_path / "folder-link", within=tmp_path)
    assert not (tmp_path / "folder-link").is_symlink()
    assert (tmp_path / "real/file").read_bytes() == b"theirs"


def test_a_link_into_the_cache_of_dvc_is_replaced_and_the_cache_is_kept(tmp_path):
    cached = tmp_path / "cache/files/md5/ab" / ("c" * 30)
    write_bytes(cached, b"old")
    (tmp_path / "journal").symlink_to(cached)
    write_bytes(tmp_path / "journal", b"new")
    assert (cached.read_bytes(), (tmp_path / "journal").read_bytes()) == (b"old", b"new")


@pytest.mark.parametrize("theirs", ["edges.csv", "notes.txt", "more/edges.csv"])
def test_a_stamped_folder_is_replaced_until_the_user_changes_it(tmp_path, theirs):
    for content in (b"first", b"second"):
        with stamped_folder(tmp_path / "out") as draft:
            (draft / "edges.csv").write_bytes(content)
    assert (tmp_path / "out/edges.csv").read_bytes() == b"second"
    write_bytes(tmp_path / "out" / theirs, b"mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="did not write"), stamped_folder(tmp_path / "out", lambda _: True):
        pass
    assert contents(tmp_path) == before


def test_a_folder_without_a_stamp_needs_other_proof(tmp_path):
    write_bytes(tmp_path / "out/edges.csv", b"mine")
    with pytest.raises(InputError, match=r"edges\.csv"), stamped_folder(tmp_path / "out"):
        pass
    with stamped_folder(tmp_path / "out", released=lambda folder: (folder / "edges.csv").exists()):
        pass
    assert [path.name for path in (tmp_path / "out").iterdir()] == [STAMP]


def test_a_released_policy_is_recognised_but_not_with_anything_beside_it(tmp_path):
    proof = holds_format("policy.json", "arrays.safetensors")
    folder = shutil.copytree(Path(__file__).parent / "fixtures/policy-v1/resolve", tmp_path / "policy")
    assert proof(folder)
    write_bytes(folder / "notes.txt", b"mine")
    assert not proof(folder)
    write_bytes(tmp_path / "other/policy.json", b'{"Statement": []}')
    assert not proof(tmp_path / "other")


def test_a_killed_replacement_is_taken_back(tmp_path):
    write_bytes(tmp_path / ".previous-12-my-folder/file", b"old")
    write_bytes(tmp_path / ".draft-12-my-folder/file", b"half")
    clear_drafts(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["my-folder"]
    assert (tmp_path / "my-folder/file").read_bytes() == b"old"


def test_what_is_no_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="Name a file"):
        write_bytes(tmp_path / "pipe", b"text")
    assert (tmp_path / "pipe").is_fifo()


def test_a_link_counts_only_below_the_folder_that_is_set_aside(tmp_path):
    (tmp_path / "real/data").mkdir(parents=True)
    (tmp_path / "project").symlink_to("real")
    check_no_links(tmp_path / "project/data/train", within=tmp_path / "project")
    with pytest.raises(InputError, match="project is a link"):
        check_no_links(tmp_path / "project/data/train", within=tmp_path)


def test_no_other_module_deletes_files():
    package = Path(matchwright.__file__).parent
    deletion = re.compile(r"\brmtree\(|\.unlink\(|\bos\.remove\(")
    deleting = [
        path.relative_to(package) for path in package.rglob("*.py") if deletion.search(path.read_text())
    ]
    assert deleting == [Path("files.py")], "Delete with matchwright.files.remove."
