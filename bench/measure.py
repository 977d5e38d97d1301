"""One workload on one target: warm up, run against the clock, then check every reply."""

import asyncio
import contextlib
import math
import statistics
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from bench.checks import WrongReplyError, check_replies
from bench.client import Connection, Response
from bench.processes import ProcessError, Server
from bench.prompts import http_request
from bench.shapes import Prompt, Reply
from bench.targets import Endpoint

FAILURES = (WrongReplyError, ProcessError, OSError)
_PATIENCE_SECONDS = 120
_WORKER_DISCOVERY_SECONDS = 5
# CPU is the median round's, so that one full garbage collection in a peer cannot flatter the proxy.
_ROUNDS = 3


@dataclass(frozen=True)
class Measurement:
    requests: int
    p50_ms: float
    p99_ms: float
    cpu_ms: float
    peak_mb: float


async def measure(endpoint: Endpoint, seconds: float) -> Measurement:
    workload, server = endpoint.workload, endpoint.server
    is_paced = bool(workload.reply.interval_ms)
    request = warm_up = request_for(endpoint)
    if is_paced:
        # Just long enough to open an upstream connection for each client.
        brief = replace(workload, reply=replace(workload.reply, deltas=3))
        warm_up = request_for(replace(endpoint, workload=brief))
    responses: list[Response] = []
    cpu_ms = []
    async with asyncio.timeout(_PATIENCE_SECONDS), connected(endpoint) as connections:
        await wait_until_serving(endpoint, connections[0])
        await _drive(connections, warm_up, seconds / 5)
        if server:
            server.reset_peak_memory()
        used = await _cpu_once_quiet(server)
        for _ in range(1 if is_paced else _ROUNDS):
            batch = await _drive(connections, request, seconds / _ROUNDS)
            before, used = used, await _cpu_once_quiet(server)
            cpu_ms.append((used - before) * 1000 / len(batch))
            responses += batch
    peak_mb = server.peak_mb() if server else 0
    check_replies(workload, responses)
    times = sorted(response.seconds * 1000 for response in responses)
    p50, p99 = (times[math.ceil(len(times) * share) - 1] for share in (0.5, 0.99))
    return Measurement(len(times), p50, p99, statistics.median(cpu_ms), peak_mb)


def request_for(endpoint: Endpoint) -> bytes:
    return http_request(endpoint.workload, endpoint.model, endpoint.port, endpoint.prefix)


@contextlib.asynccontextmanager
async def connected(endpoint: Endpoint) -> AsyncIterator[list[Connection]]:
    connections = []
    try:
        for _ in range(endpoint.workload.clients):
            connections.append(await Connection.open(endpoint.port, endpoint.tls))
        yield connections
    finally:
        for connection in connections:
            connection.transport.abort()


async def wait_until_serving(endpoint: Endpoint, connection: Connection) -> None:
    """Send the smallest form of the request. A gateway may listen before it knows its models."""
    probe = replace(endpoint.workload, prompt=Prompt(), reply=Reply(deltas=3))
    request = request_for(replace(endpoint, workload=probe))
    deadline = time.perf_counter() + _WORKER_DISCOVERY_SECONDS
    while (await connection.send(request)).status in (404, 503) and time.perf_counter() < deadline:
        await asyncio.sleep(0.1)


async def _drive(connections: list[Connection], request: bytes, seconds: float) -> list[Response]:
    """Each client sends at least once, and again as soon as it has its reply."""
    responses: list[Response] = []
    deadline = time.perf_counter() + seconds

    async def keep_sending(connection: Connection) -> None:
        responses.append(await connection.send(request))
        while time.perf_counter() < deadline:
            responses.append(await connection.send(request))

    await asyncio.gather(*map(keep_sending, connections))
    return responses


async def _cpu_once_quiet(server: Server | None) -> float:
    """Work that follows a reply, such as logging, belongs to its request."""
    if server is None:
        return 0
    used = server.cpu_seconds()
    for _ in range(400):
        await asyncio.sleep(0.005)
        before, used = used, server.cpu_seconds()
        if used - before < 0.0005:
            break
    return used
