"""Child processes with an empty environment, and what their whole tree costs. Linux only."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parent.parent
_START_SECONDS = 120


class ProcessError(Exception):
    pass


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _environment(home: Path, extra: dict[str, str] | None) -> dict[str, str]:
    return {"HOME": str(home), "XDOG_HOME": str(home), "LANG": "C.UTF-8", **(extra or {})}


def run(command: list, home: Path, env: dict[str, str] | None = None) -> str:
    """Run a command to its end, and return what it printed."""
    done = subprocess.run(
        list(map(str, command)),
        env=_environment(home, env),
        cwd=CHECKOUT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=_START_SECONDS,
    )
    if done.returncode:
        raise ProcessError(f"exit status {done.returncode}: {done.stderr[-500:]}")
    return done.stdout


class Server:
    """A process that is listening on `port` once it has been constructed. It logs to a file."""

    def __init__(
        self,
        command: list,
        port: int,
        home: Path,
        env: dict[str, str] | None = None,
        cwd: Path = CHECKOUT,
    ) -> None:
        self.port = port
        self._log = home / f"{port}.log"
        started = time.perf_counter()
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                list(map(str, command)),
                env=_environment(home, env),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            self._wait_until_listening(started + _START_SECONDS)
        except BaseException:
            self.close()
            raise
        self.start_seconds = time.perf_counter() - started

    def close(self) -> None:
        """Nothing here is worth a graceful end; the group holds only this server's workers."""
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def cpu_seconds(self) -> float:
        # The id of a process's CPU clock, as clock_getcpuclockid(3) computes it. Unlike the ticks
        # in /proc, it counts nanoseconds.
        return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in self._pids()) / 1e9

    def reset_peak_memory(self) -> None:
        for pid in self._pids():
            with contextlib.suppress(OSError):  # Some sandboxes refuse: the peak is then all-time.
                Path(f"/proc/{pid}/clear_refs").write_text("5")

    def resident_mb(self) -> float:
        return self._memory_mb("VmRSS")

    def peak_mb(self) -> float:
        return self._memory_mb("VmHWM")

    def _memory_mb(self, field: str) -> float:
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self._pids())
        sizes = (size for status in statuses for size in re.findall(rf"{field}:\s*(\d+)", status))
        return sum(map(int, sizes)) * 1024 / 1e6

    def _pids(self) -> list[int]:
        self._require_alive()
        children = psutil.Process(self._process.pid).children(recursive=True)
        return [self._process.pid, *(child.pid for child in children)]

    def _require_alive(self) -> None:
        if self._process.poll() is not None:
            raise ProcessError(f"the server ended: {self._log.read_text(errors='replace')[-500:]}")

    def _wait_until_listening(self, deadline: float) -> None:
        while time.perf_counter() < deadline:
            self._require_alive()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.003)
        raise ProcessError(f"nothing listened within {_START_SECONDS} s")
