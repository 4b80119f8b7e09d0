import asyncio
import json
import queue
import re
from dataclasses import replace

import pytest

from matchwright import InputError
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from matchwright.serving import service
from matchwright.serving.live import following
from tests.serving.cases import PROBLEMS, calls, draw, on_a_clock, random_networks, with_guard

START = {"id": "day", "capacities": {"ann": 1, "bo": 2}}
DECIDE, RESOURCES = "/episodes/day/decide", "/episodes/day/resources"
TOKEN = "0123456789abcdef"


def test_an_episode_from_start_to_close(site):
    served = site()
    assert [served.post("/episodes", START).status_code for _ in range(2)] == [201, 200]
    assert served.post("/episodes", START | {"capacities": {"bo": 2, "ann": 1}}).status_code == 409
    first, again = (served.post(DECIDE, {"id": 1, "edges": {"ann": 0.7, "bo": 0.4}}) for _ in range(2))
    assert (first.json()["resource"], first.json()["runner_up"], again.text) == ("ann", "bo", first.text)
    assert [reply.headers.get("Idempotent-Replayed") for reply in (first, again)] == [None, "true"]
    unnamed = served.post("/episodes", {"capacities": {}}).json()["id"]
    closed = served.post("/episodes/day/close").json()
    assert (closed["decided"], closed["value"], closed["resources"]["ann"]["left"]) == (1, 0.7, 0)
    assert served.get("/episodes/day").json() == served.post("/episodes/day/close").json() == closed
    assert served.post(DECIDE, {"edges": {}}).status_code == 409
    assert served.post(DECIDE, {"id": "1", "edges": {}}).text == first.text
    listed = {
        query: [episode["id"] for episode in served.get(f"/episodes?{query}").json()]
        for query in ("", "open=true", "open=false", "limit=1&offset=1")
    }
    assert list(listed.values()) == [[unnamed, "day"], [unnamed], ["day"], ["day"]]
    assert served.get("/episodes/night").status_code == 404


def test_changes_to_resources_can_be_repeated_and_outlive_a_crash(site):
    served = site()
    served.post("/episodes", START)
    served.post(DECIDE, {"edges": {"ann": 1}})
    changes = [
        {"resource": "ann", "capacity": 3},
        {"resource": "bo", "paused": True},
        {"resource": "a/b", "capacity": 1, "group": "north"},
    ]
    assert [served.post(RESOURCES, change).status_code for change in changes * 2] == [200] * 6
    assert served.post(DECIDE, {"edges": {"bo": 9, "a/b": 1}}).json()["resource"] == "a/b"
    assert served.post(RESOURCES, {"resource": "a/b", "group": "south"}).status_code == 409
    assert site().get("/episodes/day").json()["resources"] == {
        "ann": {"capacity": 3, "left": 2, "paused": False},
        "bo": {"capacity": 2, "left": 2, "paused": True},
        "a/b": {"capacity": 1, "left": 0, "paused": False},
    }


def test_refused_requests_say_why_and_change_nothing(site):
    served = site()
    before = served.post("/episodes", START).json()
    for path, body, message in [
        (DECIDE, '{"edges": {"ann": NaN}}', r"edges\['ann'\]: nan"),
        (DECIDE, '{"edges": {"ann": 1e999}}', r"edges\['ann'\]: inf"),
        (DECIDE, '{"edges": {"cy": 1}}', "'cy' is not a resource"),
        (DECIDE, '{"edges": {"ann": 1, "ann": 2}}', "'ann' is there twice"),
        (DECIDE, '{"edges": {"ann": 1, "ann": 2}, "id": "\\u003a"}', "'ann' is there twice"),
        (DECIDE, '{"edges": {"ann": 1}, "use": 2}', "'use' is not a field"),
        (DECIDE, '{"edges": {"ann": 1}, "id": "\\ud800"}', "surrogate"),
        (DECIDE, "{}", "edges: it is missing"),
        (DECIDE, "{", "not JSON"),
        (DECIDE, "[" * 50_000, "nested too deeply"),
        (RESOURCES, '{"resource": "bo", "capacity": -1, "paused": true}', "capacity: -1 will not do"),
        (RESOURCES, '{"resource": "cy", "paused": true}', "'cy' is not a resource"),
        ("/episodes", '{"id": "a/b", "capacities": {}}', "without '/'"),
        ("/episodes", '{"capacities": {"ann": null}}', r"capacities\['ann'\]: None"),
    ]:
        reply = served.post(path, content=body)
        assert reply.status_code == 422, body
        assert re.search(message, reply.json()["detail"]), body
    assert served.get("/episodes/day").json() == before
    assert len(served.get("/episodes").json()) == 1


def test_deep_json_is_refused_at_any_depth_on_every_route(site):
    served = site()
    before = served.post("/episodes", START).json()
    fields = {
        "": "capacities",
        "/day/decide": "edges",
        "/day/decide-list": "arrivals",
        "/day/resources": "paused",
    }
    for depth in (50, 400, 900, 960, 20_000):
        for path, field in fields.items():
            reply = served.post(f"/episodes{path}", content=f'{{"{field}": {"[" * depth}{"]" * depth}}}')
            assert (reply.status_code, len(reply.text) < 400) == (422, True)
    assert served.get("/episodes/day").json() == before


@pytest.mark.parametrize("resource", [7, 2**100, "<b>=1+1", "Zoë"])
def test_any_id_can_be_added_and_chosen(site, resource):
    served = site()
    served.post("/episodes", START)
    assert str(resource) in served.post(RESOURCES, {"resource": resource, "capacity": 2}).json()["resources"]
    for _ in range(2):
        assert str(served.post(DECIDE, {"edges": {resource: 1}}).json()["resource"]) == str(resource)
        served = site()


def test_size_is_limited_whether_declared_or_not(site):
    served, body = site(most_bytes=100), json.dumps(START).encode()

    async def in_chunks():
        yield body
        yield b" " * 100

    assert served.post("/episodes", content=body.ljust(101)).status_code == 413
    assert served.post("/episodes", content=in_chunks()).status_code == 413
    assert served.post("/episodes", content=body.ljust(100)).status_code == 201


def test_a_token_guards_all_but_health_and_the_page(site):
    served = site(token=TOKEN)
    for header in ("", "Bearer wrong", f"Basic {TOKEN}"):
        assert served.post("/episodes", START, headers={"Authorization": header}).status_code == 401
    assert [served.get(path).status_code for path in ("/episodes", "/metrics")] == [401, 401]
    assert served.post("/episodes", START, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 201
    assert served.get("/health").json()["status"] == "ok"
    assert served.get("/openapi.json").json()["security"] == [{"token": []}]


def test_without_a_token_other_sites_pages_are_refused(site):
    served = site()
    for headers in ({"Origin": "http://shop.invalid"}, {"Origin": "null"}, {"Host": "shop.invalid:8000"}):
        assert served.post("/episodes", START, headers=headers).status_code == 403
    assert served.post("/episodes", START, headers={"Origin": "http://localhost:8000"}).status_code == 201


def test_the_openapi_page_needs_no_other_site_and_its_examples_work(site):
    served = site(token=TOKEN)
    page = served.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert "://" not in page
    assert [served.get(link).status_code for link in links] == [200] * 3
    schemas = served.get("/openapi.json").json()["components"]["schemas"]
    served.client.headers["Authorization"] = f"Bearer {TOKEN}"
    paths = {"Start": "", "Arrival": "/monday/decide", "ResourceChange": "/monday/resources"}
    paths["ArrivalList"] = "/monday/decide-list"
    for name, path in paths.items():
        assert served.post(f"/episodes{path}", schemas[name]["examples"][0]).is_success


@pytest.mark.parametrize("kind", PROBLEMS)
def test_decisions_across_crashes_equal_the_backtests(site, monkeypatch, kind):
    monkeypatch.setattr(service, "SNAPSHOT_EVERY", 4)
    train, test = draw(kind, 5, 0, features=True), draw(kind, 1, 1, features=True)
    if kind in ("weighted", "adwords"):
        train, test = on_a_clock(train), on_a_clock(test)
    (network,) = random_networks(["price"], PROBLEMS[kind], train)
    policy = with_guard(network, train, "secretary" if kind == "matching" else "ranking")
    start, arrivals = calls(test, 0)
    served, choices = site(policy), []
    served.post("/episodes", start)
    for step, arrival in enumerate(arrivals):
        if step in (3, 10):
            served = site()  # whose own policy is another
        choices.append(int(served.post("/episodes/0/decide", arrival).json()["resource"] or -1))
    assert choices == rollout(policy, test).choice.tolist()


def test_an_answer_stands_even_if_the_policy_would_now_differ(site, monkeypatch):
    rule = fit_rule("tests.serving.own_code:fussy", Problem(), None)
    served = site(with_guard(rule, draw("matching", 1, 0), slack=9))
    served.post("/episodes", START)
    assert served.post(DECIDE, {"edges": {"ann": 0.5, "bo": 0.2}}).json()["resource"] == "bo"
    before = served.get("/episodes/day").json()
    monkeypatch.setattr("tests.serving.own_code.fussy", lambda request: request.offers[0].resource)
    assert site().get("/episodes/day").json() == before


def test_an_episode_that_left_memory_goes_on_and_plays_nothing_again(site, monkeypatch):
    monkeypatch.setattr(service, "_MOST_IN_MEMORY", 1)
    monkeypatch.setattr(service.StoredEpisode, "_redo", lambda *_: pytest.fail("played again"))
    served = site()
    for name in "ab":
        served.post("/episodes", START | {"id": name})
    replies = [served.post(f"/episodes/{name}/decide", {"edges": {"bo": 1}}).json() for name in "ababab"]
    assert [reply["resource"] for reply in replies] == ["bo"] * 4 + [None] * 2


def test_a_full_disk_fails_all_that_shared_the_commit_and_charges_none(site):
    served = site()
    served.post("/episodes", START)
    limit_pages = served.database._run
    limit_pages("PRAGMA max_page_count = 1")  # SQLite takes this as the present size
    bulky = {"edges": {"bo": 1}, "features": dict.fromkeys(map(str, range(3000)), 1)}

    async def together():
        return await asyncio.gather(
            *(served.client.post(DECIDE, json=b) for b in ({"edges": {"ann": 1}}, bulky))
        )

    assert [reply.status_code for reply in served.loop.run(together())] == [503, 503]
    assert served.get("/episodes/day").json()["decided"] == 0
    limit_pages("PRAGMA query_only = true")
    assert served.get("/health").status_code == 503
    limit_pages("PRAGMA query_only = false")
    assert served.get("/health").status_code == 200
    assert served.post(DECIDE, {"edges": {"ann": 1}}).json()["resource"] == "ann"


def test_a_request_that_is_alone_is_answered_only_once_it_is_stored(site):
    served = site()
    served.service.under_way = ["this one"]
    served.post("/episodes", START)
    assert served.post(DECIDE, {"edges": {"ann": 1}}).json()["resource"] == "ann"
    assert not served.database.has_changes
    served.database._connection.set_authorizer(lambda _action, what, *_: what == "COMMIT")  # 1 denies
    assert served.post(DECIDE, {"edges": {"bo": 1}}).status_code == 503
    assert served.get("/episodes/day").json()["decided"] == 1


def test_a_champion_of_another_task_is_refused_with_the_way_to_serve_it(tmp_path):
    with pytest.raises(InputError, match="mlflow models serve"), following(lambda: (1, tmp_path), 1):
        pass


def test_open_episodes_keep_their_policy_when_the_champion_changes(site, tmp_path):
    greedy = fit_rule("greedy", Problem(), None)
    for version, policy in enumerate([greedy, replace(greedy, name="threshold").with_settings(cutoff=5)], 1):
        save_policy(policy, tmp_path / str(version))
    answers, asked = queue.Queue(), queue.Queue()

    def find_champion():
        asked.put(None)
        version = answers.get(timeout=30)
        return version, tmp_path / str(version)

    def answer(version):
        answers.put(version)
        asked.get(timeout=30)  # it asks again only once it has acted on that answer

    def takes_a_small_value(episode):
        served.post("/episodes", {"id": episode, "capacities": {"ann": 9}})
        return bool(served.post(f"/episodes/{episode}/decide", {"edges": {"ann": 1}}).json()["resource"])

    answers.put(1)
    with following(find_champion, 0.001) as active:
        served = site(active)
        asked.get(), asked.get(timeout=30)
        assert takes_a_small_value("old")
        answer(2)
        assert (takes_a_small_value("old"), takes_a_small_value("new")) == (True, False)
        answer(3)  # which has no folder
        health = served.get("/health").json()
        assert (health["status"], health["version"]) == ("registry-unreadable", 2)
        answer(1)
        served = site(active)
        assert [takes_a_small_value(name) for name in ("old", "new", "newest")] == [True, False, True]
        assert [episode["version"] for episode in served.get("/episodes").json()] == [1, 2, 1]
    answers.put(1)
    with pytest.raises(InputError, match="has none yet"), following(lambda: None, 1):
        pass


def test_a_restored_registry_that_gives_a_number_again_is_followed(tmp_path):
    for name in ("greedy", "ranking"):
        save_policy(fit_rule(name, Problem(), None), tmp_path / name)
    answers, asked = queue.Queue(), queue.Queue()

    def find_champion():
        asked.put(None)
        return answers.get(timeout=30)

    for answer in [(1, tmp_path / "greedy"), (1, tmp_path / "ranking"), None]:
        answers.put(answer)
    with following(find_champion, 0.001) as active:
        for _ in range(4):
            asked.get(timeout=30)
        assert (active.served.policy.name, active.trouble) == ("ranking", "the registry has no champion")
    answers.put(None)
