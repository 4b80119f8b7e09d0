import asyncio
from contextlib import ExitStack
from itertools import count

import httpx
import pytest

from matchwright import load_policy
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from matchwright.serving.database import open_database
from matchwright.serving.live import ActivePolicy, warmed_up
from matchwright.serving.routes import make_app
from matchwright.serving.service import Service


@pytest.fixture
def live(tmp_path):
    """Save a policy, or a rule by its name, and load it as a user would."""
    numbers = count()

    def load(policy="greedy", kind="matching", **variant):
        if isinstance(policy, str):
            policy = fit_rule(policy, Problem(kind, **variant), None)
        save_policy(policy, folder := tmp_path / f"policy-{next(numbers)}")
        return load_policy(folder)

    return load


class Site:
    """The HTTP service without a socket. SQLite is used from one thread, as in the real server."""

    def __init__(self, path, policy, token=None, most_bytes=100_000):
        self._stack = ExitStack()
        self.loop = self._stack.enter_context(asyncio.Runner())
        self.database = self._stack.enter_context(open_database(path, to_serve=True))
        self.active = policy if isinstance(policy, ActivePolicy) else ActivePolicy(warmed_up(policy))
        self.service = Service(self.database, self.active)
        transport = httpx.ASGITransport(make_app(self.service, token, most_bytes))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://localhost:8000")

    def get(self, path, **options):
        return self.loop.run(self.client.get(path, **options))

    def post(self, path, body=None, **options):
        return self.loop.run(self.client.post(path, json=body, **options))

    def crash(self):
        """Stop without the last snapshots."""
        self._stack.close()


@pytest.fixture
def site(tmp_path):
    """Starts the service on `served.db`, in place of the one before."""
    sites = []

    def start(policy=None, **options):
        if sites:
            sites[-1].crash()
        sites.append(Site(tmp_path / "served.db", policy or fit_rule("greedy", Problem(), None), **options))
        return sites[-1]

    yield start
    if sites:
        sites[-1].crash()


@pytest.fixture
def town(tmp_path):
    """Tables of dispatch. From a to b or back takes 100 seconds and costs 1, and nothing leads to c."""
    tables = {
        "arrivals": "time,origin,destination,value\n2025-04-01T08:00,a,b,5\n2025-04-01T09:00,b,a,5\n",
        "resources": "resource,place\ncab,a\n",
        "travel": "origin,destination,duration,cost\na,b,100,1\nb,a,100,1\nc,a,500,1\n",
    }
    (tmp_path / "town").mkdir()
    for name, text in tables.items():
        (tmp_path / "town" / f"{name}.csv").write_text(text)
    return tmp_path / "town"


@pytest.fixture
def town_policy(town):
    """Greedy, with a longest wait of 120 seconds."""
    problem = Problem("dispatch", max_wait=120)
    return fit_rule("greedy", problem, read_episodes(Source(path=str(town), cut="day"), problem))
