"""A project's log together with what its server decided, by the one setting data.tables.served."""

from matchwright.pipeline.matching.snapshot import reading_snapshot
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from tests.serving.conftest import Site
from tests.support.projects import params_with, take_snapshot
from tests.support.scratch import hashes

LOG = "arrival,time,resource,value\n1,2025-03-01 09:00,ann,1\n"


def serve_day(site, day, value, closes=True):
    started = site.post(
        "/episodes", {"id": f"d{day}", "capacities": {"ann": 1}, "start": f"2025-03-0{day}T00:00Z"}
    )
    arrival = {"id": "1", "edges": {"ann": value}, "time": f"2025-03-0{day}T09:00Z"}
    decided = site.post(f"/episodes/d{day}/decide", arrival)
    assert started.is_success and decided.is_success, (started.text, decided.text)
    if closes:
        site.post(f"/episodes/d{day}/close")


def values_of_a_run(root):
    params = params_with("data.tables={path: log.csv, cut: day, served: served.db}")
    take_snapshot(root, params)
    with reading_snapshot(root, params) as copied:
        return read_episodes(copied.tables, Problem(), root).value.tolist()


def test_a_run_reads_the_log_and_each_closed_episode_once(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    assert values_of_a_run(tmp_path) == [1]

    site = Site(tmp_path / "served.db", fit_rule("greedy", Problem(), None))
    try:
        serve_day(site, 2, value=2)
        serve_day(site, 3, value=3)
        serve_day(site, 4, value=4, closes=False)
        assert values_of_a_run(tmp_path) == [1, 2, 3]

        before = hashes(tmp_path, "snapshot")
        assert values_of_a_run(tmp_path) == [1, 2, 3]
        assert hashes(tmp_path, "snapshot") == before

        (tmp_path / "log.csv").write_text(LOG + "job-7,2025-03-02 09:00:01,ann,2\n")
        assert values_of_a_run(tmp_path) == [1, 2, 3]
    finally:
        site.crash()
