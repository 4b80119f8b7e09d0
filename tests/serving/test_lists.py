"""A list of arrivals, decided in order and as a whole."""

import pytest

from matchwright import InputError
from matchwright.policies.rules import fit_rule
from matchwright.serving.requests import LONGEST_LIST
from tests.serving.cases import DISPATCH, PROBLEMS, RETURNING, calls, draw, draw_jobs, draw_trips, with_guard

START, LIST = {"id": "day", "capacities": {"ann": 2}}, "/episodes/day/decide-list"


@pytest.fixture(scope="module", params=["guarded", "returning", "dispatch"])
def case(request):
    """A policy, and the arguments of `start` and of each `decide`."""
    if request.param == "guarded":
        days = draw("matching", 2, 0)
        policy = with_guard(fit_rule("secretary", PROBLEMS["matching"], days), days)
    else:
        days, problem = (
            (draw_jobs(2, 0), RETURNING) if request.param == "returning" else (draw_trips(2, 0), DISPATCH)
        )
        policy = fit_rule("greedy", problem, days)
    start, arrivals = calls(days, 0)
    return policy, start, [arrival | {"id": step} for step, arrival in enumerate(arrivals)]


def test_a_list_equals_its_arrivals_one_by_one(site, case):
    policy, start, arrivals = case
    served = site(policy)
    for name in ("day", "single"):
        served.post("/episodes", start | {"id": name})
    one_by_one = [served.post("/episodes/single/decide", arrival).json() for arrival in arrivals]
    assert served.post(LIST, {"arrivals": arrivals[:8]}).json()["decisions"] == one_by_one[:8]
    assert site().post(LIST, {"arrivals": arrivals[5:]}).json()["decisions"] == one_by_one[5:]


def test_one_bad_arrival_is_named_and_changes_nothing(live, case):
    policy, start, arrivals = case
    episode = live(policy).start(**start)
    episode.decide_list(arrivals[:5])
    before = episode.save()
    with pytest.raises(InputError, match=r"arrivals\[6\] \(id 'bad'\): time: 'noon' .* None was decided"):
        episode.decide_list([*arrivals[5:11], {"id": "bad", "time": "noon"}])
    assert episode.save() == before


def test_each_arrival_is_charged_once(site):
    served, arrivals = site(), [{"id": id, "edges": {"ann": 1}} for id in ("a", "a", "b")]
    served.post("/episodes", START)
    first, again = (served.post(LIST, {"arrivals": arrivals}) for _ in range(2))
    assert [(one["step"], one["resource"]) for one in first.json()["decisions"]] == [
        (0, "ann"), (0, "ann"), (1, "ann"),
    ]  # fmt: skip
    assert (again.text, again.headers["Idempotent-Replayed"]) == (first.text, "true")
    assert served.get("/episodes/day").json()["decided"] == 2


def test_a_refused_list_is_not_stored(site):
    served, good = site(), {"edges": {"ann": 1}}
    before = served.post("/episodes", START).json()
    for arrivals, message in [
        ([good, {"edges": {"bo": 1}}], "arrivals[1]: edges: 'bo' is not a resource"),
        ([good, {"edge": {}}], "arrivals[1]: 'edge' is not a field"),
        ([good, 7], "arrivals[1]: 7 is not a mapping"),
        (good, "is not a list"),
        ([good] * (LONGEST_LIST + 1), "at most 1000 items"),
    ]:
        reply = served.post(LIST, {"arrivals": arrivals})
        assert (reply.status_code, message in reply.json()["detail"]) == (422, True), reply.text
    assert served.get("/episodes/day").json() == before
    assert site().get("/episodes/day").json() == before
