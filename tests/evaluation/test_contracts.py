"""What `check`, `compare` and the report say of bundles and minimums."""

import polars as pl
import pytest

from matchwright import check, compare, fit
from matchwright.evaluation.report.study import measure_delivery

EDGES = "episode,arrival,resource,value\n" + "".join(
    f"{day},{arrival},shoes,1\n{day},{arrival},hats,2\n" for day in range(2) for arrival in range(4)
)


def ads(folder, minimum):
    (folder / "edges.csv").write_text(EDGES)
    (folder / "resources.csv").write_text(f"resource,minimum,penalty\nshoes,{minimum},10\nhats,,\n")
    return folder


def test_penalties_count_and_the_report_shows_each_delivery(tmp_path):
    found = compare(ads(tmp_path, 2), ["greedy", "least-seen"], report=tmp_path / "report.html")
    assert (found.summary.optimum, found.summary.gap_scale) == (2 * 1 + 2 * 2, 0)
    assert found.summary.score("greedy").value.mean == 4 * 2 - 2 * 10
    ((name, owed),) = measure_delivery(found.findings.tested, "greedy").items()
    assert (name, owed.minimum, owed.missed, owed.penalty) == ("shoes", 2, 1, 2 * 10)
    page = (tmp_path / "report.html").read_text()
    assert "Are the minimums met?" in page and "Mean ratio" in page


def test_an_optimum_below_zero_is_reported_by_differences(tmp_path):
    files = {"report": tmp_path / "report.html", "results": tmp_path / "results.parquet"}
    (tmp_path / "log").mkdir()
    summary = compare(ads(tmp_path / "log", 6), ["greedy", "least-seen"], **files).summary
    assert summary.optimum == 4 - 2 * 10
    assert summary.gap(summary.score("greedy").ratio.mean) == pytest.approx((4 - 20) - (8 - 60))
    assert "Mean gap" in files["report"].read_text() and "Mean ratio" not in files["report"].read_text()
    assert pl.read_parquet(files["results"])["ratio"].is_null().all()
    assert "greedy 36.00 below it" in " ".join(str(check(tmp_path / "log")).split())


def test_decisions_name_options_unless_a_saved_policy_knows_none(tmp_path):
    (tmp_path / "log.csv").write_text("arrival,option,resource,value\n1,both,a,5\n1,both,b,5\n2,,b,4\n")
    decisions = tmp_path / "decisions.csv"
    assert compare(tmp_path / "log.csv", "greedy", decisions=decisions).summary.optimum == 5
    assert pl.read_csv(decisions)["resource"].to_list() == ["both", None]
    fit(tmp_path / "log.csv", "greedy", ignore="option", progress=False).save(tmp_path / "plain")
    assert compare(tmp_path / "log.csv", tmp_path / "plain").summary.optimum == 5 + 4
