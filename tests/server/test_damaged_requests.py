import contextlib

from hypothesis import given
from hypothesis import strategies as st

from tests.support.fuzzing import fuzz
from tests.support.raw_client import request_bytes
from tests.support.routes import ROUTES

REQUESTS = [
    *(route.raw_request(model="demo/echo", stream=True) for route in ROUTES),
    request_bytes("HEAD", "/v1/models/demo%2Fecho"),
    request_bytes("POST", "/v1/embeddings", b"{}", {"content-encoding": "gzip"}),
]
HEADERS = [
    b"expect: 100-continue",
    b"connection: close",
    b"upgrade: h2c",
    b"content-length: 0",
    b"transfer-encoding: gzip",
    b"origin: http://[",
    b" folded",
]
damage = st.binary(max_size=3) | st.sampled_from([b"\r\n", b"\n\n", b"0", b"%", b'"', b"*"])


@st.composite
def damaged_request(draw):
    wire = draw(st.sampled_from(REQUESTS))
    for header in draw(st.lists(st.sampled_from(HEADERS), max_size=2)):
        wire = wire.replace(b"\r\n\r\n", b"\r\n%s\r\n\r\n" % header, 1)
    at = draw(st.integers(0, len(wire)))
    return wire[:at] + draw(damage) + wire[at + draw(st.integers(0, 4)) :]


@fuzz
@given(st.lists(damaged_request(), min_size=1, max_size=3))
def test_no_bytes_give_a_500_a_hang_or_a_traceback(shared_relay, requests):
    """The traceback is looked for when the proxy stops."""
    with shared_relay.connect() as client:
        client.send(b"".join(requests))
        client.has_input(within=0.02)  # Leaving at once would cancel the first request unseen.
        with contextlib.suppress(OSError):
            client.half_close()
        assert b"HTTP/1.1 500" not in client.read_until_closed()
