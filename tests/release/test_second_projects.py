"""The projects that release 8918009 made: what they stored opens whole, and they go on running."""

import json
import re
import subprocess

import httpx
import pytest

from matchwright.pipeline.operations.schedules import read_schedule
from matchwright.pipeline.registry import champion_folder, open_registry
from tests.release.second_release import FIXTURE, unpack
from tests.support.scratch import matchwright, start

pytestmark = pytest.mark.operational


def adopt(name, folder):
    root = unpack(name, folder)
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--message", "Release"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return root


def decisions_among(exchanges):
    return [(route, body, reply) for (route, body), reply in exchanges if route.endswith("/decide")]


@pytest.mark.parametrize("name", ["shop", "taxis"])
def test_a_server_repeats_the_stored_decisions_and_goes_on_the_same(name, tmp_path):
    root, record = adopt(name, tmp_path), json.loads((FIXTURE / f"{name}-requests.json").read_text())
    with start(root, "serve", "champion", "--port", 0, stderr=subprocess.STDOUT, cwd=root) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            for part, is_replayed in (("stored", True), ("later", False)):
                for route, body, reply in decisions_among(record[part]):
                    answer = httpx.post(address + route, json=body, timeout=120)
                    assert ("Idempotent-Replayed" in answer.headers) == is_replayed
                    assert [answer.json()[key] for key in ("resource", "value", "step")] == [
                        reply[key] for key in ("resource", "value", "step")
                    ]
        finally:
            server.terminate()


@pytest.mark.parametrize(("name", "versions"), [("shop", 2), ("taxis", 1), ("houses", 1)])
def test_it_runs_after_upgrade_and_keeps_its_versions(name, versions, tmp_path):
    root = adopt(name, tmp_path)
    assert champion_folder(root)[0] == versions
    assert "edited" not in matchwright(root, "upgrade").stdout
    command = matchwright(root, "run", "--no-prefect", "-S", "workers.count=1")
    assert not re.search("warning|traceback", command.stderr, re.IGNORECASE)
    assert ("going on after 3 finished trials" in command.stderr) == (name == "shop")
    with open_registry(root) as registry:
        assert list(registry.versions())[:versions] == list(range(1, versions + 1))
        assert int(registry.champion().version) >= versions


def test_a_schedule_opens(tmp_path):
    root = unpack("shop", tmp_path)
    stored = root / ".work/schedule/schedule.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"project": str(root)}))
    schedule = read_schedule(root)
    assert (schedule.cron, schedule.warm_start, schedule.keep) == ("0 3 1 1 *", True, 5)
