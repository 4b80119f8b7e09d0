"""Any mix of events, late, repeated and across restarts, against a plain model. Times are seconds."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from matchwright.policies.rollout import replay
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import fingerprint
from matchwright.serving import service
from matchwright.serving.export import read_served
from matchwright.serving.live import LivePolicy
from tests.serving.cases import DISPATCH, PROBLEMS, RETURNING, draw, draw_trips, with_guard

TOPICS = {"0": ["jazz"], "1": ["jazz", "rock"], "2": ["rock", "folk"], "3": ["folk"]}
INTERESTS = {"a": {"jazz": 0.5, "rock": 0.2}, "b": {"jazz": 0.1, "rock": 0.9, "folk": 0.4}}
GROUPS = {"0": "north", "2": "north", "3": "south"}


class Ledger:
    """Matching, worked out afresh from the matches that stand."""

    def __init__(self, kind, dice):
        self.kind, self.dice, self.matches, self.now = kind, dice, {}, 0
        self.capacity = {"0": 2, "1": 1, "2": 3, "3": 1}
        self.start = {"capacities": dict(self.capacity), "start": 0}
        self.start |= {
            "pooled": {"groups": GROUPS},
            "coverage": {"topics": TOPICS, "interests": INTERESTS},
        }.get(kind, {})

    def arrival(self):
        edges = {name: self.dice.randint(1, 19) / 20 for name in self.dice.sample(sorted(self.capacity), 3)}
        extra = {
            "weighted": {"uses": self.dice.randint(1, 6) / 4},
            "coverage": {"type": self.dice.choice("ab")},
            "returning": {"duration": self.dice.randint(100, 900)},
        }
        return {"edges": edges} | extra.get(self.kind, {})

    def book(self, id, arrival, name):
        value = use = arrival["edges"][name]
        if self.kind == "part-pay":
            value = use = min(value, self.left(name))
        elif self.kind != "adwords":
            use = arrival.get("uses", 1)
        assert self.kind == "disposal" or use <= self.left(name) + 1e-9
        ends = self.now + arrival.get("duration", 1e9)
        self.matches[id] = SimpleNamespace(
            name=name, value=value, use=use, ends=ends, type=arrival.get("type")
        )

    def undo(self, id, time=None, place=None):
        self.matches.pop(id, None)

    def correct(self, id, value):
        self.matches[id].value = value
        if self.kind in ("adwords", "part-pay"):
            self.matches[id].use = value

    def end(self, id, time):
        if id in self.matches:
            self.matches[id].ends = time

    def left(self, name):
        held = sum(one.use for one in self.matches.values() if one.name == name and one.ends > self.now)
        return self.capacity[name] - held if self.kind == "returning" else max(self.capacity[name] - held, 0)

    def value(self):
        def best(names, count):
            return sum(sorted((one.value for one in matches if one.name in names), reverse=True)[:count])

        matches = self.matches.values()
        if self.kind == "disposal":
            return sum(best({name}, count) for name, count in self.capacity.items())
        if self.kind == "pooled":
            return best({"0", "2"}, 1) + best({"3"}, 1) + best({"1"}, None)
        if self.kind == "coverage":
            covered = {(one.type, topic) for one in matches for topic in TOPICS[one.name]}
            return sum(INTERESTS[kind].get(topic, 0) for kind, topic in covered)
        return best(self.capacity, None)

    def check(self, resources):
        assert [one.left for one in resources.values()] == pytest.approx(list(map(self.left, resources)))


class Fleet:
    """Dispatch, worked out afresh from the jobs that stand and the reports in order of time."""

    kind = "dispatch"

    def __init__(self, city, dice):
        self.city, self.dice, self.matches, self.now = city, dice, {}, 0
        self.start = {"start": 0, "places": {name: dice.choice(city.place_ids) for name in "xyz"}}
        self.seen_at = {name: {-1: place} for name, place in self.start["places"].items()}

    def arrival(self):
        ends = {end: self.dice.choice(self.city.place_ids) for end in ("origin", "destination")}
        return ends | {"value": self.dice.randint(20, 40), "duration": self.dice.randint(100, 500)}

    def jobs(self, name):
        return [job for job in self.matches.values() if job.name == name]

    def place(self, name):
        return max([*self.seen_at[name].items(), *((job.time, job.destination) for job in self.jobs(name))])[
            1
        ]

    def ends(self, job):
        return job.reported or max(job.time, self.ends(job.behind) if job.behind else 0) + job.span

    def book(self, id, trip, name):
        route = tuple(map(self.city.place_ids.index, (self.place(name), trip["origin"])))
        job = self.matches[id] = SimpleNamespace(
            name=name, time=self.now, behind=[None, *self.jobs(name)][-1], reported=None, **trip
        )
        job.span, job.cost = self.city.travel_duration[route] + job.duration, self.city.travel_cost[route]
        assert self.ends(job) - job.duration <= self.now + DISPATCH.max_wait + 1e-3

    def undo(self, id, time=None, place=None):
        if (job := self.matches.pop(id, None)) and place:
            self.seen_at[job.name][time] = place

    def correct(self, id, value):
        self.matches[id].value = value

    def end(self, id, time):
        self.matches[id].reported = time

    def value(self):
        return sum(job.value - job.cost for job in self.matches.values())

    def check(self, resources):
        for name, vehicle in resources.items():
            free = [self.ends(job) for job in self.jobs(name)[-1:]]
            assert ([vehicle.free.timestamp()] if vehicle.free else []) == pytest.approx(free, abs=1e-3)
            assert vehicle.place == self.place(name)


class Day:
    """Sends the same events to an episode in Python, to one in the service, and to a model."""

    def __init__(self, policy, served, model, name):
        self.policy, self.served, self.model, self.name = (
            LivePolicy(policy, fingerprint(policy)),
            served,
            model,
            name,
        )
        self.dice, self.waiting, self.cancelled, self.last = model.dice, [], set(), {}
        self.episode = self.policy.start(**model.start, id=name)
        served.start(model.start | {"id": name})

    def call(self, method, *arguments, **keywords):
        if self.dice.random() < 0.08:
            self.episode = self.policy.restore(self.episode.save())
            self.served.database.commit()
            self.served.forget()
        first, second = (
            getattr(one, method)(*arguments, **keywords)
            for one in (self.episode, self.served.find(self.name))
        )
        assert first == second
        return first

    def play(self, steps):
        for step in range(steps + 3):
            self.model.now += 100
            self.arrive(str(step))
            while self.waiting and (step >= steps or self.dice.random() < 0.6):
                report = self.waiting.pop(self.dice.randrange(len(self.waiting)))
                report[0](*report[1:])
                status = self.call("status")
                assert (status.value, status.matched) == (
                    pytest.approx(self.model.value()),
                    len(self.model.matches),
                )
                assert status.guard is None or status.value >= status.guard.floor - 1e-9
                self.model.check(status.resources)
        return self.call("status").value

    def arrive(self, id):
        """It brings reports, which come at any later time, some of them twice."""
        dice, model, arrival = self.dice, self.model, self.model.arrival()
        decision, now = self.call("decide", **arrival, id=id, time=model.now), model.now
        self.last[id], reports = decision, []
        if decision.resource is not None:
            model.book(id, arrival, decision.resource)
            place = dice.choice([None, *model.city.place_ids]) if model.kind == "dispatch" else None
            fates = [
                [],
                [(self.cancel, id, now + 10, place)],
                [(self.decline, id, arrival, decision.resource)],
            ]
            if model.kind != "coverage":
                fates += [[(self.correct, id, dice.randint(1, 19) / 20)]]
                fates += [fates[-1] + fates[1]]
            if "duration" in arrival:
                fates += 2 * [[(self.end, id, now + round(decision.ends_in * dice.uniform(0.7, 1.1)))]]
            reports = dice.choice(fates)
        if model.kind == "dispatch" and dice.random() < 0.3:
            reports.append((self.move, dice.choice("xyz"), dice.choice(model.city.place_ids), now + 20))
        elif model.kind in ("matching", "weighted", "adwords", "part-pay") and dice.random() < 0.1:
            name = dice.choice("0123")
            model.capacity[name] = dice.randint(0, model.capacity[name])
            self.call("set_resource", name, capacity=model.capacity[name])
        self.waiting += reports * dice.randint(1, 2)

    def cancel(self, id, time, place):
        self.call("cancel", id, time, place=place)
        self.model.undo(id, time, place)
        self.cancelled.add(id)

    def decline(self, id, arrival, name):
        if self.last[id].resource == name:
            self.model.now += 1
        decision = self.call("decline", id, self.model.now, resource=name)
        assert decision.resource != name
        if decision != self.last[id]:
            self.model.undo(id)
            if decision.resource is not None:
                self.model.book(id, arrival, decision.resource)
        self.last[id] = decision

    def correct(self, id, value):
        self.call("correct", id, value)
        if id not in self.cancelled:
            self.model.correct(id, value)

    def end(self, id, time):
        self.call("end_job", id, time)
        self.model.end(id, time)

    def move(self, name, place, time):
        self.call("move", name, place, time=time)
        self.model.seen_at[name][time] = place


def _policy_for(kind):
    if kind == "dispatch":
        return fit_rule("greedy", DISPATCH, draw_trips(1, 0))
    if kind == "returning":
        return fit_rule("greedy", RETURNING, None)
    train = draw(kind, 12, 0)
    return with_guard(
        fit_rule("ranking", PROBLEMS[kind], train), train, rho=0.7, slack=0.5, per_resource=False
    )


@pytest.mark.parametrize("kind", [*PROBLEMS, "returning", "dispatch"])
def test_any_mix_of_events_gives_the_state_of_a_plain_model_and_an_export_that_replays(
    site, monkeypatch, kind
):
    monkeypatch.setattr(service, "SNAPSHOT_EVERY", 7)
    policy, values = _policy_for(kind), []
    served = site(policy).service
    for seed in range(12 if kind == "dispatch" else 4):
        dice = random.Random(seed)
        model = Fleet(served.active.served.adapter.city, dice) if kind == "dispatch" else Ledger(kind, dice)
        values.append(Day(policy, served, model, str(seed)).play(25))
    served.database.commit()

    exported = read_served(served.database.path, with_open=True)
    episodes = exported.episodes
    assert exported.earned.sum() == pytest.approx(sum(values))
    replayed = replay(episodes, policy.problem, episodes.chosen).value
    # Tables cannot say that a worker took two jobs at once.
    can_replay = exported.double_booked == 0 if kind == "returning" else slice(None)
    assert len(replayed[can_replay]) >= 2
    assert replayed[can_replay] == pytest.approx(np.array(values)[can_replay])
