import base64
import json
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import openpyxl
import polars as pl
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import from_matrices
from matchwright.evaluation import backtest
from matchwright.evaluation.report.page import write_reports
from matchwright.evaluation.report.study import make_study
from matchwright.evaluation.report.tables import decision_rows
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.summary import Summary
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import writing
from matchwright.tuning import TuneSettings, story, tune

IDS = ("<script>alert(1)</script>", "=1+1", "007", "<r>&</r>")
WINNER, LOSER = "_<b>$x^2$</b>", "=1+1 \x07 日本"


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(file.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def evaluate_into(out, *arguments, tuning=None, **keywords):
    asked = backtest.Backtest(*arguments[:-1], candidates=arguments[-1:], **keywords)
    study = make_study(backtest.run(asked), tuning)
    write_reports(study, asked.settings, out)
    return study.summary


def toy_trainer(trial):
    trial.report_progress(trial.stop, {"grad_norm": 2.0, "grad_norm_clipped": 1.0})
    metrics = {"ratio": trial.config["lr"], "grad_mean/head": 0.25, "grad_max/head": 0.5}
    trial.report_evaluation(trial.stop, metrics, b"weights")


@pytest.fixture(scope="module")
def run(random_episodes):
    train, test = (replace(random_episodes(40, seed), resource_ids=IDS) for seed in (0, 1))
    rules = {WINNER: "threshold", LOSER: "greedy", "best-online": "best-online"}
    policies = {name: fit_rule(rule, Problem(), train) for name, rule in rules.items()}
    space = {"lr": {"low": 0.1, "high": 0.9}}
    tuned = tune(
        toy_trainer,
        TuneSettings(population=4, generations=2, steps=1, objective="ratio", space=space, report_interval=1),
        {"lr": 0.5},
    )
    optima = solve_optima(test, Problem())
    settings = EvaluateSettings(unit="<i>€</i>", stress_episodes=6, audit_episodes=2)
    return lambda out: evaluate_into(
        out,
        test,
        optima,
        Problem(),
        policies,
        WINNER,
        settings=settings,
        train=train,
        tuning=story(tuned.journal),
    )


@pytest.fixture(scope="module")
def reports(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("first") / "reports"
    assert run(out) == Summary.read(out / "metrics.json")
    return out


def test_outputs_are_reproducible_and_replace_the_folder(run, reports, tmp_path):
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports" / "stale.txt").touch()
    run(tmp_path / "reports")

    def files(folder):
        return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}

    assert files(tmp_path / "reports") == files(reports)


def test_the_report_is_self_contained_and_names_stay_text(reports):
    page = Page(reports / "report.html")
    assert not page.tags & {"script", "link", "r"}
    assert all(text in page.text for text in (*IDS, WINNER, "<i>€</i>", "not applicable", "8 trials"))
    assert len(page.links) == 8
    pictures = [link.removeprefix("data:image/svg+xml;base64,") for link in page.links]
    words = "".join("".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in pictures)
    assert f"{WINNER} won" in words
    assert "=1+1 \\x07 日本" in words


def test_every_file_gives_the_same_figures(reports):
    metrics = json.loads((reports / "metrics.json").read_text())
    plots = {file.stem: json.loads(file.read_text()) for file in (reports / "plots").glob("*.json")}
    rows = pl.read_parquet(reports / "tables" / "episodes.parquet").filter(policy=WINNER)
    decisions = pl.read_parquet(reports / "tables" / "decisions.parquet")
    assert rows["ratio"].mean() == pytest.approx(metrics["ratio"])
    assert plots["safety"][0]["ratio"] == metrics["ratio"]
    assert {row["policy"]: row["ratio"] for row in plots["policies"]}[LOSER] == metrics["rival_ratio"]
    assert f"{metrics['ratio']:.1%}" in Page(reports / "report.html").text
    assert (len(decisions), decisions["resource"].count()) == (40 * 16, rows["matched"].sum())
    assert plots["gradients"] == [{"layer": "head", "mean": 0.25, "largest": 0.5}]
    assert len(plots["tuning"]) == 2


@pytest.mark.parametrize("values", [np.full((1, 2, 2), np.nan), np.zeros((1, 0, 1)), np.ones((1, 1, 1))])
def test_a_single_episode_with_little_or_nothing_in_it(values, tmp_path):
    episodes = from_matrices(values)
    policies = dict.fromkeys(("a", "b"), fit_rule("greedy", Problem(), None))
    summary = evaluate_into(
        tmp_path / "out", episodes, solve_optima(episodes, Problem()), Problem(), policies, "a"
    )
    assert summary.score("a").ratio.mean == 1
    assert "Too few episodes to tell" in Page(tmp_path / "out" / "report.html").text


def test_ratios_to_a_bound_are_labelled(by_hand, tmp_path):
    optima = replace(by_hand.optima, exact=np.array([False, True, True]))
    settings = EvaluateSettings(stress_episodes=0, safety_rhos=(), decisions="none", table_format="csv")
    evaluate_into(
        tmp_path, by_hand.episodes, optima, Problem(), by_hand.policies, "greedy", settings=settings
    )
    text = Page(tmp_path / "report.html").text
    assert "Mean ratio to bound" in text
    assert "1 episode had an optimum of 0" in text
    assert [file.name for file in (tmp_path / "tables").iterdir()] == ["episodes.csv"]


def test_a_workbook_has_text_cells_and_as_many_sheets_as_it_needs(by_hand, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_ROWS_PER_SHEET", 5)
    named = replace(by_hand.episodes, resource_ids=IDS[:2], episode_ids=(*IDS[2:], "https://example.org"))
    writing.write_table(decision_rows(replace(by_hand, episodes=named), ["greedy"]), tmp_path / "out.xlsx")
    sheets = openpyxl.load_workbook(tmp_path / "out.xlsx").worksheets
    rows = [row for sheet in sheets for row in sheet.iter_rows(min_row=2)]
    assert (len(sheets), len(rows)) == (2, 9)
    assert [[cell.value for cell in row] for row in rows[:4]] == [
        ["greedy", "007", "0", IDS[0]],
        ["greedy", "007", "1", "=1+1"],
        ["greedy", "007", "2", None],
        ["greedy", "<r>&</r>", "0", IDS[0]],
    ]
    assert all(cell.data_type == "s" and not cell.hyperlink for row in rows for cell in row if cell.value)


def test_a_projects_csv_tables_hold_no_formula(by_hand, tmp_path):
    named = replace(by_hand.episodes, resource_ids=("=1+1", "@SUM(A1)"), episode_ids=("+a", "-b", "=c"))
    policies, settings = (
        {"=x": by_hand.policies["greedy"]},
        EvaluateSettings(stress_episodes=0, table_format="csv"),
    )
    evaluate_into(tmp_path, named, by_hand.optima, Problem(), policies, "=x", settings=settings)
    for table in ("episodes", "decisions"):
        cells = (tmp_path / "tables" / f"{table}.csv").read_text().replace("\n", ",").split(",")
        assert {"'=x", "'=c"} <= set(cells) and not any(cell.startswith(tuple("=+-@")) for cell in cells)
