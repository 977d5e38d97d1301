"""A proxy in front of one mock provider, `up`, that speaks all three protocols."""

import contextlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.proxy import Proxy
from tests.support.raw_client import RawClient
from tests.support.routes import ROUTES, Route
from tests.support.upstream import MockUpstream, Reply, Request

UPSTREAM_KEY = "upstream-secret"


def provider_config(name: str, url: str, routes=ROUTES, **settings: Any) -> str:
    protocols = [route.protocol for route in routes]
    return table(f"providers.{name}", base_url=f"{url}/v1", protocols=protocols, **settings)


def table(name: str, **settings: Any) -> str:
    return f"[{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items())


def route_of(request: Request) -> Route:
    return next(route for route in ROUTES if request.path.startswith(route.path))


def say_hello(request: Request) -> Reply:
    route, model = route_of(request), request.json["model"]
    if request.json.get("stream"):
        return Reply.sse(route.stream(model=model))
    return Reply.json(route.reply(model=model))


class Silence:
    """A handler that sends `first`, if given, and then waits for the proxy to hang up."""

    def __init__(self, first: bytes | None = None) -> None:
        self._first = first
        self.began = threading.Event()
        self.hung_up = threading.Event()

    def __call__(self, request: Request) -> Reply | None:
        return self._wait(request) if self._first is None else Reply.sse(self._stream(request))

    def _stream(self, request: Request) -> Iterator[bytes]:
        yield self._first
        self._wait(request)

    def _wait(self, request: Request) -> None:
        self.began.set()
        if request.wait_for_close(60):
            self.hung_up.set()


class Flood:
    """A handler that repeats `piece` until the proxy hangs up, counting the bytes it took."""

    def __init__(self, first: bytes, piece: bytes, limit: int = 1 << 30) -> None:
        self._first, self._piece, self._limit = first, piece, limit
        self.sent = 0
        self.ended = threading.Event()

    def __call__(self, request: Request) -> Reply:
        return Reply.sse(self.body())

    def body(self) -> Iterator[bytes]:
        try:
            yield self._first
            while self.sent < self._limit:
                yield self._piece
                self.sent += len(self._piece)
        finally:
            self.ended.set()


class Relay:
    """Its models are `mock-model`, and `renamed`, which the upstream knows as `wire-name`."""

    def __init__(self, home: Path, *args: str, config: str = "", env=None, **limits: float):
        self.upstream = MockUpstream(say_hello)
        config += provider_config("up", self.upstream.url, api_key=UPSTREAM_KEY)
        config += table("providers.up.models.renamed", wire_id="wire-name")
        self.proxy = Proxy(home, config + table("limits", **limits), *args, env=env)

    def __enter__(self) -> "Relay":
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self.upstream)
            cleanup.enter_context(self.proxy)
            self._cleanup = cleanup.pop_all()
        self.http = self.proxy.http
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._cleanup.__exit__(*exc_info)

    def afresh(self) -> "Relay":
        """Forget the previous test, so that several can share the processes."""
        self.upstream.handler = say_hello
        self.upstream.requests.clear()
        return self

    def answer(self, reply: Reply) -> None:
        self.upstream.handler = lambda request: reply

    def post(self, route: Route, headers: Any = None, **fields: Any):
        return self.http.post(route.path, json=route.request(**fields), headers=headers)

    def streamed(self, route: Route, pieces: list[bytes], **fields: Any) -> bytes:
        """What the client gets when the upstream streams `pieces`."""
        self.answer(Reply.sse(pieces))
        response = self.post(route, stream=True, **fields)
        assert response.status_code == 200, response.text
        return response.content

    def connect(self) -> RawClient:
        return RawClient(self.proxy.port)
