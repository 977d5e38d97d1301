import json

import pytest

from tests.support.raw_client import request_bytes
from tests.support.relay import Flood, Relay
from tests.support.routes import CHAT

HEAD_BYTES, BODY_BYTES, EVENT_BYTES = 2000, 10_000, 20_000


@pytest.fixture(scope="module")
def shared_small(tmp_path_factory):
    limits = {"head_bytes": HEAD_BYTES, "body_bytes": BODY_BYTES, "event_bytes": EVENT_BYTES}
    with Relay(tmp_path_factory.mktemp("home"), **limits) as relay:
        yield relay


@pytest.fixture
def small(shared_small):
    return shared_small.afresh()


@pytest.mark.parametrize(("size", "status"), [(65_000, 200), (66_000, 431)])
def test_the_default_head_limit_is_64_kib(relay, size, status):
    with relay.connect() as client:
        assert client.exchange(CHAT.raw_request({"x-padding": "x" * size})).status_code == status


@pytest.mark.parametrize(("length", "status"), [(64 << 20, 100), ((64 << 20) + 1, 413)])
def test_the_default_body_limit_is_64_mib(relay, length, status):
    headers = {"content-length": str(length), "expect": "100-continue"}
    with relay.connect() as client:
        client.send(request_bytes("POST", CHAT.path, None, headers))
        assert client.read_head().status_code == status


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_long_head_gets_431(small, route, is_finished):
    wire = route.raw_request({"x-padding": "x" * 2 * HEAD_BYTES})
    with small.connect() as client:
        response = client.exchange(wire if is_finished else wire[: HEAD_BYTES + 100])
        route.error(response, 431)
        assert client.read_until_closed() == b""


def test_the_head_limit_counts_neither_the_body_nor_other_requests(small):
    with small.connect() as client:
        client.send(CHAT.raw_request(padding="x" * 3 * HEAD_BYTES) * 3)
        assert [client.read_response().status_code for _ in range(3)] == [200] * 3


def test_a_body_may_fill_the_limit(small, route):
    body = json.dumps(route.request()).ljust(BODY_BYTES)
    assert small.http.post(route.path, content=body).status_code == 200


def test_a_long_body_gets_413_from_the_header_alone(small, route):
    head = request_bytes("POST", route.path, None, {"content-length": str(BODY_BYTES + 1)})
    with small.connect() as client:
        response = client.exchange(head)
    assert "body_bytes" in route.error(response, 413)["message"]
    assert response.headers["x-should-retry"] == "false"


def test_a_client_that_sends_the_whole_body_first_still_sees_the_413(small):
    with small.connect() as client:
        CHAT.error(client.exchange(CHAT.raw_request(padding="x" * 20_000_000)), 413)
    assert small.upstream.requests == []


def test_the_event_limit_is_for_one_event_not_for_the_stream(small, route):
    stream = [route.opening(), route.delta("x" * (EVENT_BYTES // 2)) * 20, route.closing()]
    assert small.streamed(route, stream) == b"".join(stream)


def test_an_endless_event_ends_the_stream_and_the_upstream_request(small, route):
    small.upstream.handler = flood = Flood(route.opening() + b"data: ", b"x" * 1000)
    content = small.post(route, stream=True).content
    assert "event_bytes" in route.stream_error(content.removeprefix(route.opening()))["message"]
    assert flood.ended.wait(10)
    assert flood.sent < 50_000_000
