"""Finds the model for a job, and chooses the way through: native, translated or local."""

from xdog_proxy.errors import ProviderError, RequestError, XdogError
from xdog_proxy.model.losses import Losses
from xdog_proxy.model.profile import Profile
from xdog_proxy.providers.demo import ECHO
from xdog_proxy.providers.registry import Registry
from xdog_proxy.providers.routing import Target
from xdog_proxy.proxy import native, translated
from xdog_proxy.proxy.estimate import estimate_request
from xdog_proxy.proxy.failover import CoolDowns, is_outage
from xdog_proxy.proxy.failures import JSON, send_failure
from xdog_proxy.proxy.job import Job
from xdog_proxy.wire.json import dumps
from xdog_proxy.wire.protocols import CHAT, COUNT_TOKENS, EMBEDDINGS


class Dispatcher:
    def __init__(self, registry: Registry, translate_chat: bool) -> None:
        self._registry = registry
        self._translate_chat = translate_chat
        self._cool_downs = CoolDowns()

    async def serve(self, job: Job) -> None:
        router, entry = self._registry.router, job.entry
        candidates = router.candidates(job.model)
        names = self._cool_downs.worth_trying(candidates)
        failure: tuple[XdogError, Profile | None, tuple[str | None, str | None]] | None = None
        for position, name in enumerate(names, 1):
            job.losses, job.is_last_try = Losses(), position == len(names)
            entry.answered_by = entry.mode = target = None
            try:
                target = None if name == ECHO else await router.resolve(name)
                await self._serve(job, target)
                return
            except XdogError as error:
                was_sent = isinstance(error, ProviderError)
                # What an upstream said tells more than that a later model was unfit to ask.
                if was_sent or failure is None:
                    profile = target.provider.service.profile if target else None
                    who = entry.answered_by, entry.mode
                    failure = error, profile if entry.mode == "native" else None, who
                if is_outage(error) and len(candidates) > 1:
                    self._cool_downs.start(name, error)
                elif was_sent:
                    break
        assert failure is not None
        error_to_send, profile, (entry.answered_by, entry.mode) = failure
        entry.note_error(error_to_send)
        send_failure(job, error_to_send, profile)

    async def _serve(self, job: Job, target: Target | None) -> None:
        route, entry = job.route, job.entry
        entry.answered_by = target.name if target else ECHO
        speaks_it = target is not None and route.protocol in target.model.protocols
        if route.operation == EMBEDDINGS:
            if target is None:
                raise RequestError(f"{ECHO} cannot embed.", param="model")
            speaks_it = True
        elif route.operation == COUNT_TOKENS and target:
            speaks_it = speaks_it and target.provider.service.profile.counts_tokens

        if target and speaks_it:
            entry.mode = "native"
            await native.relay(job, target)
        elif route.operation == COUNT_TOKENS:
            entry.mode = "estimated"
            tokens = await job.compute(lambda: estimate_request(job.document))
            job.send(200, [JSON], dumps({"input_tokens": tokens}))
        elif target is None:
            entry.mode = "demo"
            await translated.answer_as_demo(job)
        else:
            config = self._registry.config
            if route.protocol == CHAT and not (self._translate_chat or config.translate_chat):
                raise RequestError(
                    f"{target.name} speaks {target.preferred().protocol}, not Chat Completions. "
                    "To translate, set translate_chat = true in the config, or start the proxy "
                    "with --translate-chat.",
                    code="unsupported_api_for_model",
                    param="model",
                )
            entry.mode = "translated"
            await translated.relay(job, target, config.limits.heartbeat_seconds)
