"""`matchwright served`"""

import shlex

import numpy as np
import pytest

from matchwright.cli import main
from matchwright.episodes.tables import Source, read_episodes
from matchwright.policies.play import play
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.serving.cases import PROBLEMS, calls, draw


@pytest.fixture
def export(tmp_path, capsys):
    def run(*flags):
        with pytest.raises(SystemExit) as stop:
            main(["served", "tables", "-C", str(tmp_path), *flags])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("kind", PROBLEMS)
def test_what_was_served_reads_back_with_what_was_chosen(site, export, tmp_path, kind):
    sent, problem = draw(kind, 2, 0, features=True), PROBLEMS[kind]
    policy = fit_rule("ranking", problem, sent)
    served = site(policy)
    for episode in range(2):
        start, arrivals = calls(sent, episode)
        served.post("/episodes", start)
        for step, arrival in enumerate(arrivals):
            served.post(f"/episodes/{episode}/decide", arrival | {"id": f"{99 - step:03}"})
        served.post(f"/episodes/{episode}/close")
    status, printed, notes = export("--format", "csv" if problem.kind == "adwords" else "parquet")
    assert (status, printed.split(" to ")[0]) == (0, "Wrote 2 episodes with 40 arrivals")
    features = [word for word in shlex.split(printed.splitlines()[-1])[3:] if "." in word]
    read = read_episodes(Source(path="tables", features=features), problem, tmp_path)
    for column in ("capacity", "arrival_start", "edge_start", "edge_resource", "value", "use"):
        np.testing.assert_array_equal(getattr(read, column), getattr(sent, column))
    for table in ("resource_extras", "arrival_extras", "edge_extras"):
        values = getattr(sent, table).values
        expected = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
        np.testing.assert_allclose(getattr(read, table).values, expected, rtol=1e-5)
    assert "'edges.distance', written as its mean" in notes
    assert read.arrival_names()[:2].tolist() == ["099", "098"]
    again = play(policy, read)
    assert read.chosen.tolist() == again.choice.tolist()
    assert again.value.tolist() == [served.get(f"/episodes/{name}").json()["value"] for name in "01"]


def test_changes_are_exported_as_the_policy_saw_them(site, export, tmp_path):
    served = site()
    served.post("/episodes", {"id": "day", "capacities": {"ann": 1, "bo": 1}})
    served.post("/episodes/day/decide", {"edges": {"ann": 1}})
    for change in ({"resource": "ann", "capacity": 2}, {"resource": "bo", "paused": True}):
        served.post("/episodes/day/resources", change)
    served.post("/episodes/day/resources", {"resource": "cy", "capacity": 4})
    served.post("/episodes/day/decide", {"edges": {"bo": 9, "cy": 2}})
    status, _, error = export()
    assert (status, "--open" in error) == (2, True)
    assert export("--open")[0] == 0
    read = read_episodes(Source(path="tables"), Problem(), tmp_path)
    assert (read.roster(0), read.capacity.tolist()) == (["ann", "bo", "cy"], [2, 1, 4])
    assert (read.value.tolist(), read.chosen.tolist()) == ([1, 2], [0, 2])


def test_one_export_holds_one_problem(site, export, tmp_path):
    assert export()[0] == 2
    assert not (tmp_path / "served.db").exists()
    for name, kind in enumerate(["matching", "adwords", "adwords"]):
        served = site(fit_rule("greedy", Problem(kind), None))
        served.post("/episodes", {"id": name, "capacities": {"ann": 1}})
        served.post(f"/episodes/{name}/decide", {"edges": {"ann": 1}})
    status, _, error = export("--open")
    assert (status, "--last 2" in error) == (2, True)
    assert "2 episodes" in export("--open", "--last", "2")[1]
