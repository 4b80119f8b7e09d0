import shutil
import tarfile
from pathlib import Path

import pytest

from matchwright import InputError
from matchwright.pipeline import scaffold
from matchwright.pipeline.params import load_params
from matchwright.pipeline.scaffold import check_copies, templates, upgrade
from tests.support.published import command
from tests.support.scratch import hashes

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = ["first-release/project", "second-release/shop", "second-release/houses"]


def unpack(name, root):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(root, filter="data")
    return root


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.fixture
def current(tmp_path):
    root = unpack("second-release/shop", tmp_path / "shop")
    upgrade(root)
    return root


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """The templates, to change."""
    for name, content in templates(load_params(scaffold.template_folder()), tmp_path).items():
        (tmp_path / "next" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "next" / name).write_bytes(content)
    monkeypatch.setattr(scaffold, "template_folder", lambda: tmp_path / "next")
    return tmp_path / "next"


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_project_gets_the_present_copies_and_nothing_else_changes(name, tmp_path):
    root = unpack(name, tmp_path)
    before, new = hashes(root, ""), templates(load_params(root), root)
    assert not upgrade(root).diffs
    assert {name: (root / name).read_bytes() for name in new} == new
    assert {name for name, _ in before.items() - hashes(root, "").items()} <= new.keys()
    check_copies(root)
    assert str(upgrade(root)) == "The flows and stages are up to date."


def test_a_lost_dvc_yaml_comes_back_with_the_reports_where_they_were(current):
    before = (current / "dvc.yaml").read_bytes()
    (current / "dvc.yaml").unlink()
    assert (current / "reports").is_dir() and upgrade(current).added == ["dvc.yaml"]
    assert (current / "dvc.yaml").read_bytes() == before


@pytest.mark.parametrize("verb", ["run", "dvc repro", "sweep seed=0,1", "schedule --cron @daily"])
def test_copies_that_are_too_old_are_refused_before_anything_runs(verb, tmp_path, capsys):
    root, (first, *rest) = unpack("first-release/project", tmp_path), verb.split()
    results = ("params.yaml", "fingerprints.json", "dvc.lock", "snapshot", "models")
    before = hashes(root, *results)
    assert command(first, "-C", root, *rest) == 2
    assert "Run `matchwright upgrade`" in capsys.readouterr().err
    assert hashes(root, *results) == before


def test_an_edited_copy_is_kept_and_its_outdated_lines_are_named(tmp_path, capsys):
    root = unpack("first-release/project", tmp_path)
    for name in ("stages/rivals.py", "stages/generate.py", "dvc.yaml"):
        append(root / name, "# mine\n")
    mine = hashes(root, "stages/rivals.py", "stages/generate.py", "dvc.yaml")
    assert command("upgrade", "-C", root) == 1
    printed = capsys.readouterr().out
    assert hashes(root, *mine) == mine
    assert "-    fit_rivals(run)" in printed
    assert printed.endswith(
        "stages/rivals.py, line 3: this Matchwright has no matchwright.project.fit_rivals.\n"
    )
    with pytest.raises(InputError, match=r"stages/rivals.py, line 3"):
        check_copies(root)
    (root / "stages/rivals.py").rename(root / "rivals.txt")
    assert upgrade(root).added == ["stages/rivals.py"]
    check_copies(root)


def test_a_method_that_is_gone_is_found_but_other_objects_are_the_users(current):
    (current / "flows/mine.py").write_text(
        "from matchwright.workflow import Run, Tuning, open_run\n"
        "step = Tuning.gone\n"
        "def first(run: Run[int]):\n"
        "    run.note(run.root.name), run.lost()\n"
        "def second(other):\n"
        "    with open_run() as ours, other.start() as run:\n"
        "        ours.vanished(), run.anything()\n"
    )
    assert [line.split()[2::5] for line in upgrade(current).broken] == [
        ["2:", "Tuning.gone."],
        ["4:", "Run.lost."],
        ["7:", "Run.vanished."],
    ]


def test_a_later_release_needs_no_list_of_this_ones_files(current, next_release):
    append(next_release / "stages/select.py", "VALUE = 1\n")
    upgrade(current)
    append(next_release / "stages/select.py", "# Only a comment.\n")
    check_copies(current)
    append(next_release / "stages/select.py", "VALUE = 2\n")
    (next_release / "flows/schedule.py").unlink()
    with pytest.raises(InputError, match=r"copies of stages/select.py are from another release"):
        check_copies(current)
    result = upgrade(current)
    assert (result.replaced, result.removed) == (["stages/select.py"], ["flows/schedule.py"])


def test_windows_line_ends_are_no_edit(tmp_path):
    stage = unpack("first-release/project", tmp_path) / "stages/rivals.py"
    stage.write_bytes(stage.read_bytes().replace(b"\n", b"\r\n"))
    assert "stages/rivals.py" in upgrade(tmp_path).replaced


def test_nothing_is_replaced_through_a_link(tmp_path):
    root = unpack("first-release/project", tmp_path / "project")
    (root / "stages").symlink_to(shutil.move(root / "stages", tmp_path / "shared"))
    before = hashes(tmp_path, "")
    with pytest.raises(InputError, match="is a link"):
        upgrade(root)
    assert hashes(tmp_path, "") == before
