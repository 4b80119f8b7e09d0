"""`matchwright serve`, as a process on a loopback port."""

import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from matchwright.cli import main
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes, write_tables
from matchwright.serving import database
from matchwright.serving.export import read_served
from tests.serving.cases import DISPATCH, RETURNING, calls, chosen_names, draw_jobs, draw_trips, real_ends
from tests.support.server import Client, running_server

TOKEN = "0123456789abcdef"


@pytest.mark.operational
def test_50_concurrent_bids_of_30_cents_on_a_budget_of_1(tmp_path):
    with running_server(tmp_path, "greedy", "--problem", "adwords", "--no-fsync", token=TOKEN) as (
        process,
        port,
    ):
        with pytest.raises(RuntimeError, match="401"), Client(port) as stranger:
            stranger.ask("/episodes")
        with Client(port, TOKEN) as client:
            client.ask("/episodes", {"id": "day", "capacities": {"ann": 1.00}})
        together = threading.Barrier(50)

        def bid(number):
            with Client(port, TOKEN) as client:
                together.wait()
                return client.ask("/episodes/day/decide", {"id": number, "edges": {"ann": 0.30}})

        with ThreadPoolExecutor(50) as pool:
            decisions = list(pool.map(bid, range(50)))
    assert sum(decision["resource"] == "ann" for decision in decisions) == 3
    assert sorted(decision["step"] for decision in decisions) == list(range(50))
    assert process.returncode == 0


@pytest.mark.operational
def test_kill_9_loses_and_repeats_nothing(tmp_path):
    save_policy(fit_rule("greedy", Problem("adwords"), None), tmp_path / "policy")
    bids, answered, busy = range(600), {}, threading.Event()

    def bid(client, number, edges):
        return client.ask("/episodes/day/decide", {"id": number, "edges": edges})

    def keep_bidding(numbers):
        with suppress(OSError, *Client.CUT_OFF), Client(port) as client:
            for number in numbers:
                answered[number] = bid(client, number, {"ann": 0.25})
                if len(answered) >= 150:
                    busy.set()

    with running_server(tmp_path, "policy") as (process, port), ThreadPoolExecutor(4) as pool:
        with Client(port) as client:
            client.ask("/episodes", {"id": "day", "capacities": {"ann": 1000}})
        pool.map(keep_bidding, [bids[first::4] for first in range(4)])
        assert busy.wait(60)
        process.kill()

    save_policy(fit_rule("greedy", Problem(), None), tmp_path / "policy")  # as a new run would
    with running_server(tmp_path, "policy") as (_, port), Client(port) as client:
        # Without edges, only a decision that was remembered can name a resource.
        assert {number: bid(client, number, {}) for number in answered} == answered
        assert all(bid(client, number, {"ann": 0.25})["use"] == 0.25 for number in bids)
        status = client.ask("/episodes/day")
    assert (status["decided"], status["value"], status["resources"]["ann"]["left"]) == (600, 150, 850)


@pytest.mark.operational
@pytest.mark.parametrize("problem", [RETURNING, DISPATCH], ids=str)
def test_jobs_and_trips_equal_the_backtests_across_kill_9(tmp_path, problem):
    days = draw_jobs(4, 0) if problem == RETURNING else draw_trips(4, 0)
    rule = "returning-prices" if problem == RETURNING else "supply"
    folder = tmp_path / "a b [1] 100% #2 ?x é"
    write_tables(days, problem, folder / "log")
    flags = ["--returning"] if problem == RETURNING else ["--problem", "dispatch", "--max-wait", "600"]
    days = read_episodes(Source(path="log"), problem, folder)
    start, arrivals = calls(days, 1)
    path, ends, names = f"/episodes/{start['id']}", real_ends(days, 1), []
    for steps in np.array_split(range(len(arrivals)), 2):
        with running_server(folder, rule, *flags, "--fit", "log") as (process, port), Client(port) as client:
            client.ask("/episodes", start)
            for step in steps.tolist():
                names.append(client.ask(f"{path}/decide", arrivals[step] | {"id": step})["resource"])
                if names[-1] in ends[step]:
                    client.ask(f"{path}/end-job", {"id": step, "time": ends[step][names[-1]]})
            process.kill()
    day = days.take([1])
    assert names == chosen_names(day, rollout(fit_rule(rule, problem, days), day).choice)
    assert read_served(folder / "served.db", with_open=True).episodes.arrival_counts.tolist() == [len(names)]


def test_on_macos_a_sync_reaches_past_the_drives_cache(site, monkeypatch):
    served, commands = site(), []
    assert served.database._run("PRAGMA fullfsync").fetchone() == (1,)
    served.post("/episodes", {"capacities": {}})
    macos = SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, command: commands.append(command))
    monkeypatch.setattr(database, "fcntl", macos)
    with served.database.syncing_in_the_background():
        pass
    assert set(commands) == {51}


def test_commits_are_synced_one_by_one_or_else_in_the_background(site, tmp_path, monkeypatch):
    served, synced = site(), queue.Queue()
    monkeypatch.setattr(database, "_SECONDS_BETWEEN_SYNCS", 0.01)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.put(os.fstat(descriptor).st_ino))
    assert served.database._run("PRAGMA synchronous").fetchone() == (2,)  # FULL
    served.post("/episodes", {"capacities": {}})
    log_file = (tmp_path / "served.db-wal").stat().st_ino
    with served.database.syncing_in_the_background():
        assert log_file in iter(lambda: synced.get(timeout=30), None)


@pytest.mark.parametrize(
    ("arguments", "token", "message"),
    [
        (["greedy", "--host", "0.0.0.0"], None, "a token is required"),
        (["greedy"], "short", "at least 16"),
        (["models/policy"], None, "there is no folder 'models/policy'"),
        (["."], None, "not a policy folder"),
        (["threshold"], None, "has to be fitted"),
        (["greedy", "--problem", "dispatch", "--max-wait", "60"], None, "with --fit DATA"),
        (["greedy", "--cut", "day"], None, "Give --fit DATA too"),
        (["champion"], None, "is not a project"),
        (["greedy", "--state", "notes.txt"], None, "file is not a database"),
        (["greedy", "--state", "notes.txt/served.db"], None, "is a file, not a folder"),
        (["greedy"], None, "another server is using this state"),
    ],
)
def test_a_mistake_stops_the_server_before_it_listens(
    site, tmp_path, monkeypatch, capsys, arguments, token, message
):
    site()
    (tmp_path / "notes.txt").write_text("Not a database, and not to be overwritten.\n" * 9)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MATCHWRIGHT_TOKEN", raising=False)
    if token:
        monkeypatch.setenv("MATCHWRIGHT_TOKEN", token)
    monkeypatch.setattr("socket.socket.listen", lambda *_: pytest.fail("it listens"))
    with pytest.raises(SystemExit) as stop:
        main(["serve", *arguments, "--port", "0"])
    assert (stop.value.code, message in capsys.readouterr().err) == (2, True)
