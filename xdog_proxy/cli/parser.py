"""The command line. It imports nothing heavy, so that `--help` is quick."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from xdog_proxy import __version__

CLIENTS = ("claude", "codex", "opencode")
DEFAULT_PORT = 8082


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="xdog-ai",
        description="Run any LLM client on any model through one local proxy.",
        epilog="Start with `xdog-ai login copilot`, then "
        "`xdog-ai run claude --model copilot/MODEL`.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")

    def command(name: str, summary: str, config: bool = True) -> ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if config:
            sub.add_argument("--config", type=Path, metavar="FILE", help="use this config file")
        return sub

    def json_flag(sub: ArgumentParser) -> None:
        sub.add_argument("--json", action="store_true", help="print JSON")

    def model_and(sub: ArgumentParser, name: str, about: str) -> None:
        sub.add_argument("provider", metavar="PROVIDER", help="a provider, provider/model or alias")
        sub.add_argument(
            "words",
            nargs="*",
            metavar=f"MODEL {name}",
            help=f"the model, unless the first word named it; then {about}",
        )
        json_flag(sub)

    def client_and_model(sub: ArgumentParser) -> None:
        sub.add_argument("client", choices=CLIENTS, help="the coding agent")
        sub.add_argument("--model", required=True, metavar="ID", help="provider/model, or an alias")
        sub.add_argument(
            "--small-model", metavar="ID", help="the model for background work (default: --model)"
        )

    sub = command("proxy", "serve Messages, Responses and Chat Completions on one port")
    sub.add_argument("--port", type=_port, default=DEFAULT_PORT, help="default 8082; 0 picks one")
    sub.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs a key")
    sub.add_argument("--api-key", metavar="KEY", help="the key clients must send (XDOG_API_KEY)")
    sub.add_argument(
        "--translate-chat", action="store_true", help="serve Chat on models that do not speak it"
    )
    sub.add_argument("--log-format", choices=("text", "json"), default="text", help="default text")
    sub.add_argument("--quiet", action="store_true", help="log only problems")

    sub = command("run", "run a coding agent through a private proxy; its own arguments follow --")
    client_and_model(sub)

    sub = command("env", "print a coding agent's settings for a running proxy", config=False)
    client_and_model(sub)
    sub.add_argument("--url", help=f"the proxy (default http://127.0.0.1:{DEFAULT_PORT})")
    sub.add_argument("--port", type=_port, default=DEFAULT_PORT, help="its port on this machine")
    sub.add_argument("--api-key", metavar="KEY", help="the proxy's key (XDOG_API_KEY)")
    sub.add_argument("--shell", choices=("sh", "fish", "powershell"), help="how to quote")

    sub = command("login", "add a provider")
    sub.add_argument("name", metavar="NAME", help="copilot, openai, anthropic, ollama...")
    sub.add_argument("--base-url", metavar="URL", help="where the server is, if not as usual")
    sub.add_argument("--github-url", metavar="URL", help="your enterprise's GitHub, for copilot")

    sub = command("logout", "forget a login", config=False)
    sub.add_argument("name", metavar="NAME", help="the provider")

    json_flag(command("providers", "show which providers are active, and why"))

    sub = command("models", "list models with their protocols and limits")
    sub.add_argument("provider", nargs="?", metavar="PROVIDER", help="list only this one's")
    json_flag(sub)

    sub = command("chat", "ask a model, or with no prompt hold a conversation")
    model_and(sub, "PROMPT", "the prompt. Piped input is added to it")
    sub.add_argument("--system", metavar="TEXT", help="the system prompt")
    sub.add_argument(
        "--image", type=Path, action="append", default=[], metavar="FILE", help="attach an image"
    )
    sub.add_argument(
        "--effort",
        choices=("none", "minimal", "low", "medium", "high", "xhigh", "max"),
        help="how hard to think",
    )

    model_and(command("embed", "embed texts"), "TEXT", "the texts. Without any, each piped line")
    model_and(command("search", "answer from the web, with sources"), "QUERY", "the question")

    sub = command("usage", "show tokens used, by day and model", config=False)
    sub.add_argument("--since", default="30d", metavar="WHEN", help="2027-01-31, 7d, today or all")
    json_flag(sub)

    sub = command("doctor", "check the config, the logins and each provider")
    sub.add_argument("--generate", metavar="MODEL", help="also make one small, billed call")

    sub = command("completion", "print a shell completion script", config=False)
    sub.add_argument("shell", choices=("bash", "zsh", "tcsh"), help="the shell")

    command("man", "print this manual as a man page", config=False)
    return parser


def commands_of(parser: ArgumentParser) -> list[ArgumentParser]:
    commands = next(action.choices for action in parser._actions if action.dest == "command")
    assert isinstance(commands, dict)
    return list(commands.values())
