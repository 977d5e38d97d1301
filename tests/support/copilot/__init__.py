"""A fake GitHub and a fake Copilot, on two loopback ports over TLS.

    with FakeCopilot() as copilot:
        copilot.log_in(home)
        copilot.script = lambda request: Answer("Hello")
        with Proxy(home, None, env=copilot.env) as proxy:
            ...  # ask for f"copilot/{CLAUDE}"

Every process that talks to it needs `env`, which trusts its certificate. `script` and `refusals`
are those of `tests.support.services.FakeService`. `requests` holds the POSTs that reached Copilot,
refused ones included. `github` and `api` have the switches for faults.
"""

import contextlib
import ssl
from pathlib import Path

import trustme

from tests.support.copilot.api import CopilotApi, plain_text
from tests.support.copilot.catalog import CLAUDE, EMBEDDER, GEMINI, GPT, MODEL_FOR, OLD_CLAUDE
from tests.support.copilot.github import FakeGitHub
from tests.support.proxy import run_cli
from tests.support.upstream import MockUpstream

__all__ = [
    "CLAUDE",
    "EMBEDDER",
    "GEMINI",
    "GPT",
    "MODEL_FOR",
    "OLD_CLAUDE",
    "FakeCopilot",
    "plain_text",
]


class FakeCopilot:
    def __init__(self, script=None, *, hosts=()):
        """`hosts` are further names for the certificate, for tests that tunnel to the fake."""
        self._hosts = hosts
        self.github = FakeGitHub()
        self.api = CopilotApi(self.github)
        if script:
            self.script = script

    def __enter__(self):
        authority = trustme.CA()
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("localhost", *self._hosts).configure_cert(tls)
        with contextlib.ExitStack() as stack:
            self.ca_file = stack.enter_context(authority.cert_pem.tempfile())
            self.github_server, self.api_server = (
                stack.enter_context(MockUpstream(handler, tls=tls, models=None))
                for handler in (self.github, self.api)
            )
            self._stack = stack.pop_all()
        self.env = {"SSL_CERT_FILE": self.ca_file}
        self.github_url = self.github.url = self.github_server.url
        self.github.api_url = self.api_server.url
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def log_in(self, home: Path):
        done = run_cli(home, "login", "copilot", "--github-url", self.github_url, env=self.env)
        assert done.returncode == 0, done.stderr
        return done

    @property
    def script(self):
        return self.api.service.script

    @script.setter
    def script(self, script):
        self.api.service.script = script

    @property
    def refusals(self):
        return self.api.service.refusals

    @property
    def requests(self):
        return [request for request in self.api_server.requests if request.method == "POST"]

    def forget(self):
        """Clear the records, so that several tests can share one fake."""
        for record in (self.api_server.requests, self.github_server.requests, self.refusals):
            record.clear()
