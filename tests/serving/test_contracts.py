"""Bundles and minimums, live."""

import numpy as np
import pytest

from matchwright import InputError
from matchwright.policies.rollout import replay, rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import fingerprint
from matchwright.problems import Problem
from matchwright.serving.export import read_served
from matchwright.serving.live import LivePolicy
from tests.support.contracts import BOTH, BUNDLES, MINIMUMS, PROBLEMS, policies_for, random_contracts

TRIP = {"via hub": {"value": 310, "uses": {"in": 1, "out": 2}}, "direct": {"value": 300, "uses": ["direct"]}}
SEATS = {"in": 1, "out": 3, "direct": 1}


def most_relief(request):
    return max(request.offers, key=lambda offer: offer.gain + offer.relief).resource


def live(policy):
    return LivePolicy(policy, fingerprint(policy))


def greedy(problem):
    return live(fit_rule("greedy", problem, None))


def calls(episode):
    """The fields of its start, and of each arrival."""
    roster, arrivals = episode.roster(0), []
    start = {
        "id": episode.episode_ids[0],
        "seed": 0,
        "capacities": dict(zip(roster, episode.capacity, strict=True)),
    }
    if episode.minimum is not None:
        start["minimums"] = dict(zip(roster, episode.minimum, strict=True))
        start["penalties"] = dict(zip(roster, episode.penalty, strict=True))
    for edges in np.split(np.arange(len(episode.value)), episode.edge_start[1:-1]):
        rows = [(edge, roster[episode.edge_resource[edge]]) for edge in edges]
        if episode.option is None:
            values, uses = (
                {id: column[edge] for edge, id in rows} for column in (episode.value, episode.use)
            )
            arrivals.append({"edges": values, "uses": uses})
            continue
        arrivals.append({"options": (options := {})})
        for edge, id in rows:
            option = options.setdefault(episode.option_ids[episode.option[edge]], {"uses": {}})
            option["value"], option["uses"][id] = episode.value[edge], episode.use[edge]
    return start, arrivals


@pytest.mark.parametrize("case", PROBLEMS)
def test_live_decisions_equal_the_backtests(case):
    problem = PROBLEMS[case]
    episode = random_contracts(problem, 1, 16, seed=8)
    start, arrivals = calls(episode)
    own = fit_rule(f"{__name__}:most_relief", problem, episode)
    for policy in (*policies_for(case).values(), own):
        outcome, served, names = rollout(policy, episode), live(policy), []
        day = served.start(**start)
        for step, arrival in enumerate(arrivals):
            day = served.restore(day.save()) if step == 7 else day
            names.append(day.decide(**arrival).resource)
        assert names == episode.choice_names(outcome.choice).tolist(), policy.name
        assert day.status().value == pytest.approx(outcome.value[0]), policy.name


def left(episode):
    return {id: status.left for id, status in episode.status().resources.items()}


def test_a_cancelled_or_declined_option_gives_back_all_its_rows():
    day = greedy(BUNDLES).start(SEATS)
    decision = day.decide(id="ann", options=TRIP)
    assert (decision.resource, decision.value, decision.use, decision.runner_up) == (
        "via hub",
        310,
        3,
        "direct",
    )
    assert left(day) == {"in": 0, "out": 1, "direct": 1}
    assert day.decline("ann", resource="via hub").resource == day.decline("ann", resource="via hub").resource
    assert left(day) == {"in": 1, "out": 3, "direct": 0} and day.status().value == 300
    day.cancel("ann")
    assert left(day) == SEATS and day.status().value == 0
    day.pause("out")
    assert day.decide(options=TRIP).resource == "direct"


def test_a_corrected_bid_is_charged_to_each_of_its_budgets():
    day = greedy(Problem("adwords", bundles=True)).start({"today": 5, "total": 50})
    day.decide(id="a", options={"shoes": {"value": 2, "uses": ["today", "total"]}})
    day.correct("a", 0.5)
    assert left(day) == {"today": 4.5, "total": 49.5}
    day.cancel("a")
    assert left(day) == {"today": 5, "total": 50}


def test_the_status_shows_delivery_against_pace():
    day = greedy(MINIMUMS).start(minimums={"shoes": 4, "hats": 0}, penalties={"shoes": 3}, arrivals=8)
    day.decide({"shoes": 1}, id="a", uses=0.3)
    day.decide({"shoes": 1, "hats": 2})
    status = day.status()
    assert (status.resources["shoes"].delivered, status.resources["shoes"].pace) == (pytest.approx(0.3), 1)
    assert (status.penalties, status.value) == pytest.approx((3.7 * 3, 3 - 3.7 * 3))
    day.cancel("a")
    day.add("caps", minimum=2, penalty=1)
    assert day.status().penalties == 4 * 3 + 2


@pytest.mark.parametrize(
    ("problem", "start", "arrival", "message"),
    [
        (MINIMUMS, {}, {}, "minimums: the policy is for matching with minimums"),
        (MINIMUMS, {"minimums": {"in": 1}}, {}, "minimum of 'in': it has no penalty"),
        (MINIMUMS, {"minimums": {"in": 2}, "penalties": {"in": 1}}, {}, "2 is above its capacity of 1"),
        (BUNDLES, {"minimums": {"in": 1}}, {}, "this needs resources with a minimum delivery"),
        (BUNDLES, {}, {"edges": {"in": 1}}, "'edges' is not a field of an arrival with options"),
        (BUNDLES, {}, {"options": {"a": {"uses": ["in"]}}}, r"options\['a'\]\['value'\]: it is missing"),
        (BUNDLES, {}, {"options": {"a": {"value": 1, "uses": ["in", "in"]}}}, "a resource is there twice"),
        (BUNDLES, {}, {"options": {"a": {"value": 1, "uses": ["inn"]}}}, "'inn' is not a resource.* 'in'"),
        (BUNDLES, {}, {"options": {"a": 5}}, r"options\['a'\]: 5 is not a mapping"),
    ],
)
def test_a_mistake_is_refused_with_its_place(problem, start, arrival, message):
    with pytest.raises(InputError, match=message):
        greedy(problem).start(SEATS, **start).decide(**arrival)


def test_an_export_replays_to_what_was_served(site, tmp_path):
    episode = random_contracts(BOTH, 1, 16, seed=8)
    start, arrivals = calls(episode)
    client = site(policies_for("both")["programmes"])
    client.post("/episodes", start | {"id": "day"})
    replies = [
        client.post("/episodes/day/decide", one | {"id": step}).json() for step, one in enumerate(arrivals)
    ]
    first, second, third, *_ = (one["id"] for one in replies if one["resource"])
    client.post("/episodes/day/cancel", {"id": first})
    client.post("/episodes/day/decline", {"id": second})
    client.post("/episodes/day/correct", {"id": third, "value": 9})
    status = client.post("/episodes/day/close").json()
    served = read_served(tmp_path / "served.db")
    outcome = replay(served.episodes, BOTH, served.episodes.chosen)
    assert outcome.value[0] == pytest.approx(status["value"]) == pytest.approx(served.earned.sum())
    assert not outcome.refused.any()
