"""What every policy promises, on every problem with listed edges that it supports."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest

from matchwright.data.arrays import SKIP, Episodes, offsets, owners
from matchwright.environments.audit import audit
from matchwright.policies.dispatch.rules import RULE_BOOK
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import Outcome, rollout
from matchwright.policies.rules import RULE_NAMES, fit_rule, suitable_rules
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import fingerprint, read_policy, save_policy
from matchwright.problems import Problem, Trait
from matchwright.training.settings import FIXED_ROSTER_NETWORKS, NETWORKS, NetworkSettings
from tests.policies.clocked import on_days, untold, with_jobs
from tests.support.contracts import BUNDLES, random_contracts
from tests.support.guard_attacks import CASES, hostile_episodes
from tests.support.timed import RETURNING

OWN_RULE, OWN_NETWORK = "tests.policies.own:thrifty", "tests.policies.own_network:Small"
FIXED_ROSTER = ("best-online", *FIXED_ROSTER_NETWORKS)
RANDOM = ("random-threshold", "ranking", "perturbed-greedy", OWN_RULE)
EXPERT_OF = {"threshold": "ranking", OWN_RULE: "paced-prices", "price": "greedy", "gnn-hist": OWN_RULE}

UNTOLD_CASES = {  # a problem, the case that its edges come from, and what is added to them
    "no-times": (Problem(), "matching", lambda episodes, _seed: untold(episodes)),
    "clock": (Problem(), "matching", on_days),
    "adwords-clock": (Problem("adwords"), "adwords", on_days),
    "returning": (RETURNING, "matching", with_jobs),
    "returning-uses": (RETURNING, "matching-uses", with_jobs),
}
PROBLEMS = {case: parts[0] for case, parts in (CASES | UNTOLD_CASES).items()}


@cache
def episodes_for(case, seed, fixed):
    if case in UNTOLD_CASES:
        _, source, change = UNTOLD_CASES[case]
        return change(episodes_for(source, seed, fixed), seed)
    return hostile_episodes(case, 40 if seed else 20, seed, grain=10, fixed=fixed)


def subjects():
    for case, problem in PROBLEMS.items():
        rules = suitable_rules(problem, episodes_for(case, 0, False))
        rules += ["best-online"] * (case == "matching")
        for name in (*rules, OWN_RULE, *NETWORKS, OWN_NETWORK):
            yield pytest.param((case, name, None), id=f"{case}-{name}")
        if not problem.has(Trait.HAS_RESERVE):
            continue
        for name, expert in EXPERT_OF.items():
            yield pytest.param((case, name, expert), id=f"{case}-guarded-{name}")


@cache
def template(case, fixed, expert):
    from matchwright.training.matching.training_set import PolicyTemplate

    return PolicyTemplate(episodes_for(case, 0, fixed), PROBLEMS[case], guard_for(case, expert), 0)


@cache
def guard_for(case, expert):
    train = episodes_for(case, 0, False)
    return expert and make_guard(GuardSettings(rho=0.6), fit_rule(expert, PROBLEMS[case], train), train)


def random_network(plan, name, episodes):
    """Random weights, drawn until the network both matches and departs from greedy."""
    from matchwright.training.models import build_model, weights_of

    settings = NetworkSettings(network=name, hidden=12)
    shapes = {key: array.shape for key, array in weights_of(build_model(plan, settings)).items()}
    for seed in range(20):
        random = np.random.default_rng(seed)
        weights = {key: random.normal(0, shape[-1] ** -0.5, shape) for key, shape in shapes.items()}
        policy = plan.policy(settings, {key: array.astype(np.float32) for key, array in weights.items()})
        if np.sum(rollout(policy.unguarded(), episodes).choice != SKIP) > len(episodes):
            return policy
    raise AssertionError(f"{name} hardly ever matches")


@dataclass
class Subject:
    policy: Policy
    episodes: Episodes
    outcome: Outcome


@pytest.fixture(scope="module", params=list(subjects()))
def subject(request):
    case, name, expert = request.param
    fixed = name in FIXED_ROSTER
    episodes = episodes_for(case, 1, fixed)
    if name in (*NETWORKS, OWN_NETWORK):
        policy = random_network(template(case, fixed, expert), name, episodes)
    else:
        policy = fit_rule(name, PROBLEMS[case], episodes_for(case, 0, fixed))
    policy = guarded(policy, guard_for(case, expert))
    return Subject(policy, episodes, rollout(policy, episodes, seed=7))


def test_every_rule_is_a_subject():
    """Those of dispatch and of bundles are held to the same in their own tests."""
    elsewhere = {*RULE_BOOK.rules, *suitable_rules(BUNDLES, random_contracts(BUNDLES, 5, 4, seed=0))}
    assert {subject.values[0][1] for subject in subjects()} | elsewhere >= set(RULE_NAMES)


def test_the_audit_accepts_the_choices_and_finds_the_same_values(subject):
    outcome, episodes = subject.outcome, subject.episodes
    assert np.sum(outcome.choice != SKIP) > len(episodes) / 2
    assert audit(episodes, subject.policy.problem, outcome.choice) == pytest.approx(outcome.value, abs=1e-12)
    gains = np.bincount(owners(episodes.arrival_start), outcome.gain, len(episodes))
    assert gains == pytest.approx(outcome.value, abs=1e-12)
    assert outcome.gain.min() >= 0


def test_only_random_policies_depend_on_the_seed(subject):
    policy = subject.policy
    is_random = policy.name in RANDOM or (policy.guard is not None and policy.guard.expert.name in RANDOM)
    same = np.array_equal(rollout(policy, subject.episodes, seed=8).choice, subject.outcome.choice)
    assert same != is_random


def test_later_arrivals_and_other_episodes_change_nothing(subject):
    episodes, random = subject.episodes, np.random.default_rng(0)
    # The second batch is narrower than the first, where rosters vary.
    for which in (random.permutation(len(episodes))[:30], np.argsort(episodes.resource_counts)[:3]):
        # Keep a start of each episode, and follow it with any number of its other arrivals.
        counts, starts = episodes.arrival_counts[which], episodes.arrival_start[which]
        kept = random.integers(0, counts + 1)
        arrival_start = offsets(kept + random.integers(0, 9, len(which)) * (counts > 0))
        owner = owners(arrival_start)
        step = np.arange(len(owner)) - arrival_start[owner]
        is_kept = step < kept[owner]
        arrivals = starts[owner] + np.where(is_kept, step, random.integers(0, counts[owner]))
        changed = episodes.rearrange(which, arrivals, arrival_start, np.array(episodes.episode_ids)[which])
        if changed.has_clock:
            days = np.split(changed.time, arrival_start[1:-1])
            changed = replace(changed, time=np.concatenate([np.maximum.accumulate(day) for day in days]))
        choice = rollout(subject.policy, replace(changed, forecast=episodes.forecast[which]), seed=7).choice
        assert np.array_equal(choice[is_kept], subject.outcome.choice[arrivals[is_kept]])


def test_where_there_is_nothing_to_earn_it_skips(subject):
    episodes, policy = subject.episodes.take([3, 4, 5]), subject.policy
    nothing = np.zeros(0)
    no_edges = replace(
        episodes, edge_start=0 * episodes.edge_start, edge_resource=nothing.astype(np.int32),
        value=nothing, use=nothing, duration=None if episodes.duration is None else nothing,
        actual_duration=None,
    )  # fmt: skip
    no_arrivals = episodes.rearrange(np.arange(3), nothing.astype(np.int64), offsets([0, 0, 0]), "abc")
    interests = None if episodes.interests is None else 0 * episodes.interests
    barren = [no_edges, no_arrivals, replace(episodes, value=episodes.value.clip(max=0), interests=interests)]
    if policy.name != "best-online":  # which refuses other capacities
        barren.append(replace(episodes, capacity=0 * episodes.capacity, use=episodes.use.clip(min=0.1)))
    for batch in barren:
        outcome = rollout(policy, batch)
        assert outcome.value.tolist() == [0, 0, 0]
        assert np.all(outcome.choice == SKIP)


def test_a_stored_policy_decides_alike(subject, tmp_path):
    save_policy(subject.policy, tmp_path / "policy")
    loaded = read_policy(tmp_path / "policy")
    outcome = rollout(loaded, subject.episodes, seed=7)
    for field, expected in vars(subject.outcome).items():
        assert np.array_equal(getattr(outcome, field), expected), field
    assert fingerprint(loaded) == fingerprint(subject.policy)


@pytest.mark.parametrize("name", ["returning-prices", "price", "inv-ff-hist", "gnn-hist"])
def test_no_policy_sees_when_a_job_under_way_will_really_end(name):
    episodes = episodes_for("returning", 1, False)
    if name in NETWORKS:
        policy = random_network(template("returning", False, None), name, episodes)
    else:
        policy = fit_rule(name, RETURNING, episodes_for("returning", 0, False))
    past_the_day = (replace(episodes, actual_duration=episodes.duration + late) for late in (1e5, 1e7))
    sooner, later = (rollout(policy, one).choice for one in past_the_day)
    assert np.array_equal(sooner, later)
