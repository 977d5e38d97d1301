from tests.support.relay_fixtures import relay, route, shared_relay  # noqa: F401
