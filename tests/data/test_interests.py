"""Coverage with many types and topics: the same results as with a full table, in far less room."""

import tracemalloc
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import from_matrices
from matchwright.data.interests import SparseInterests, make_interests
from matchwright.data.joining import aligned
from matchwright.data.store import load_episodes, save_episodes
from matchwright.environments.audit import audit
from matchwright.environments.matching import snapshot
from matchwright.environments.matching.state import make_states, make_stream
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from matchwright.serving.live import load_policy
from tests.serving.cases import calls, chosen_names, draw, with_guard

COVERAGE = Problem("coverage")


def sparse(episodes):
    cell = np.flatnonzero(episodes.interests)
    table = SparseInterests(episodes.interests.shape, cell, episodes.interests.ravel()[cell])
    return replace(episodes, interests=table)


def live(policy, folder):
    save_policy(policy, folder)
    return load_policy(folder)


@pytest.fixture(scope="module")
def full():
    interests = np.array([[0.5, 0.0, 0.0], [0.0, 0.9, 0.4], [0.3, 0.0, 0.7]])
    return replace(draw("coverage", 4, 0), interests=interests)


def test_only_a_large_table_that_is_mostly_0_is_sparse():
    assert make_interests((2, 2), [1], [0], [3]).tolist() == [[0, 0], [3, 0]]
    table = make_interests((1_000, 1_000), [999, 0, 5], [2, 7, 5], [3, 4, 0])
    assert table.value.tolist() == [4, 3]
    assert table[[0, 0, 999, 999], [7, 8, 2, 999]].tolist() == [4, 0, 3, 0]


def test_the_optimum_and_every_rule_are_as_with_a_full_table(full):
    optima = solve_optima(sparse(full), COVERAGE)
    np.testing.assert_allclose(optima.value, solve_optima(full, COVERAGE).value)
    np.testing.assert_allclose(audit(sparse(full), COVERAGE, optima.choice), optima.value)
    for name in suitable_rules(COVERAGE, full):
        ours, theirs = (rollout(fit_rule(name, COVERAGE, log), log) for log in (sparse(full), full))
        assert ours.choice.tolist() == theirs.choice.tolist(), name


def test_a_guarded_policy_serves_and_restores_as_with_a_full_table(full, tmp_path):
    def policy(log):
        return with_guard(fit_rule("least-seen", COVERAGE, log), log)

    served, one = live(policy(sparse(full)), tmp_path / "policy"), full.take([0])
    start, arrivals = calls(one, 0)
    episode, chosen = served.start(**start), []
    for arrival in arrivals:
        chosen.append(episode.decide(**arrival).resource)
        episode = served.restore(episode.save())
    assert chosen == chosen_names(one, rollout(policy(full), one).choice)


@pytest.mark.parametrize("form", [replace, sparse], ids=["full", "sparse"])
def test_a_saved_episode_with_a_flag_for_every_type_and_topic_opens(full, form):
    stream = make_stream(form(full), COVERAGE)
    states = make_states(stream, 1, 1)
    saved = snapshot.by_field(states) | {"covered": np.array([[1, 0, 0], [0, 0, 1], [0, 0, 0]], bool)}
    assert stream.interest[snapshot.filled(states, stream, saved).covered[0]].tolist() == [0.5, 0.4]


def test_joined_logs_take_the_first_ones_interests_where_it_knows_the_pair():
    def log(types, topics, interests):
        fields = {"type_ids": types, "topic_ids": topics, "interests": np.array(interests, float)}
        flags = np.ones((1, len(topics)), bool)
        return sparse(replace(from_matrices([[[0]]]), topics=flags, arrival_type=np.zeros(1, int), **fields))

    first, _ = aligned(log(("a",), ("x", "y"), [[1, 0]]), log(("b", "a"), ("y", "z"), [[2, 0], [3, 4]]))
    assert np.asarray(first.interests).tolist() == [[1, 0, 4], [0, 2, 0]]


def write_log(folder, types, topics):
    """Type t likes the topic t % topics. Resource r has topic r, and each type comes once, to ten of them."""
    folder.mkdir()
    kinds, resources = np.arange(types), np.arange(10)
    pl.DataFrame({"type": kinds, "topic": kinds % topics, "value": 2}).write_csv(folder / "interests.csv")
    roster = {"resource": resources, "capacity": 100, "topics": resources}
    pl.DataFrame(roster).write_csv(folder / "resources.csv")
    pl.DataFrame({"arrival": kinds, "type": kinds, "resource": kinds % 10}).write_csv(folder / "edges.csv")


def from_log_to_serving(folder):
    episodes = read_episodes(Source(path=str(folder)), COVERAGE)
    save_episodes(episodes, folder / "stored")
    episodes = load_episodes(folder / "stored")
    greedy = fit_rule("greedy", COVERAGE, episodes)
    episode = live(greedy, folder / "policy").start({"3": 5}, interests={"new": {"3": 7}})
    served = [episode.decide(["3"], type=kind).value for kind in ("3", "3", "4", "new")]
    return solve_optima(episodes, COVERAGE).value[0], rollout(greedy, episodes).value[0], served


def test_20000_types_and_2000_topics_take_less_than_a_byte_for_each_pair(tmp_path):
    write_log(tmp_path / "small", 200, 100)
    from_log_to_serving(tmp_path / "small")  # so that compiling is not counted
    write_log(tmp_path / "large", 20_000, 2_000)
    tracemalloc.start()
    try:
        results = from_log_to_serving(tmp_path / "large")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Ten types like each of the ten topics on offer.
    assert results == (200, 200, [2, 0, 0, 7])
    assert peak < 20_000 * 2_000
