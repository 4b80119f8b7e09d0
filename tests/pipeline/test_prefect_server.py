import http.server
import sqlite3
import ssl
import subprocess
import threading
from contextlib import closing

import httpx
import pytest
from prefect.settings import PREFECT_API_SSL_CERT_FILE, temporary_settings

from matchwright.pipeline.flow_driver import api_address
from matchwright.pipeline.prefect_server import (
    DATABASE,
    prefect_server,
    prepare_database,
    server_problem,
    set_aside_if_damaged,
)
from tests.support.servers import free_port


class Healthy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"true")

    def log_message(self, *_):
        pass


@pytest.fixture
def private_server(tmp_path):
    """Its address, and the certificate that it signed itself."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.HTTPServer(("127.0.0.1", 0), Healthy) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/api", certificate
        server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_a_private_certificate_is_trusted_as_prefects_own_settings_say(private_server):
    url, certificate = private_server
    assert "CERTIFICATE_VERIFY_FAILED" in server_problem(url, 60)
    with temporary_settings({PREFECT_API_SSL_CERT_FILE: str(certificate)}):
        assert server_problem(url, 60) is None


def test_a_server_that_is_down_is_named_without_its_password(tmp_path, monkeypatch, capsys):
    place = f"127.0.0.1:{free_port()}/api"
    monkeypatch.setenv("PREFECT_API_URL", f"http://ann:s3cr%40t@{place}")
    with api_address(tmp_path) as url:
        assert place not in url
    said = capsys.readouterr().err
    assert f"PREFECT_API_URL=http://{place} is down" in said
    assert "s3cr" not in said


@pytest.mark.operational
def test_a_new_server_migrates_its_own_database_and_only_its_own_pages_may_call_it(tmp_path, monkeypatch):
    from websockets.exceptions import InvalidStatus
    from websockets.sync.client import connect

    team, root = tmp_path / "team.db", tmp_path / "what? [1] #100% ü"
    with closing(sqlite3.connect(team)) as database:
        database.execute("create table theirs (x)")
    before = team.read_bytes()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    for name in ("PREFECT_API_DATABASE_CONNECTION_URL", "PREFECT_SERVER_DATABASE_CONNECTION_URL"):
        monkeypatch.setenv(name, f"sqlite+aiosqlite:///{team}")

    with prefect_server(root, ui=True) as url, httpx.Client(trust_env=False, timeout=60) as client:
        site = url.removesuffix("/api")
        local = site.replace("127.0.0.1", "localhost")

        def create(name, **headers):
            return client.post(f"{url}/flows/", json={"name": name}, headers=headers).status_code

        assert create("a", origin="https://other.example") == create("b", origin="null") == 403
        assert create("c", host="other.example") == create("d", host="localhost.other.example") == 403
        assert create("e") == create("f", origin=site) == create("g", origin=local, host=local[7:]) == 201
        assert client.post(f"{url}/flows/count").json() == 3
        assert "<html" in client.get(site, follow_redirects=True).text

        events = f"ws{url[4:]}/events/in"
        with connect(events, origin=site, subprotocols=["prefect"]) as opened:
            assert opened.response.status_code == 101
        with pytest.raises(InvalidStatus, match="403"), connect(events, origin="https://other.example"):
            pass

    assert team.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [tmp_path / "caches", team, root]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Prepares a project's database, and says whether that took a migration."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))

    def prepare(name):
        home, migrations = tmp_path / name, []

        def migrate():
            with closing(sqlite3.connect(home / DATABASE)) as database:
                migrations.append(database.execute("create table if not exists alembic_version (version)"))

        monkeypatch.setattr("matchwright.pipeline.prefect_server.migrate_database", migrate)
        home.mkdir(exist_ok=True)
        set_aside_if_damaged(home)
        prepare_database(home)
        with closing(sqlite3.connect(home / DATABASE)) as database:
            database.execute("select * from alembic_version")
        return bool(migrations)

    return prepare


def test_a_machine_migrates_once_and_again_after_an_upgrade(start, monkeypatch):
    assert [start("first"), start("first"), start("second")] == [True, False, False]
    monkeypatch.setattr("matchwright.pipeline.prefect_server.version", lambda _: "99")
    assert [start("first"), start("first")] == [True, False]


@pytest.mark.parametrize("size", [0, 100, 4096])
def test_a_truncated_copy_in_the_machines_cache_is_not_used(start, tmp_path, size):
    start("first")
    (cached,) = (tmp_path / "caches/matchwright").iterdir()
    cached.write_bytes(cached.read_bytes()[:size])
    assert start("second")


def test_a_damaged_database_is_kept_aside_and_a_new_one_started(start, tmp_path, capsys):
    start("project")
    (tmp_path / "project" / DATABASE).write_bytes(b"scribbled on")
    start("project")
    assert (tmp_path / "project" / f"damaged-{DATABASE}").read_bytes() == b"scribbled on"
    assert "Prefect's database was damaged" in capsys.readouterr().err
