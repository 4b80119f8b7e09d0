"""What the adapter relies on in Uvicorn, on a real connection."""

import http.client
import json
import socket

import pytest

from matchwright.serving.server import MOST_HEADER_BYTES
from tests.support.server import Client, running_server

pytestmark = pytest.mark.operational


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("protocol"), "greedy") as (_, port):
        yield port


def test_an_offer_of_http_2_is_ignored(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    for name in ("first", "second"):
        connection.request("POST", "/episodes", json.dumps({"id": name, "capacities": {}}), headers)
        assert json.load(connection.getresponse())["id"] == name
    connection.close()


def test_head_is_answered_as_get_without_the_body(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    for path in ("/health", "/metrics", "/episodes", "/episodes/none", "/docs", "/openapi.json", "/"):
        replies = []
        for method in ("HEAD", "GET"):  # a body after the first would spoil the second
            connection.request(method, path)
            reply = connection.getresponse()
            reply.read()
            replies.append((reply.status, reply.getheader("content-type")))
        assert replies[0] == replies[1] and replies[0][0] in (200, 307, 404), path
    connection.close()


def test_a_reply_arrives_though_the_connection_then_closes(port):
    for method, ending in ((b"HEAD", b"\r\n\r\n"), (b"GET", b"}")):
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(method + b" /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            reply = b"".join(iter(lambda: connection.recv(4096), b""))
        assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(ending)


def test_headers_that_never_end_are_refused(port):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(
            b"GET /health HTTP/1.1\r\nHost: localhost\r\nNote: ".ljust(MOST_HEADER_BYTES + 1, b"a")
        )
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_long_bodies_do_not_count_as_headers(port):
    capacities = {f"{number:0>900}": 1 for number in range(1000)}
    with Client(port) as client:
        for _ in range(2):
            assert len(client.ask("/episodes", {"capacities": capacities})["resources"]) == 1000
