"""How the proxy bears large inputs: growth at ten times the size, and what other streams feel."""

import asyncio
import contextlib
from dataclasses import replace
from itertools import pairwise

from bench.checks import check_replies
from bench.measure import connected, measure, request_for, wait_until_serving
from bench.results import Figure
from bench.shapes import CHAT, MODELS, Prompt, Reply, Workload
from bench.targets import Direct, Endpoint, Upstream, Xdog
from bench.workloads import a_tenth_of

# Linear growth is 10 times and quadratic 100. The rest is room for caches and noise.
_MOST_GROWTH = 15
_SMALLEST_MB = 1  # Less than this is lost in the allocator's own steps.
_MOST_STALL_MS = 50
_TICKER = Workload("ticker", CHAT, CHAT, Prompt(), Reply(deltas=250, interval_ms=2))


async def linearity(upstream: Upstream, workload: Workload, seconds: float) -> list[Figure]:
    small_ms, small_mb = await _cost_in_a_new_proxy(upstream, a_tenth_of(workload), seconds)
    large_ms, large_mb = await _cost_in_a_new_proxy(upstream, workload, seconds)
    growths = [
        ("CPU", large_ms / small_ms, f"{small_ms:.1f} to {large_ms:.1f} ms"),
        ("memory", large_mb / max(small_mb, _SMALLEST_MB), f"{small_mb:.1f} to {large_mb:.1f} MB"),
    ]
    return [
        Figure(f"{workload.name}: {what}", growth, "x", at_most=_MOST_GROWTH, detail=detail)
        for what, growth, detail in growths
    ]


async def _cost_in_a_new_proxy(
    upstream: Upstream, workload: Workload, seconds: float
) -> tuple[float, float]:
    """CPU per request, and peak memory above idle. An old process would reuse what it had freed."""
    with contextlib.closing(Xdog(upstream)) as proxy:
        endpoint = proxy.endpoint(workload)
        async with connected(endpoint) as (connection,):
            await wait_until_serving(endpoint, connection)
        idle_mb = endpoint.server.resident_mb()
        result = await measure(endpoint, seconds / 3)
        return result.cpu_ms, max(0, result.peak_mb - idle_mb)


async def stall(upstream: Upstream, workload: Workload) -> list[Figure]:
    """The longest gap in a stream with an event every 2 ms, while a large request goes through."""
    # The stream has a mock of its own, which the large request cannot hold up.
    with (
        contextlib.closing(Upstream(upstream.scratch)) as ticking,
        contextlib.closing(Xdog(upstream, ticking=ticking.url("plain"))) as proxy,
    ):
        large = proxy.endpoint(workload)
        ticker = replace(large, workload=_TICKER, model=f"ticking/{MODELS[CHAT]}")
        gap = await _longest_gap_ms(ticker, large)
        noise = await _longest_gap_ms(
            Direct(ticking).endpoint(_TICKER), Direct(upstream).endpoint(workload)
        )
    detail = f"{noise:.1f} ms with no proxy"
    return [Figure(workload.name, gap, "ms", at_most=_MOST_STALL_MS, detail=detail)]


async def _longest_gap_ms(ticker: Endpoint, large: Endpoint) -> float:
    ticker_request, large_request = request_for(ticker), request_for(large)
    async with connected(ticker) as (listener,), connected(large) as (sender,):
        await wait_until_serving(ticker, listener)
        await wait_until_serving(large, sender)

        async def send_large():
            await asyncio.sleep(0.05)
            return await sender.send(large_request)

        sending = asyncio.create_task(send_large())
        streams = []
        while not sending.done():
            streams.append(await listener.send(ticker_request))
        check_replies(large.workload, [await sending])
    check_replies(_TICKER, streams)
    arrivals = [moment for stream in streams for moment in stream.arrivals]
    return max(later - earlier for earlier, later in pairwise(arrivals)) * 1000
