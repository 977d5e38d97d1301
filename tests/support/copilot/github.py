"""GitHub's side: the device flow, the token exchange and the account."""

import secrets
import time
from urllib.parse import parse_qsl

from tests.support.upstream import Reply

USER_CODE = "WDJB-MJHT"


class FakeGitHub:
    """Serves the REST routes both at the root, as api.github.com does, and under /api/v3."""

    def __init__(self):
        self.url = self.api_url = None
        """With no `api_url`, replies name no endpoints."""
        self.device = {"interval": 0.05, "expires_in": 900}
        self.polls = ["authorization_pending"]
        """What the next polls get, in order: an error code, a whole body, or a `Reply`."""
        self.polled_at = []
        self.refresh_in = 1500
        self.clock_skew = 0
        self.direct = False
        """The exchange answers 404, and Copilot takes the GitHub token itself."""
        self.on_exchange = lambda request: None
        """May wait, or return a `Reply` to send instead of a token."""
        self.exchanges = 0
        self.github_tokens = set()
        self.copilot_tokens = {}
        """When each expires. Clear either collection to revoke its tokens."""
        self.secrets = []
        """Every token and device code ever issued."""

    def accepts(self, bearer):
        if self.direct:
            return bearer in self.github_tokens
        return self.copilot_tokens.get(bearer, 0) > time.time()

    def __call__(self, request):
        if request.path.startswith("/login/"):
            return self._sign_in(request)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme not in ("token", "Bearer") or token not in self.github_tokens:
            return Reply.json({"message": "Bad credentials"}, 401)
        match request.path.removeprefix("/api/v3"):
            case "/copilot_internal/v2/token" if not self.direct:
                self.exchanges += 1
                return self.on_exchange(request) or self._exchange()
            case "/copilot_internal/user":
                return self._account()
        return Reply.json({"message": "Not Found"}, 404)

    def _issue(self, prefix):
        self.secrets.append(secret := secrets.token_hex(18))
        return prefix + secret

    def _sign_in(self, request):
        if request.method != "POST" or request.headers.get("accept") != "application/json":
            return Reply(200, {"content-type": "application/x-www-form-urlencoded"}, b"error=form")
        is_json = "json" in request.headers.get("content-type", "")
        fields = request.json if is_json else dict(parse_qsl(request.body.decode()))
        if not fields.get("client_id"):
            return Reply.json({"error": "Not Found"}, 404)
        if request.path == "/login/device/code":
            codes = {"device_code": self._issue(""), "user_code": USER_CODE}
            page = {"verification_uri": f"{self.url}/login/device"}
            return Reply.json(codes | page | self.device)
        self.polled_at.append(time.monotonic())
        if fields.get("grant_type") != "urn:ietf:params:oauth:grant-type:device_code":
            return Reply.json({"error": "unsupported_grant_type"})
        if fields.get("device_code") not in self.secrets:
            return Reply.json({"error": "incorrect_device_code"})
        if not self.polls:
            self.github_tokens.add(token := self._issue("gho_" if self.direct else "ghu_"))
            return Reply.json({"access_token": token, "token_type": "bearer", "scope": ""})
        match self.polls.pop(0):
            case str(code):
                return Reply.json({"error": code, "error_description": f"It is {code}."})
            case dict(body):
                return Reply.json(body)
            case reply:
                return reply

    def _endpoints(self):
        return {"endpoints": {"api": self.api_url}} if self.api_url else {}

    def _exchange(self):
        expires_at = time.time() + self.refresh_in * 1.2
        claimed = int(expires_at + self.clock_skew)
        token = self._issue(f"tid=7f;exp={claimed};proxy-ep=proxy.invalid:")
        self.copilot_tokens[token] = expires_at
        times = {"expires_at": claimed, "refresh_in": self.refresh_in}
        return Reply.json({"token": token, "sku": "business_seat"} | times | self._endpoints())

    def _account(self):
        unlimited = {"entitlement": 0, "remaining": 0, "percent_remaining": 100, "unlimited": True}
        metered = {"entitlement": 300, "remaining": 219, "percent_remaining": 73.0}
        quotas = {"chat": unlimited, "premium_interactions": metered | {"unlimited": False}}
        plan = {"login": "octocat", "copilot_plan": "business", "chat_enabled": True}
        quota = {"quota_reset_date": "2027-02-01", "quota_snapshots": quotas}
        return Reply.json(plan | quota | self._endpoints())
