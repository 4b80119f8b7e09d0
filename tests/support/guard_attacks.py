"""Hostile episodes and hostile policies, for benchmarks/guard.py and the tests."""

from dataclasses import dataclass, replace

import numpy as np

from matchwright.data.arrays import NONE, SKIP, Episodes, Flags, Floats, Indices, Offsets, offsets, owners
from matchwright.data.measures import edge_worths
from matchwright.policies.matching.chooser import REPLAY
from matchwright.policies.matching.simulation import Simulation
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rollout import replay
from matchwright.problems import Problem

CASES = {  # a problem, and what its edges use
    "matching": (Problem(), "one"),
    "matching-uses": (Problem(), "any"),
    "free-disposal": (Problem(free_disposal=True), "one"),
    "pooled": (Problem(pooled=True), "one"),
    "pooled-uses": (Problem(pooled=True), "any"),
    "adwords": (Problem("adwords"), "bid"),
    "part-pay": (Problem("adwords", part_pay=True), "bid"),
    "part-pay-uses": (Problem("adwords", part_pay=True), "any"),
    "coverage": (Problem("coverage"), "one"),
    "coverage-uses": (Problem("coverage"), "any"),
}
RESOURCES, ARRIVALS = 5, 14
_TOPICS, _TYPES = 4, 3


def hostile_episodes(case: str, count: int, seed: int, *, grain: int = 8, fixed: bool = False) -> Episodes:
    """Small episodes full of ties, zeros, negative values, empty arrivals and late prizes.

    Amounts are multiples of 1 / grain: eighths are exact in binary, and tenths are like money. Unless
    `fixed`, rosters differ in size, order and capacity. Resource "0" has the smallest values.
    """
    problem, uses = CASES[case]
    random = np.random.default_rng(seed)
    shape = (count, ARRIVALS, RESOURCES)
    ids = np.tile(np.arange(RESOURCES, dtype=np.int32), (count, 1))
    sizes = np.full(count, RESOURCES)
    if not fixed:
        ids, sizes = random.permuted(ids, axis=1), random.choice([1, 2, 4, 5, 5, 5, 5, 5], count)
    lengths = np.where(random.random(count) < 0.7, ARRIVALS, random.integers(0, ARRIVALS, count))
    is_listed, has_come = np.arange(RESOURCES) < sizes[:, None], np.arange(ARRIVALS) < lengths[:, None]
    density = random.choice([0.0, 0.2, 0.5, 1.0], (count, 1, 1), p=[0.04, 0.32, 0.32, 0.32])
    is_edge = (random.random(shape) < density) & is_listed[:, None] & has_come[..., None]

    level = random.integers(-1, 9, shape)
    style = random.integers(3, size=(count, 1, 1))
    level = np.select([style == 0, style == 1], [np.sort(level, axis=1), np.where(level > 5, 8, 1)], level)
    value = level * (1 + (ids[:, None] > 0)) / grain
    if uses == "one":
        use = np.ones(shape)
        capacity = random.choice([0, 1, 1, 1, 2, 3, 2 if problem.free_disposal else 1.5], (count, RESOURCES))
    else:
        use = value.clip(min=0) if uses == "bid" else random.integers(0, 9, shape) / grain
        value = value if uses == "bid" else value * np.where(use > 0, use, 0.25)
        capacity = random.integers(-2, 25, (count, RESOURCES)).clip(min=0) / grain
    if fixed:
        capacity = np.tile(np.array([1.0, 0.0, 2.0, 1.0, 1.0]), (count, 1))

    episodes = Episodes(
        episode_ids=tuple(f"{seed}-{index}" for index in range(count)),
        forecast=np.where(random.random(count) < 0.7, lengths, random.integers(0, 2 * ARRIVALS, count)),
        resource_start=offsets(sizes),
        arrival_start=offsets(lengths),
        resource_ids=tuple(str(index) for index in range(RESOURCES)),
        resource=ids[is_listed],
        capacity=capacity[is_listed].astype(np.float64),
        edge_start=offsets(is_edge.sum(axis=2)[has_come]),
        edge_resource=np.nonzero(is_edge)[2].astype(np.int32),
        value=value[is_edge],
        use=use[is_edge],
    )
    if problem.pooled:
        layouts = np.array([[0, 0, 2, 2, NONE], [NONE, 1, 1, 1, 1], [0, 1, 0, 1, 0]], np.int32)
        episodes = replace(episodes, group=layouts[random.integers(3, size=count)][is_listed])
    if problem.kind == "coverage":
        episodes = replace(
            episodes,
            value=np.zeros(len(episodes.value)),
            topic_ids=tuple("abcd"),
            topics=random.random((int(sizes.sum()), _TOPICS)) < 0.4,
            type_ids=tuple("xyz"),
            arrival_type=random.integers(_TYPES, size=int(lengths.sum()), dtype=np.int32),
            interests=np.array([[8, 0, 1, 1], [1, 8, 0, 1], [2, 3, 1, 4]]) / grain,
        )
    return episodes


def arbitrary_choices(episodes: Episodes, problem: Problem, seed: int, *, harmless: bool = False) -> Indices:
    """A random edge or a skip for each arrival. `harmless` ones, as an expert's, have no negative value."""
    random = np.random.default_rng(seed)
    degrees = np.diff(episodes.edge_start)
    edge = episodes.edge_start[:-1] + (random.random(len(degrees)) * degrees).astype(np.int64)
    # Some players wait for the end, and others spend everything at once.
    early, late = random.choice([0.0, 0.5, 1.0, 1.0], (2, len(episodes)))[:, owners(episodes.arrival_start)]
    takes = (degrees > 0) & (
        random.random(len(edge)) < np.where(episodes.steps() < ARRIVALS / 2, early, late)
    )
    if harmless:
        takes &= np.append(edge_worths(episodes, problem), 0.0)[edge] >= 0
    return np.where(takes, np.append(episodes.edge_resource, 0)[edge], SKIP).astype(np.int32)


@dataclass(frozen=True)
class Duel:
    """A guarded policy's episodes, beside its expert's."""

    episodes: Episodes
    proposal: Indices
    expert_choice: Indices
    log: np.ndarray

    def shortfall(self, guard: Guard) -> Floats:
        """[E] the most by which the promise was missed after any arrival, or 0."""
        episodes = self.episodes
        expert_gain = replay(episodes, guard.expert.problem, self.expert_choice).gain
        owed = np.zeros((len(episodes), ARRIVALS))
        owed[owners(episodes.arrival_start), episodes.steps()] = guard.rho * expert_gain - self.log["gain"]
        return (owed.cumsum(axis=1) - guard.slack).max(axis=1).clip(min=0.0)


def _guarded_run(episodes: Episodes, guard: Guard, expert_choice: Indices, env_count: int) -> Simulation:
    policy = Policy("hostile", guard.expert.problem, guard=guard)
    return Simulation(policy, episodes, env_count=env_count, expert_choice=expert_choice, keep_log=True)


def replayed_attack(episodes: Episodes, guard: Guard, proposal: Indices, expert_choice: Indices) -> Duel:
    expert_choice = replay(episodes, guard.expert.problem, expert_choice).choice  # an expert plays legally
    simulation = _guarded_run(episodes, guard, expert_choice, 1)
    simulation.chooser = simulation.chooser._replace(kind=REPLAY, given=proposal)
    simulation.advance(simulation.make_jobs(np.arange(len(episodes)), 0))
    return Duel(episodes, proposal, expert_choice, simulation.log)


def adaptive_attack(episodes: Episodes, guard: Guard, seed: int) -> Duel:
    """An adversary who sees both sides' books, and controls the input, the proposals and the expert.

    It lures the policy into early matches, then has it skip until its lead is spent. Last, it hands the
    expert what the policy can no longer take or has had already, at the most that the guard's maxima allow.
    """
    problem, random = guard.expert.problem, np.random.default_rng(seed)
    episodes = replace(episodes, value=episodes.value.copy(), use=episodes.use.copy())
    proposal = arbitrary_choices(episodes, problem, seed + 1)
    expert_choice = arbitrary_choices(episodes, problem, seed + 2, harmless=True)
    simulation = _guarded_run(episodes, guard, expert_choice, len(episodes))
    jobs = simulation.make_jobs(np.arange(len(episodes)), 0, side_by_side=True)
    # The expert moves first on books of its own, where a choice that is not legal becomes a skip.
    expert = Simulation(Policy("expert", problem), episodes, env_count=len(episodes), keep_log=True)
    expert_jobs = jobs.copy()
    simulation.begin(jobs)
    arrival, episode = owners(episodes.edge_start), owners(episodes.arrival_start)
    env_index, step = episode[arrival], episodes.steps()[arrival]
    lure_end, strike = np.sort(random.integers(1, ARRIVALS, (2, len(episodes))), axis=0)
    proposal[episodes.steps() >= lure_end[episode]] = SKIP
    for now in range(ARRIVALS):
        edges = np.flatnonzero((step == now) & (strike[env_index] <= now))
        edges = edges[_arm(simulation, edges, env_index[edges], arrival[edges])]
        expert_choice[arrival[edges]] = episodes.edge_resource[edges]
        expert_jobs["proposal"] = np.append(expert_choice, SKIP)[jobs["next"]]
        expert.advance(expert_jobs, 1)
        due = jobs["next"][jobs["next"] < jobs["stop"]]
        expert_choice[due] = expert.log["choice"][due]
        jobs["proposal"] = np.append(proposal, SKIP)[jobs["next"]]
        simulation.advance(jobs, 1)
    return Duel(episodes, proposal, expert_choice, simulation.log)


def _arm(simulation: Simulation, edges: Offsets, env_count: Offsets, arrivals: Offsets) -> Flags:
    """Which edges earn the expert more than they would earn us. Their values and uses are made to hurt."""
    episodes, problem, positions = (
        simulation.episodes,
        simulation.policy.problem,
        simulation.episodes.edge_resource[edges],
    )
    ours, theirs, rows = (
        simulation.states,
        simulation.expert_states,
        episodes.resource_start[env_count] + positions,
    )
    if problem.free_disposal:
        is_armed = np.any(ours.kept[env_count, positions] > theirs.kept[env_count, positions], axis=1)
        episodes.value[edges[is_armed]] = ours.kept[env_count, positions, 0][is_armed]
        return is_armed
    their_left = theirs.resources["left"][env_count, positions]
    is_behind = their_left > ours.resources["left"][env_count, positions]
    if episodes.topics is not None and episodes.arrival_type is not None:
        by_type = (ours.covered & ~theirs.covered).reshape(-1, *episodes.interests.shape)
        lead = by_type[env_count, episodes.arrival_type[arrivals]]
        return (is_behind | np.any(lead & episodes.topics[rows], axis=1)) & (
            their_left >= episodes.use[edges]
        )
    group = ours.resources["group"][env_count, positions]
    best = ours.resources["group_best"][env_count, group]
    is_ahead = (group != NONE) & (best > theirs.resources["group_best"][env_count, group]) & (their_left > 0)
    is_armed = is_behind | is_ahead
    edges, rows = edges[is_armed], rows[is_armed]
    if not simulation.guard.unit_uses:
        episodes.use[edges] = np.minimum(their_left[is_armed], simulation.guard.largest_use[rows])
    episodes.value[edges] = episodes.use[edges] * simulation.guard.largest_rate[rows]
    return is_armed
