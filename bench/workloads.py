"""Every workload, with the floors and goals that the proxy's CPU per request is held to."""

from dataclasses import replace
from itertools import permutations

from bench.shapes import CHAT, MESSAGES, PROTOCOLS, RESPONSES, Prompt, Reply, Workload

# On every workload that a peer can run, the goal is its CPU divided by this.
GOALS = {"SMG": 2, "LiteLLM": 20}

NATIVE = [(protocol, protocol) for protocol in PROTOCOLS]
TRANSLATED = list(permutations(PROTOCOLS, 2))
# Between them, these read and write each protocol's requests and replies.
CYCLE = [(MESSAGES, CHAT), (RESPONSES, MESSAGES), (CHAT, RESPONSES)]
SAMPLE = [(CHAT, CHAT), *CYCLE]

SHORT = Prompt()
AGENT = Prompt(tool_turns=100, tools=20)  # About 460 KB.
SENTENCE = Reply(deltas=12)
FEW = Reply(deltas=3)
TURN = Reply(deltas=500)
PACED = Reply(deltas=100, interval_ms=20)


def across(directions, title, prompt, reply, **options) -> list[Workload]:
    return [Workload(title, *direction, prompt, reply, **options) for direction in directions]


def small(directions, title="small", **options) -> list[Workload]:
    return across(directions, title, SHORT, SENTENCE, is_streamed=False, **options)


def route(name, directions, prompt) -> list[Workload]:
    return across(directions, name, prompt, SENTENCE, is_streamed=False, route=name)


CORE = [
    *small(NATIVE, floors={"LiteLLM": 10}),
    *small(TRANSLATED),
    *small(NATIVE, "small x64", clients=64, floors={"LiteLLM": 10}),
    *small(TRANSLATED, "small x64", clients=64),
    *across(NATIVE, "first event", AGENT, FEW, floors={"SMG": 3}),
    *across(TRANSLATED, "first event", AGENT, FEW, floors={"LiteLLM": 8}),
    *across(NATIVE, "agent turn", AGENT, TURN, floors={"SMG": 1, "LiteLLM": 7}),
    *across(TRANSLATED, "agent turn", AGENT, TURN, floors={"LiteLLM": 18}),
    *across(NATIVE + TRANSLATED, "paced", SHORT, PACED, clients=200, floors={"LiteLLM": 7}),
]

ROUTES = [
    *route("count_tokens", [(MESSAGES, MESSAGES), (MESSAGES, CHAT)], AGENT),
    *route("compact", [(RESPONSES, RESPONSES), (RESPONSES, CHAT)], AGENT),
    *route("embeddings", [(CHAT, CHAT)], SHORT),
    *route("models", [(CHAT, CHAT)], SHORT),
    *small([(CHAT, CHAT)], "TLS small", link="tls"),
    *across(SAMPLE[:2], "TLS agent turn", AGENT, TURN, link="tls"),
    *small([(CHAT, CHAT)], "Copilot small", link="copilot"),
    *across([*NATIVE, (MESSAGES, RESPONSES)], "Copilot agent turn", AGENT, TURN, link="copilot"),
]

UNUSUAL = [
    *across(SAMPLE, "CJK", replace(AGENT, script="cjk"), replace(TURN, script="cjk")),
    *across(SAMPLE, "CRLF", SHORT, replace(TURN, framing="crlf")),
    *across(SAMPLE, "spaced JSON", replace(AGENT, is_spaced=True), replace(TURN, framing="spaced")),
    *across(SAMPLE, "tool arguments", Prompt(tools=1), replace(TURN, kind="tool")),
    *across(SAMPLE, "2,000 tiny messages", Prompt(tiny_messages=2000), FEW),
    *across(NATIVE, "agent headers", Prompt(has_agent_headers=True), FEW),
]

TENFOLD = [
    *across(SAMPLE, "5 MB history", Prompt(tool_turns=1160, tools=20), FEW),
    *across(SAMPLE, "500 tools", Prompt(tools=500), FEW),
    *across(SAMPLE, "20 MB of images", Prompt(images=20), FEW),
    # At its cost per event, LiteLLM would need half a minute for each such reply.
    *across(SAMPLE, "100,000 events", SHORT, Reply(deltas=100_000), skipped_peers=("LiteLLM",)),
]

GROUPS = {"core": CORE, "routes": ROUTES, "unusual": UNUSUAL, "tenfold": TENFOLD}

STALLS = [
    *across(CYCLE, "20 MB of images", Prompt(images=20), FEW),
    *across(CYCLE, "20 MB history", Prompt(tool_turns=4650, tools=20), FEW),
]


def is_in_short_run(workload: Workload) -> bool:
    direction = (workload.client, workload.upstream)
    if workload in CORE and not workload.reply.interval_ms:
        return workload.title == "agent turn" or direction in SAMPLE[:2]
    if workload in TENFOLD + UNUSUAL + STALLS:
        return direction == (MESSAGES, CHAT)
    return workload in ROUTES or direction in SAMPLE[:2]


def a_tenth_of(workload: Workload) -> Workload:
    """The workload with its large dimension divided by ten."""
    prompt, reply = workload.prompt, workload.reply
    return replace(
        workload,
        prompt=replace(
            prompt,
            tool_turns=prompt.tool_turns // 10,
            tools=prompt.tools // 10,
            images=prompt.images // 10,
        ),
        reply=replace(reply, deltas=max(FEW.deltas, reply.deltas // 10)),
    )
