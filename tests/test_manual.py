"""The manual names exactly what is public, its reference is current, and it builds as a site."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import write_reference

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/matchwright"
API = (ROOT / "docs/api.md").read_text()


def section(title):
    return API.partition(f"## {title}\n")[2].partition("\n## ")[0]


def quoted(text):
    return set(re.findall(r"`([\w.-]+)`", text))


def rows(title):
    return [line.split("|")[1:-1] for line in section(title).splitlines() if line.startswith("| ")][1:]


def test_the_listed_names_are_the_exported_ones():
    listed = {module.strip(" `"): quoted(names) for module, names in rows("Python")}
    assert set(listed) == set(write_reference.MODULES)
    for name, names in listed.items():
        module = importlib.import_module(name)
        assert set(module.__all__) - {"__version__"} == names
        assert all(getattr(module, one) for one in names)


def test_the_reference_is_current():
    stale = [path.name for path, text in write_reference.pages().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_the_site_builds_and_can_be_searched(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    entries = json.loads((tmp_path / "search/search_index.json").read_text())["docs"]
    assert any(entry["title"] == "Glossary" for entry in entries)


def test_every_fixture_is_listed():
    fixtures = {folder.name for folder in (ROOT / "tests/fixtures").glob("*-v[0-9]*")}
    assert quoted(" ".join(row[2] for row in rows("Stored formats"))) == fixtures


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_to_a_page_and_a_heading(name):
    page, broken = ROOT / name, []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor and path.exists() else []
        anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
        if not path.exists() or (anchor and anchor not in anchors):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+/\w+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 10
    assert [one for one in named if not (ROOT / one).exists() and not (SOURCE / one).exists()] == []
