"""The manual names exactly what is public, and its links lead somewhere."""

import importlib
import re
from pathlib import Path

import pytest

from matchwright.cli import _VERBS

ROOT = Path(__file__).parents[1]
API = (ROOT / "docs/api.md").read_text()


def section(title):
    return API.partition(f"## {title}\n")[2].partition("\n## ")[0]


def quoted(text):
    return set(re.findall(r"`([\w.-]+)`", text))


def rows(title):
    return [line.split("|")[1:-1] for line in section(title).splitlines() if line.startswith("| ")][1:]


def test_the_listed_names_are_the_exported_ones():
    listed, module = {}, None
    for home, names, _ in rows("Python"):
        module = home.strip(" `") or module
        listed[module] = listed.get(module, set()) | quoted(names)
    assert len(listed) == 7
    for name, names in listed.items():
        module = importlib.import_module(name)
        assert set(module.__all__) - {"__version__"} == names
        assert all(getattr(module, one) for one in names)


def test_every_command_and_fixture_is_listed():
    assert quoted(" ".join(row[0] for row in rows("Commands"))) == set(_VERBS)
    fixtures = {folder.name for folder in (ROOT / "tests/fixtures").glob("*-v[0-9]*")}
    assert quoted(" ".join(row[2] for row in rows("Stored formats"))) == fixtures


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_lead_to_a_page_and_a_heading(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor and path.exists() else []
        anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
        if not path.exists() or (anchor and anchor not in anchors):
            broken.append(f"{target}#{anchor}")
    assert broken == []
