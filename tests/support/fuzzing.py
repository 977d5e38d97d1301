"""How hard the parsers are tried. XDOG_TEST_FUZZ=1 runs twenty times the examples."""

import itertools
import os

import pytest
from hypothesis import settings

_EXAMPLES = 4000 if os.environ.get("XDOG_TEST_FUZZ") == "1" else 200


def fuzz(test):
    """Goes above `@given`."""
    return pytest.mark.timeout(_EXAMPLES)(settings(max_examples=_EXAMPLES)(test))


def cut(wire: bytes, points) -> list[bytes]:
    edges = [0, *sorted(points), len(wire)]
    return [wire[start:end] for start, end in itertools.pairwise(edges) if wire[start:end]]
