"""One run: the chosen workloads on every target, then the proxy's own figures."""

import re
import sys
from collections.abc import Awaitable, Callable
from functools import partial

from bench import commands, library, scaling, workloads
from bench.measure import FAILURES, Measurement, measure
from bench.report import Report
from bench.results import Comparison, Figure
from bench.shapes import CHAT, PROTOCOLS, Workload
from bench.targets import Endpoint, Target, Upstream

Job = Callable[[], Awaitable[list[Figure]]]


class Run:
    def __init__(
        self,
        upstream: Upstream,
        targets: list[Target],
        only: re.Pattern,
        is_short: bool,
        seconds: float,
    ) -> None:
        self._upstream = upstream
        self._targets = targets
        self._only = only
        self._is_short = is_short
        self._seconds = seconds
        self._baselines: dict[str, Measurement] = {}
        self.comparisons: list[Comparison] = []
        self.figures: list[Figure] = []
        self.failures: list[str] = []
        # A peer's wrong reply voids its own figure, and says nothing about the proxy.
        self.peer_failures: list[str] = []

    async def measure_all(self, report: Report) -> None:
        for group, members in workloads.GROUPS.items():
            compared = [
                await self._compare(workload)
                for workload in self._in_this_run(members)
                if self._only.search(f"{group}: {workload.name}")
            ]
            report.comparisons(group, compared, [target.name for target in self._targets])
            self.comparisons += compared
        for (group, meaning), jobs in self._jobs().items():
            figures = []
            for name, job in jobs.items():
                if self._only.search(f"{group}: {name}"):
                    figures += await self._attempt(f"{group}: {name}", job)
            report.figures(f"{group}: {meaning}", figures)
            self.figures += figures

    def _in_this_run(self, members: list[Workload]) -> list[Workload]:
        return [w for w in members if not self._is_short or workloads.is_in_short_run(w)]

    def _jobs(self) -> dict[tuple[str, str], dict[str, Job]]:
        upstream = self._upstream
        return {
            ("linearity", "growth from a tenth of the size, where 10 is linear"): {
                workload.name: partial(scaling.linearity, upstream, workload, self._seconds)
                for workload in self._in_this_run(workloads.TENFOLD)
            },
            ("stall", "longest gap in another stream during one large request"): {
                workload.name: partial(scaling.stall, upstream, workload)
                for workload in self._in_this_run(workloads.STALLS)
            },
            ("library", "CPU per streamed event"): {
                f"{protocol} {kind} deltas": partial(library.event_cost, upstream, protocol, kind)
                for protocol in ([CHAT] if self._is_short else PROTOCOLS)
                for kind in library.KINDS
            },
            ("commands", "median wall time, and memory"): {
                "start-up": partial(commands.start_up, upstream),
                "xdog-ai --help, xdog-ai chat": partial(commands.commands, upstream),
            },
        }

    async def _compare(self, workload: Workload) -> Comparison:
        _show_progress(workload.name)
        comparison = Comparison(workload)
        for target in self._targets:
            if not target.can_run(workload):
                continue
            try:
                comparison.measured[target.name] = await self._measure(target.endpoint(workload))
            except FAILURES as error:
                comparison.failed.add(target.name)
                failures = (
                    self.failures if target.name in ("direct", "xdog") else self.peer_failures
                )
                failures.append(f"{target.name} on {workload.name}: {_describe(error)}")
        _show_progress("")
        return comparison

    async def _measure(self, endpoint: Endpoint) -> Measurement:
        if endpoint.server:
            return await measure(endpoint, self._seconds)
        # Workloads with the same upstream protocol share one direct baseline.
        name = endpoint.workload.name
        if name not in self._baselines:
            self._baselines[name] = await measure(endpoint, self._seconds)
        return self._baselines[name]

    async def _attempt(self, name: str, job: Job) -> list[Figure]:
        _show_progress(name)
        try:
            return await job()
        except FAILURES as error:
            self.failures.append(f"{name}: {_describe(error)}")
            return []
        finally:
            _show_progress("")


def _describe(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _show_progress(name: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{name}", end="", file=sys.stderr, flush=True)
