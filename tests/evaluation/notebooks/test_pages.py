"""Every way of showing a result keeps a user's names as text, and the example notebook runs."""

import base64
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import matchwright
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from tests.support.frames import NAMES
from tests.support.served import serve

EXAMPLE = Path(__file__).parents[3] / "examples" / "fleets.ipynb"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.plotted = set(), "", ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(dict(attributes)["src"].partition(",")[2]))
            self.tags |= {element.tag.partition("}")[2] for element in svg.iter()}
            self.plotted += "".join(svg.itertext())

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def pages(command):
    """The files of a ranking, a sweep, an alarm, and a notebook's cells. Each has all the awkward names."""
    flags = ["log", "--cut", "day"]
    printed = [command("what-if", *flags, "--rank", "--report", "rank.html")]
    others = [f"--add-capacity={name}=1" for name in NAMES[1:]]
    command("what-if", *flags, f"--set-capacity={NAMES[0]}=2:8:2", *others, "--report", "sweep.html")
    day = read_episodes(Source(path="log", cut="day"), Problem()).take([0])
    day.capacity[:] = 0
    serve(Path("served.db"), fit_rule("greedy", Problem(), None), day)
    command("monitor", "--baseline", *flags, "--report", "monitor.html", status=3)

    policy = matchwright.fit("log", "threshold", cut="day")
    comparison = matchwright.compare(
        "log", dict(zip(NAMES, [policy, "greedy", "msvv"], strict=True)), cut="day"
    )
    change = matchwright.what_if("log", cut="day", add_capacity=dict.fromkeys(NAMES, 1))
    shown = (policy, comparison, comparison.decisions(), change)
    Path("cells.html").write_text("<meta charset=utf-8>" + "".join(one._repr_html_() for one in shown))
    for text in (*printed, repr(comparison), repr(change)):
        assert all(name in text for name in NAMES)
    return sorted(Path().glob("*.html"))


def check_names_stay_text(html):
    page = Page(html)
    assert all(name in page.text for name in NAMES)
    assert "script" not in page.tags and "svg" in page.tags
    return page


def test_names_stay_text_in_terminals_pages_and_plots(pages):
    found = {page.name: check_names_stay_text(page.read_text()) for page in pages}
    assert len(found) == 4
    assert all(name in found["rank.html"].plotted for name in NAMES[1:])
    assert NAMES[0] in found["sweep.html"].plotted


@pytest.mark.operational
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_takes_the_names_for_text(pages, tmp_path):
    for page in pages:
        browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}"]
        browser += ["--disable-background-networking", "--dump-dom", page.resolve().as_uri()]
        check_names_stay_text(subprocess.run(browser, capture_output=True, text=True, timeout=120).stdout)


@pytest.mark.operational
def test_the_example_notebook_runs_and_shows_tables_and_charts(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(EXAMPLE, as_version=4)
    NotebookClient(
        notebook, timeout=600, startup_timeout=300, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    html = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert (
        re.search(r"paced-prices beats greedy by \d\d", html)
        and "One more unit of Airport earns most" in html
    )
    assert html.count("<img") == 4
    assert "Airport" in outputs[-1]["data"]["text/plain"]
    assert "Warning" not in "".join(output.get("text", "") for output in outputs)
    assert matchwright.load_policy(tmp_path / "paced").name == "paced-prices"
