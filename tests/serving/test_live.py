import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import pytest

from matchwright import Decision, InputError, load_policy
from matchwright.policies.policy import Catalogue, Policy
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from tests.serving.cases import PROBLEMS, calls, draw, random_networks, with_guard


def test_greedy_by_hand(live):
    episode = live().start({"ann": 1, "bo": 2}, arrivals=60)
    first = episode.decide({"ann": 0.7, "bo": 0.4})
    assert first == Decision("ann", 0.7, 1.0, None, "bo", 0.4, None, False, False, 0, None, "matched")
    later = [episode.decide({"ann": 0.9, "bo": 0.1}).resource for _ in range(3)]
    assert later == ["bo", "bo", None]
    status = episode.status()
    assert (status.decided, status.expected, status.matched, status.guard) == (4, 60, 3, None)
    assert status.value == pytest.approx(0.9)
    assert {name: resource.left for name, resource in status.resources.items()} == {"ann": 0, "bo": 0}


def test_a_decision_gives_its_prices(live):
    catalogue, prices = Catalogue(("ann", "bo")), {"prices": np.array([0.5, 0.1, 0.0])}
    episode = live(Policy("lp-prices", Problem(), catalogue=catalogue, arrays=prices)).start(
        {"ann": 5, "bo": 5}
    )
    taken, skipped = episode.decide({"ann": 0.7, "bo": 0.4}), episode.decide({"ann": 0.45, "bo": 0.01})
    assert taken == Decision("bo", 0.4, 1.0, 0.1, "ann", 0.7, 0.5, False, False, 0, None, "matched")
    assert skipped == Decision(None, 0.0, 0.0, None, "ann", 0.45, 0.5, False, False, 1, None, "not-worth-it")


def test_an_overridden_choice_is_the_runner_up(live):
    prices = {"prices": np.array([0.95, 0.0, 0.0])}
    policy = Policy("lp-prices", Problem(), catalogue=Catalogue(("ann", "bo")), arrays=prices)
    guarded = with_guard(policy, draw("matching", 1, 0), largest_value=1)
    episode = live(guarded).start({"ann": 1, "bo": 1})
    decision = episode.decide({"ann": 1.0, "bo": 0.1})
    assert (decision.resource, decision.runner_up, decision.overridden) == ("ann", "bo", True)
    assert episode.decide({"bo": 5.0}).outside
    guard = episode.status().guard
    assert (guard.expert_value, guard.floor, guard.overridden, guard.outside) == (6, 0.8 * 6, 1, 1)


def test_ties_follow_the_order_of_start(live):
    assert live().start({"z": 1, "a": 1}).decide({"a": 1.0, "z": 1.0}).resource == "z"


@pytest.mark.parametrize("edges", [{}, {"ann": None}, {"ann": 0}, {"ann": -3.0}])
def test_nothing_is_forced(live, edges):
    episode = live().start({"ann": 1})
    assert episode.decide(edges).resource is None
    assert (episode.status().decided, episode.status().resources["ann"].left) == (1, 1)


def test_zero_is_an_edge_and_none_is_not(live):
    def second_choice(first_value):
        episode = live("least-seen").start({"ann": 1, "bo": 1})
        episode.decide({"ann": first_value})
        return episode.decide({"ann": 1, "bo": 1}).resource

    assert (second_choice(0), second_choice(None)) == ("bo", "ann")


def test_ids_come_back_as_typed(live):
    episode = live().start({"007": 1, 7: 2, "Zoë": 1})
    edges = [{"007": 1}, {np.int64(7): np.float32(1)}, {"7": Decimal("0.1")}, {"Zoë": 1}]
    assert [episode.decide(each).resource for each in edges] == ["007", 7, 7, "Zoë"]


def test_an_enum_stands_for_its_value(live):
    ann = Enum("Worker", {"ANN": "ann"}, type=str).ANN
    episode = live().start({ann: 2})
    assert [episode.decide({name: 1}).resource for name in (ann, "ann")] == ["ann", "ann"]


def test_money_adds_up(live):
    episode = live(kind="adwords").start({"ann": 0.3, "bo": 1})
    assert [episode.decide({"ann": 0.1}).use for _ in range(4)] == [0.1, 0.1, 0.1, 0]
    assert episode.decide({"bo": 5}, uses=0.25).value == 5
    part = live(kind="adwords", part_pay=True).start({"ann": 1})
    assert [part.decide({"ann": 0.75}).value for _ in range(3)] == [0.75, 0.25, 0]


def test_threads_share_a_budget_and_a_repeated_id_is_charged_once(live):
    episode = live(kind="adwords").start({"ann": 1.0})
    with ThreadPoolExecutor(50) as pool:
        decisions = list(pool.map(lambda n: episode.decide({"ann": 0.3}, id=n % 50), range(100)))
    assert decisions[:50] == decisions[50:]
    assert sum(decision.resource == "ann" for decision in decisions[:50]) == 3
    assert episode.status().decided == 50


def test_a_random_rule_draws_afresh_unless_it_is_seeded(live):
    policy, edges = live("ranking"), dict.fromkeys(range(20), 1)

    def choices(**seeding):
        return {policy.start(edges, **seeding).decide(edges).resource for _ in range(12)}

    assert (len(choices(seed=1)), len(choices(id="monday"))) == (1, 1)
    assert len(choices()) > 1


def test_groups_and_interests_can_be_given(live):
    pooled = live(pooled=True).start({"a": 1, "b": 1, "c": 1}, groups={"a": "north", "b": "north"})
    assert [pooled.decide({name: value}).value for name, value in (("a", 3), ("b", 5), ("c", 1))] == [3, 2, 1]
    trained = live(fit_rule("greedy", PROBLEMS["coverage"], draw("coverage", 1, 0)))
    episode = trained.start({"0": 2, "new": 2}, topics={"new": ["jazz", "pop"]}, interests={"d": {"pop": 2}})
    gains = [
        episode.decide([name], type=kind).value for name, kind in (("0", "a"), ("new", "a"), ("new", "d"))
    ]
    assert gains == [0.5, 0, 2]
    for arguments, message in [({}, "Give its type"), ({"type": "e"}, "interests of 'e' are unknown")]:
        with pytest.raises(InputError, match=message):
            episode.decide(["0"], **arguments)
    with pytest.raises(InputError, match="topics: the policy does not know those of 'new'"):
        trained.start({"new": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": {"ann": 1.0, "bo": math.nan}}, r"edges\['bo'\]: nan"),
        ({"edges": {"ann": math.inf}}, r"edges\['ann'\]: inf"),
        ({"edges": {"ann": 1e16}}, r"to 1e\+15"),
        ({"edges": {"ann": 10**5000}}, "a huge integer"),
        ({"edges": {"ann": Decimal("NaN")}}, "finite number"),
        ({"edges": {"ann": "0.5"}}, "'0.5' will not do"),
        ({"edges": {"ann": True}}, "True will not do"),
        ({"edges": {"anne": 1.0}}, "'anne' is not a resource of this episode. Did you mean 'ann'"),
        ({"edges": {"1": 1.0, 1: 2.0}}, "1 is there twice, in two spellings"),
        ({"edges": {True: 1.0}}, "True is not an id"),
        ({"edges": ["ann"]}, "not a mapping"),
        ({"edges": None}, "give {}"),
        ({"edges": {}, "use": 2}, "'use' is not a field of an arrival with edges. Did you mean 'uses'"),
        ({"edges": {}, "uses": "all"}, "uses: 'all' will not do"),
        ({"edges": {}, "features": {"age": 1, " age": 2}}, "features: an id is there twice"),
        ({"edges": {}, "edge_features": {"ann": 3}}, r"edge_features\['ann'\]: 3 is not a mapping"),
        ({"edges": {"ann": 1}, "uses": {"ann": -1}}, r"uses\['ann'\]: -1"),
        ({"edges": {"ann": 1}, "uses": {"cy": 1}}, "uses: 'cy' is not a resource"),
        ({"edges": {"ann": 1}, "id": "x" * 1001}, "1 to 1,000 characters"),
        ({"edges": {"ann": 1}, "id": "\ud800"}, "surrogate"),
        ({"edges": {"ann": 1}, "features": {"age": math.inf}}, r"features\['age'\]: inf"),
    ],
)
def test_a_refused_arrival_changes_nothing(live, arguments, message):
    episode = live().start({"ann": 1, "bo": 2, "1": 1})
    before = episode.save()
    with pytest.raises(InputError, match=message):
        episode.decide(**{"id": "again"} | arguments)
    assert episode.save() == before
    assert episode.decide({"ann": 1}, id="again").resource == "ann"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"capacities": {"ann": -1}}, r"capacities\['ann'\]: -1 will not do. Give a finite number from 0 to"),
        ({"capacities": {"ann": math.inf}}, "inf will not do"),
        ({"capacities": {"ann": 1.5}}, "free disposal: 1.5 is not a whole number"),
        ({"capacities": {"": 1}}, "'' is not an id"),
        ({"capacities": [1, 2]}, "not a mapping"),
        ({"capacities": None}, "not a mapping"),
        ({"capacities": dict.fromkeys(range(100_001), 1)}, "limit of 100,000"),
        ({"arrivals": 2.5}, "arrivals: 2.5"),
        ({"seed": "x"}, "seed: 'x'"),
        ({"groups": {"bo": "north"}}, "groups: 'bo' has no capacity"),
    ],
)
def test_a_bad_start_is_refused(live, arguments, message):
    with pytest.raises(InputError, match=message):
        live(free_disposal=True).start(**{"capacities": {"ann": 1}} | arguments)


def test_uses_other_than_1_are_refused_where_they_cannot_be_played(live):
    best = fit_rule("best-online", Problem(), draw("matching", 5, 0))
    for policy in (live(best), live("secretary"), live(free_disposal=True)):
        episode = policy.start({"0": 2, "1": 1, "2": 3, "3": 1}, 20)
        with pytest.raises(InputError, match=r"every use (is )?1|is not 1"):
            episode.decide({"0": 1}, uses=0.5)
        assert episode.status().decided == 0


def test_a_trained_feature_must_be_given(live):
    train = draw("matching", 5, 0, features=True)
    policy = live(*random_networks(["price"], Problem(), train))
    start, arrivals = calls(train, 0)
    with pytest.raises(InputError, match=r"features of '0'.*'rating', which is missing"):
        policy.start(start["capacities"])
    for key, feature in (("features", "age"), ("edge_features", "distance")):
        with pytest.raises(InputError, match=f"'{feature}', which is missing"):
            policy.start(**start).decide(**arrivals[0] | {key: None})


@pytest.mark.parametrize("kind", ["matching", "disposal"])
def test_a_failing_rule_takes_back_the_experts_move(live, kind):
    rule = fit_rule("tests.serving.own_code:fussy", PROBLEMS[kind], None)
    episode = live(with_guard(rule, draw(kind, 1, 0))).start({"ann": 2, "bo": 1})
    episode.decide({"ann": 1})
    before = episode.save()
    with pytest.raises(RuntimeError, match="unlucky"):
        episode.decide({"ann": 13, "bo": 1})
    assert episode.save() == before
    with pytest.raises(RuntimeError, match="unlucky"):
        episode.decide_list([{"edges": {"bo": 1}}, {"edges": {"ann": 13}}])
    assert episode.save() == before


@pytest.mark.parametrize("kind", ["pooled", "coverage"])
@pytest.mark.parametrize("others", [0, 300])
def test_a_diverged_network_changes_nothing(live, kind, others):
    train = draw(kind, 5, 0)
    (network,) = random_networks(["price"], PROBLEMS[kind], train)
    broken = {name: np.full_like(array, np.nan) for name, array in network.arrays.items() if "bias" in name}
    policy = live(with_guard(replace(network, arrays={**network.arrays, **broken}), train))
    roster = ["0", "2", *range(10, 10 + others)]
    episode = policy.start(dict.fromkeys(roster, 1), topics=dict.fromkeys(roster, ("jazz",)))
    before = episode.save()
    with pytest.raises(InputError, match="not a number"):
        episode.decide({"2": 0.5}, type="a")
    assert episode.save() == before
    with pytest.raises(InputError, match="not a number"):
        episode.decide_list([{"edges": {"2": 0.5}, "type": "a"}])
    assert episode.save() == before


def test_a_damaged_policy_folder_is_refused(live, tmp_path):
    live()
    description = tmp_path / "policy-0" / "policy.json"
    description.write_text(description.read_text().replace("greedy", "ranking"))
    with pytest.raises(InputError, match="damaged"):
        load_policy(description.parent)
    with pytest.raises(InputError, match="not a policy folder"):
        load_policy(tmp_path)


def test_ids_are_read_as_tables_read_them(live, tmp_path):
    rows = [
        f"{day},{step}, ann ,{step + 1}\n{day},{step},Zoe\u0308,1" for day in range(3) for step in range(5)
    ]
    (tmp_path / "edges.csv").write_text("episode,arrival,resource,value\n" + "\n".join(rows))
    train = read_episodes(Source(path="edges.csv"), Problem(), tmp_path)
    policy = live(fit_rule("lp-prices", Problem(), train))
    clean, padded = policy.start({"ann": 1, "Zoë": 1}), policy.start({"ann  ": 1, " Zoe\u0308": 1, "cy": 1})
    assert (clean.status().unseen, padded.status().unseen) == (0, 1)
    first, second = clean.decide({"ann": 9}), padded.decide({"\tann": 9})
    assert (second.resource, second.price) == ("ann  ", first.price)
    assert first.price > 0
    with pytest.raises(InputError, match="twice"):
        policy.start({"ann": 1, "ann ": 1})


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_a_series_is_a_mapping_whose_missing_values_are_no_edges(live, dtype):
    episode = live().start(pd.Series({7: 1, 8: 3}))
    first = episode.decide(pd.Series({7: None, 8: 0.5}, dtype=dtype), uses=pd.Series({8: 2}))
    assert (first.resource, first.value, first.use, first.runner_up) == (8, 0.5, 2, None)
    [second] = episode.decide_list([pd.Series({"id": "a", "edges": pd.Series({7: 0.75, 8: 0.5})})])
    assert (second.id, second.resource) == ("a", 7)
    with pytest.raises(InputError, match="edges: 8 is in the index twice"):
        episode.decide(pd.Series([0.5, 0.25], index=[8, 8]))


def test_in_coverage_a_series_lists_resources_or_gives_their_values(live):
    topics, interests = {"ann": ["jazz"], "bo": ["rock"]}, {"fan": {"jazz": 1, "rock": 1}}
    episode = live(kind="coverage").start({"ann": 1, "bo": 1}, topics=topics, interests=interests)
    assert episode.decide(pd.Series(["bo"]), type="fan").resource == "bo"
    assert episode.decide(pd.Series({"ann": 0.0}), type="fan").resource == "ann"
