"""Fixtures for the folders whose tests stand on a Relay. A module may override `shared_relay`."""

import pytest

from tests.support.relay import Relay
from tests.support.routes import ROUTES


@pytest.fixture(scope="session")
def shared_relay(tmp_path_factory):
    with Relay(tmp_path_factory.mktemp("home")) as relay:
        yield relay


@pytest.fixture
def relay(shared_relay):
    return shared_relay.afresh()


@pytest.fixture(params=ROUTES, ids=repr)
def route(request):
    return request.param
