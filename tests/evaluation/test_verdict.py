import io
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from matchwright.evaluation.statistics import estimate, paired_test
from matchwright.evaluation.summary import GuardRecord, PolicyPair, Score, Summary, WalkRecord
from matchwright.evaluation.verdict import reach_verdict

LOW = np.arange(76.0, 85.0)  # The mean is 80.
HIGH = LOW + 8
MIXED = LOW + np.array([1, -1, 2, -2, 3, -3, 4, -4, 1])
ROLES = {"network": "learned", "best-to-date": "learned", "chosen": "log", "best-online": "yardstick"}


def summary_of(values, selected, rival, **changes):
    scores = [
        Score(name, ROLES.get(name, "rule"), estimate(value), estimate(value / 100), 0.5, "1", 0, None)
        for name, value in sorted(values.items(), key=lambda pair: -pair[1].mean())
    ]
    pairs = [PolicyPair(a, b, paired_test(values[a], values[b])) for a in values for b in values if a != b]
    count = len(values[selected])
    summary = Summary(
        "matching", "EUR", count, 90, 100.0, 0, 0, 0, selected, rival, tuple(scores), tuple(pairs)
    )
    return replace(summary, **changes)


@pytest.mark.parametrize(
    ("network", "rule", "selected", "headline"),
    [
        (HIGH, LOW, "network", "The network beats the best rule, threshold, by 10.0%."),
        (LOW, HIGH, "threshold", "A simple rule wins: threshold beats network by 10.0%."),
        (LOW, HIGH, "network", "The network loses to the rule threshold, which earns 10.0% more."),
        (HIGH, LOW, "threshold", "threshold loses to network, which earns 10.0% more."),
        (MIXED, LOW, "network", "The network is level with the rule threshold: neither clearly earns more."),
        (MIXED, LOW, "threshold", "A simple rule is enough so far: network does not clearly beat threshold."),
        (LOW, LOW, "network", "No difference: network and threshold earn the same in every episode."),
        (HIGH[:5], LOW[:5], "network", "Too few episodes to tell whether network beats threshold."),
    ],
)
def test_the_headline_tells_the_truth(network, rule, selected, headline):
    values = {"network": network, "threshold": rule, "greedy": rule / 2}
    summary = summary_of(values, selected, "threshold" if selected == "network" else "greedy")
    assert reach_verdict(summary).headline == headline


def test_after_a_walk_that_switched_the_headline_sets_the_network_against_the_rule():
    values = {"network": MIXED, "threshold": LOW, "best-to-date": LOW - 1}
    walk = WalkRecord((5, 4), ("network", "threshold"), "threshold", 14)
    verdict = reach_verdict(summary_of(values, "threshold", None, walk=walk))
    assert verdict.headline == "A simple rule is enough so far: network does not clearly beat threshold."
    assert "(network, threshold) earned 79.0 EUR an episode" in verdict.points["How it was tested"]


def test_the_verdict_speaks_in_the_users_unit():
    values = {"network": HIGH, "greedy": LOW, "chosen": LOW / 2, "best-online": HIGH + 1}
    points = reach_verdict(summary_of(values, "network", "greedy")).points
    assert (
        points["How much"]
        == "On average network earns 88.0 EUR an episode: 8.0 EUR (10.0%) more than greedy."
    )
    assert "won 9 and lost 0 of 9 episodes (p = 0.004)" in points["How sure"]
    assert "48.0 EUR (120.0%) more than the decisions in your log" in points["Against your log"]
    assert "12.0 EUR more an episode" in points["Headroom"]
    assert "earns 1.0 EUR more" in points["Headroom"]


def test_a_log_that_beats_the_winner_reaches_the_headline():
    summary = summary_of({"network": HIGH, "greedy": LOW, "chosen": HIGH + 5}, "network", "greedy")
    assert reach_verdict(summary).headline == "Do not switch: the decisions in your log beat network."


def test_a_loss_under_a_guard_is_put_down_to_it():
    summary = summary_of({"network": LOW, "threshold": HIGH}, "network", "threshold")
    safe = replace(summary.score("network"), guard=GuardRecord(0.8, 2.0, "greedy", 0.1, 3, 0))
    verdict = reach_verdict(replace(summary, scores=(summary.scores[0], safe)))
    assert verdict.headline == "With its guarantee, network loses to threshold, which has none."
    assert "80% of what greedy earns, less 2.0 EUR" in verdict.points["Guarantee"]
    assert "3 arrivals beyond the assumed maxima" in verdict.points["Guarantee"]


def printed(summary):
    console = Console(file=io.StringIO(), width=200)
    console.print(reach_verdict(summary))
    return console.file.getvalue()


def test_a_bound_is_called_one():
    text = printed(summary_of({"network": HIGH, "greedy": LOW}, "network", "greedy", bounded_episodes=1))
    assert "optimum (upper bound)" in text
    assert "at most 12.0 EUR more" in text


def test_names_are_not_markup_in_the_terminal():
    values = {"[bold]a[/]": HIGH, "[/oops] :smile: \x1b[2J": LOW}
    text = printed(summary_of(values, *values, unit="[red]"))
    assert "[bold]a[/] beats [/oops] :smile: \\x1b[2J" in text
    assert "against [/oops] :smile: \\x1b[2J" in text
    assert "88.0 [red]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("network", "rule", "selected", "advice"),
    [
        (LOW, HIGH, "threshold", "Use the rule threshold. It earns more, and needs no training."),
        (
            LOW,
            HIGH,
            "network",
            "Use the rule threshold. In a project, -S select.policy=threshold exports it.",
        ),
        (HIGH, LOW, "network", None),
        (MIXED, LOW, "network", None),
    ],
)
def test_a_rule_is_recommended_when_it_wins(network, rule, selected, advice):
    values = {"network": network, "threshold": rule, "greedy": rule / 2}
    summary = summary_of(values, selected, "threshold" if selected == "network" else "greedy")
    assert reach_verdict(summary).points.get("Recommended") == advice
