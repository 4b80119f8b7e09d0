"""Matching behind the `Environment` interface."""

from collections.abc import Mapping

import numpy as np

from matchwright.compiled import kernel, plain_array
from matchwright.data.arrays import SECOND, SKIP, Episodes, Floats, Indices, owners
from matchwright.environments.interface import CANDIDATE, DECISION, NO_MOVES, PROBE, Environment, JobTimes
from matchwright.environments.matching.cancel import Cancellations
from matchwright.environments.matching.snapshot import by_field, filled, with_room
from matchwright.environments.matching.state import States, Stream, make_states, make_stream, reset, state_at
from matchwright.environments.matching.step import (
    OFFER,
    apply,
    candidates,
    edge_worth,
    fits,
    is_worthwhile,
    move_clock,
    offer_resource,
    terminal_value,
    write_offer,
)
from matchwright.problems import Problem


class MatchingEnvironment(Environment):
    """The methods act on the state at `env_index`. Only an environment with one state has snapshots.

    Args:
        problem: Any whose environment is matching.
        episodes: What will arrive.
        env_count: How many episodes can be under way side by side.
    """

    def __init__(self, problem: Problem, episodes: Episodes, env_count: int = 1) -> None:
        super().__init__(problem, episodes)
        self.stream = make_stream(episodes, problem)
        self.most_arrivals = int(episodes.arrival_counts.max(initial=0))
        self.states = make_states(self.stream, env_count, self.most_arrivals)
        self.env_count, self.env_index = env_count, 0
        self.width = self.states.resources.shape[1]  # of the longest roster
        self.most_offers = self.width
        if episodes.option is not None:  # options may outnumber the resources
            self.most_offers = max(self.width, int(np.diff(episodes.edge_start).max(initial=0)))
        self._scratch = np.zeros(self.most_offers + 1, OFFER)

    def reset(self, episode: int) -> None:
        _reset(self.stream, self.states, self.env_index, episode)

    def candidates(self, arrival: int) -> np.ndarray:
        found = np.empty(self.most_offers, CANDIDATE)
        return found[: _list(self.stream, self.states, self.env_index, arrival, self._scratch, found)]

    def reliefs(self, count: int) -> list[float]:
        """The penalty that each of the last `count` candidates would avoid."""
        return self._scratch["relief"][:count].tolist()

    def apply(self, arrival: int, choices: Indices) -> np.ndarray:
        decisions, choices = np.zeros(len(choices), DECISION), plain_array(choices, np.int32)
        _apply(self.stream, self.states, self.env_index, arrival, choices, self._scratch, decisions)
        return decisions

    def terminal_value(self) -> float:
        return _terminal_value(self.stream, self.states, self.env_index)

    def snapshot(self) -> dict[str, np.ndarray]:
        return {name: array.copy() for name, array in by_field(self.states).items()}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        states = filled(self.states, self.stream, dict(saved))
        self.states = with_room(states, self.most_arrivals, self.stream.returning)

    def replay(self, choice: Indices, moves: np.ndarray = NO_MOVES) -> tuple[Floats, np.ndarray]:
        if self.episodes.cancelled_after is None or len(choice) != len(self.episodes.cancelled_after):
            return super().replay(choice, moves)
        cancellations = Cancellations(self.episodes, self.stream, self.states)
        value, decisions = np.zeros(len(self.episodes)), np.zeros(len(choice), DECISION)

        def decide(first: int, stop: int) -> None:
            decisions[first:stop] = self.apply(first, choice[first:stop])

        for episode in range(len(value)):
            self.reset(episode)
            cancellations.play(episode, decide, decisions)
            value[episode] = self.terminal_value()
        return value, decisions

    def job_times(self, choice: Indices, moves: np.ndarray = NO_MOVES) -> JobTimes | None:
        if not self.stream.returning:
            return None
        time, arrival = self.stream.time, owners(self.stream.edge_start)
        is_taken = self.stream.edge_resource == choice[arrival]
        seconds = np.bincount(arrival[is_taken], self.stream.actual_duration[is_taken], len(choice))
        if self.episodes.cancelled_after is not None:
            seconds = np.minimum(seconds, self.episodes.cancelled_after)
        return JobTimes(time, time + (np.minimum(seconds, 1e11) * SECOND).astype(np.int64))


@kernel
def _reset(stream: Stream, states: States, env_index: int, episode: int) -> None:
    reset(state_at(states, env_index), stream, episode, 0)


@kernel
def _list(
    stream: Stream, states: States, env_index: int, arrival: int, scratch: np.ndarray, found: np.ndarray
) -> int:
    """Unlike the step `candidates`, this leaves the history alone, so it can be asked twice."""
    state, count = state_at(states, env_index), 0
    move_clock(stream, state, arrival)
    for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
        if fits(stream, state, edge):
            offer = scratch[count]
            write_offer(offer, stream, state, arrival, edge, edge_worth(stream, state, arrival, edge))
            if is_worthwhile(offer):
                one, resource = found[count], state.resources[offer.resource]
                one.resource, one.gain, one.use, one.wait = offer.choice, offer.gain, offer.use, 0.0
                one.left, one.capacity, one.seen = resource.left, resource.capacity, resource.seen
                count += 1
    return count


@kernel
def _apply(
    stream: Stream,
    states: States,
    env_index: int,
    first: int,
    choices: np.ndarray,
    scratch: np.ndarray,
    decisions: np.ndarray,
) -> None:
    state, offer = state_at(states, env_index), scratch[0]
    for index in range(len(choices)):
        arrival, wanted, decision = first + index, choices[index], decisions[index]
        move_clock(stream, state, arrival)
        candidates(scratch, stream, state, arrival, False)
        decision.choice, decision.refused = SKIP, wanted != SKIP
        if wanted == PROBE:
            decision.refused = False
            for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
                decision.refused |= fits(stream, state, edge)
        elif wanted != SKIP and offer_resource(offer, stream, state, arrival, wanted):
            used_before = state.totals.used
            apply(offer, stream, state, arrival)
            decision.choice, decision.refused = wanted, False
            decision.gain, decision.used = offer.gain, state.totals.used - used_before
        state.totals.step += 1


@kernel
def _terminal_value(stream: Stream, states: States, env_index: int) -> float:
    return terminal_value(stream, state_at(states, env_index))
