import time

import pytest

from tests.support.raw_client import request_bytes
from tests.support.relay import Flood, Relay, Silence
from tests.support.routes import CHAT
from tests.support.upstream import Reply

LIMIT = 0.6
STEP = LIMIT / 6


@pytest.fixture(scope="module")
def shared_relay(tmp_path_factory):
    names = ["request_seconds", "idle_seconds", "stalled_client_seconds", "silence_seconds"]
    with Relay(tmp_path_factory.mktemp("home"), **dict.fromkeys(names, LIMIT)) as relay:
        yield relay


@pytest.mark.parametrize("sent", [slice(40), slice(-5)], ids=["head", "body"])
def test_a_request_that_stops_arriving_gets_408(relay, route, sent):
    with relay.connect() as client:
        route.error(client.exchange(route.raw_request()[sent]), 408)
        assert client.read_until_closed() == b""
    assert relay.upstream.requests == []


def test_a_head_cannot_buy_time_by_trickling(relay):
    with relay.connect() as client:
        client.send(b"GET /health HTTP/1.1\r\nx-padding: ")
        for _ in range(100):
            client.send(b"x")
            if client.has_input(within=STEP):
                break
        else:
            pytest.fail("the head was given unlimited time")
        assert client.read_response().status_code == 408


def test_a_slow_body_is_served_while_it_makes_progress(relay):
    wire = CHAT.raw_request()
    with relay.connect() as client:
        client.send(wire[:-10])
        for byte in wire[-10:]:
            time.sleep(STEP)
            client.send(bytes([byte]))
        assert client.read_response().json() == CHAT.reply()


@pytest.mark.parametrize("requests", [0, 1])
def test_an_idle_connection_is_closed_without_a_word(relay, requests):
    """A 408 here could be taken for the answer to a request that was just being sent."""
    with relay.connect() as client:
        for _ in range(requests):
            client.exchange(request_bytes("GET", "/health"))
        assert client.read_until_closed() == b""


def test_a_stream_that_keeps_coming_outlives_every_limit(relay):
    stream = [CHAT.opening(), *[b": still here\n\n"] * 10, CHAT.closing()]
    relay.answer(Reply.sse(time.sleep(STEP) or frame for frame in stream))
    assert relay.post(CHAT, stream=True).content == b"".join(stream)


@pytest.mark.parametrize("stream", [False, True])
def test_an_upstream_that_never_answers_gets_504(relay, route, stream):
    relay.upstream.handler = silence = Silence()
    assert "silence_seconds" in route.error(relay.post(route, stream=stream), 504)["message"]
    assert silence.hung_up.wait(10)
    assert len(relay.upstream.requests) == 1


def test_a_stream_that_falls_silent_ends_with_an_error(relay, route):
    relay.upstream.handler = silence = Silence(route.opening())
    route.stream_error(relay.post(route, stream=True).content.removeprefix(route.opening()))
    assert silence.hung_up.wait(10)


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_a_client_that_stops_reading_is_dropped(relay, connection):
    relay.upstream.handler = flood = Flood(CHAT.opening(), CHAT.delta("x" * 50_000))
    with relay.connect() as client:
        client.send(CHAT.raw_request({"connection": connection}, stream=True))
        assert flood.ended.wait(20)
        assert not client.read_until_closed().endswith(b"0\r\n\r\n")
    assert flood.sent < 50_000_000
