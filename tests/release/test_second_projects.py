"""The projects that release 8918009 made: what they stored opens whole, and they go on running."""

import json
import re
import subprocess

import httpx
import pytest

from tests.release.second_release import FIXTURE, unpack
from tests.support.scratch import start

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
