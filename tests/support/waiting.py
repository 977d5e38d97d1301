"""Waiting for something that happens in another process."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(probe: Callable[[], T], timeout: float = 15) -> T:
    """The first true value of `probe()`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.01)
    return value


def settled(probe: Callable[[], T], quiet: float = 0.5) -> T:
    """The value of `probe()` once it has stayed the same for `quiet` seconds."""
    value = probe()
    while True:
        time.sleep(quiet)
        if value == (value := probe()):
            return value
