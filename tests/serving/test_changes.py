"""Resources that are added, paused or topped up in mid-episode."""

import numpy as np
import pytest

from matchwright import InputError
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.serving.cases import PROBLEMS, calls, draw, random_networks, with_guard


def test_add_pause_and_top_up_by_hand(live):
    episode = live(kind="adwords").start({})
    assert episode.decide({}).resource is None
    episode.add("ann", 0.1)
    episode.add("bo", 1)
    bids = {"ann": 0.1, "bo": 0.05}
    assert [episode.decide(bids).resource for _ in range(2)] == ["ann", "bo"]
    episode.top_up("ann", 0.2)
    episode.pause("ann")
    assert episode.decide(bids).resource == "bo"
    assert vars(episode.status().resources["ann"]) == {
        "capacity": 0.3,
        "left": pytest.approx(0.2),
        "paused": True,
    }
    episode.resume("ann")
    assert [episode.decide(bids).resource for _ in range(3)] == ["ann", "ann", "bo"]


@pytest.mark.parametrize("kind", PROBLEMS)
def test_changes_before_the_first_arrival_equal_a_start_with_them(live, kind):
    train, problem = draw(kind, 5, 0), PROBLEMS[kind]
    start, arrivals = calls(draw(kind, 1, 1), 0)
    rules = {"matching": ["secretary"], "adwords": ["resolve", "msvv"], "disposal": ["exponential-average"]}
    policies = [fit_rule(name, problem, train) for name in rules.get(kind, [])]
    for policy in [*policies, *random_networks(["price", "gnn-hist"], problem, train)]:
        loaded = live(with_guard(policy, train, rho=0.5))
        whole, grown = loaded.start(**start), loaded.start({"0": 1, "1": 0}, id=start["id"])
        grown.top_up("0", 1)
        grown.top_up("1", 1)
        grown.add("2", 3)
        grown.add("3", 1)
        assert [grown.decide(**each) for each in arrivals] == [whole.decide(**each) for each in arrivals]
        assert grown.save() == whole.save()


def test_a_top_up_under_free_disposal_lowers_the_price(live):
    policy = live("exponential-average", free_disposal=True)
    topped_up, larger = policy.start({"ann": 2}), policy.start({"ann": 5})
    for episode in (topped_up, larger):
        episode.decide({"ann": 4})
        episode.decide({"ann": 6})
    topped_up.top_up("ann", 3)
    decision = topped_up.decide({"ann": 2})
    assert (decision.value, decision.price) == (2, pytest.approx(larger.decide({"ann": 2}).price))


def test_a_new_resource_joins_a_group_by_its_name_or_by_a_member(live):
    episode = live(pooled=True).start({"a": 1}, groups={"a": "north"})
    episode.decide({"a": 3})
    for name, group in (("b", "north"), ("c", "a"), ("d", "south")):
        episode.add(name, 1, group=group)
    assert [episode.decide({name: value}).value for name, value in (("b", 4), ("c", 6), ("d", 1))] == [
        1,
        2,
        1,
    ]


def test_a_paused_resource_is_hidden_from_the_expert_too(live):
    episode = live(with_guard(fit_rule("greedy", Problem(), None), draw("matching", 1, 0))).start({"ann": 1})
    episode.pause("ann")
    assert episode.decide({"ann": 0.5}).resource is None
    assert episode.status().guard.expert_value == 0


@pytest.mark.parametrize("kind", PROBLEMS)
def test_the_guarantee_outlives_changes(live, kind):
    """Only a top-up where whole uses differ from 1 may cost anything: rho x largest use x largest rate."""
    episodes, random = draw(kind, 12, 3, arrivals=30), np.random.default_rng(0)
    policy = with_guard(fit_rule("ranking", PROBLEMS[kind], episodes), episodes, rho=0.9, per_resource=False)
    guard, loaded, overridden = policy.guard, live(policy), 0
    cost = guard.rho * guard.largest_use[0] * guard.largest_rate[0] if kind in ("weighted", "adwords") else 0
    for index in range(len(episodes)):
        episode, allowance = loaded.start({"0": 2, "1": 1, "2": 1}, id=index), 1e-9
        for step, arrival in enumerate(calls(episodes, index)[1]):
            name, dice = str(random.integers(3)), random.integers(12)
            if step == 10:
                episode.add("3", 2)
            elif step < 10:
                arrival["edges"].pop("3", None)
                arrival["uses"].pop("3", None)
            if dice == 0:
                episode.top_up(name, 1)
                allowance += cost
            elif dice < 3:
                (episode.pause if dice == 1 else episode.resume)(name)
            episode.decide(**arrival)
            status = episode.status()
            assert status.value >= status.guard.floor - allowance
        overridden += status.guard.overridden
    assert overridden > 0


def test_a_top_up_raises_the_reserve_where_uses_differ(live):
    """With 0.5 left to the expert's 1 the reserve is 1; with 3.5 to 4 it is 0.5 + the largest use."""
    rule = fit_rule("tests.serving.own_code:fussy", Problem("adwords"), None)
    policy = with_guard(rule, draw("adwords", 1, 0), rho=0.1, slack=9, largest_use=1, largest_value_per_use=1)
    episode = live(policy).start({"ann": 1, "bo": 1})
    assert episode.decide({"ann": 0.6, "bo": 0.5}).resource == "bo"
    reserves = [episode._rollout.snapshot()["policy/ledger/totals/reserve"].item()]
    episode.top_up("bo", 3)
    assert [*reserves, episode._rollout.snapshot()["policy/ledger/totals/reserve"].item()] == [1, 1.5]


def test_a_refused_change_changes_nothing(live):
    episode = live(fit_rule("best-online", Problem(), draw("matching", 5, 0))).start({0: 2, 1: 1, 2: 3, 3: 1})
    before = episode.save()
    for change, arguments, message in [
        (episode.add, ("new", 1), "only the roster that it was fitted on"),
        (episode.top_up, (0, 1), "only the roster that it was fitted on"),
        (episode.add, ("0", 1), "in the episode already"),
        (episode.top_up, (0, -1), "amount: -1"),
        (episode.pause, ("cy",), "'cy' is not a resource"),
    ]:
        with pytest.raises(InputError, match=message):
            change(*arguments)
    assert episode.save() == before
