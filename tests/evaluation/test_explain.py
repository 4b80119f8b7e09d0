"""`matchwright explain`"""

import json
from dataclasses import replace

import numpy as np
import pytest

from matchwright.cli import main
from matchwright.data.arrays import SKIP, from_matrices
from matchwright.policies.last_step import step_at
from matchwright.policies.policy import Catalogue, Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from tests.serving.cases import PROBLEMS, draw, with_guard
from tests.support.cities import MOVERS, fitted, mornings
from tests.support.served import serve

PRICES = Policy(
    "lp-prices", Problem(), catalogue=Catalogue(("0", "1")), arrays={"prices": np.array([0.5, 0.125, 0])}
)


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            main(["explain", *arguments])
        out, err = capsys.readouterr()
        assert ending.value.code == status, out + err
        return json.loads(out) if "--json" in arguments else " ".join((err if status else out).split())

    return run


def test_a_logged_arrival_is_explained_in_plain_words(explain, tmp_path):
    save_policy(PRICES, tmp_path / "policy")
    rows = "episode,arrival,resource,value\nmon,a,0,0.75\nmon,a,1,0.5\nmon,b,0,0.25\nmon,c,1,9\ntue,a,0,1\n"
    (tmp_path / "edges.csv").write_text(rows)
    flags = ("edges.csv", "--policy", "policy", "--episode", "mon", "--arrival")
    assert "It went to 1, for 0.5000. Why The policy ranked this offer first, before that of 0." in explain(
        *flags, "a"
    )
    assert "0 gains 0.2500, and a unit of its capacity is priced at 0.5000." in explain(*flags, "b")
    assert "It was turned down. Why No resource" in explain(*flags, "c")
    found = explain(*flags, "a", "--json")
    assert (found["reason"], [one["score"] for one in found["scores"]]) == ("matched", [0.375, 0.25])
    assert "--arrival: there is no 'z'" in explain(*flags, "z", status=2)
    assert "--episode: there are 2" in explain("edges.csv", "--policy", "greedy", "--arrival", "a", status=2)
    assert "--policy" in explain("edges.csv", "--arrival", "a", status=2)


def test_a_served_arrival_is_explained_with_all_that_became_of_it(explain, tmp_path):
    def play(episode, arrivals):
        episode.decide(**arrivals[0], id="<b>")
        episode.decline("<b>")
        episode.correct("<b>", 0.625)
        episode.decide(**arrivals[1])

    serve(tmp_path / "served.db", PRICES, from_matrices([[[0.75, 0.5], [0.25, np.nan]]], 5), play)
    told = explain("served.db", "--episode", "0", "--arrival", "<b>")
    assert "It went to 0, for 0.7500. Before 1 declined it." in told
    assert told.endswith("Later It really paid 0.6250.")
    assert explain("--arrival", "2", "--json")["reason"] == "not-worth-it"
    assert "--policy" in explain("served.db", "--policy", "greedy", "--arrival", "2", status=2)


@pytest.mark.parametrize("kind", ["pooled", "adwords", "supply", MOVERS[0]])
def test_the_decision_that_is_explained_is_the_backtests(kind):
    if kind in PROBLEMS:
        day, train = draw(kind, 1, 1), draw(kind, 5, 0)
        policy = with_guard(fit_rule("ranking", PROBLEMS[kind], train), train)
    else:
        day, policy = mornings(1, "test"), fitted(kind)
    count, random = day.arrival_start[1], np.random.default_rng(0)
    day = replace(day, cancelled_after=random.choice([0, 3, 200, np.inf, np.inf], count))
    choice, arrivals = rollout(policy, day, 3).choice, range(0, count, count // 20)
    assert [step_at(policy, day, arrival, 3).choice for arrival in arrivals] == choice[arrivals].tolist()
    assert len(set(choice[arrivals]) - {SKIP}) > 2
