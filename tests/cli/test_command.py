"""The command as a whole: help, version, man page, completion and colour."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.proxy import COMMAND, run_cli, scrubbed_environment
from xdog_proxy import __version__


def test_version(tmp_path):
    assert run_cli(tmp_path, "--version").stdout == f"xdog-ai {__version__}\n"


def test_help_loads_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"asyncio", "httpx", "pydantic", "msgspec"}


def test_an_unknown_option_is_refused_not_taken_for_the_prompt(tmp_path):
    done = run_cli(tmp_path, "chat", "demo/echo", "Hi", "--sytem", "x")
    assert (done.returncode, done.stdout) == (2, "")
    assert "--sytem" in done.stderr
    assert run_cli(tmp_path, "chat", "demo/echo", "--", "--sytem").stdout == "--sytem\n"


def test_the_man_page_is_current(tmp_path):
    page = Path(__file__).parents[2] / "man" / "xdog-ai.1"
    assert page.read_text() == run_cli(tmp_path, "man").stdout, "run: xdog-ai man > man/xdog-ai.1"


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_options_presets_and_files(tmp_path):
    def completed(*words):
        ask = (
            f"COMP_WORDS=(xdog-ai {' '.join(words)}); COMP_CWORD={len(words)}; "
            '$(complete -p xdog-ai | grep -o "_shtab[a-z_]*"); echo "${COMPREPLY[@]}"'
        )
        done = subprocess.run(
            ["bash"], input=f"{script}\n{ask}", capture_output=True, text=True, cwd=tmp_path
        )
        return done.stdout.split()

    script = run_cli(tmp_path, "completion", "bash").stdout
    assert completed("log") == ["login", "logout"]
    assert completed("proxy", "--tr") == ["--translate-chat"]
    assert completed("login", "cop") == ["copilot"]
    (tmp_path / "team.toml").touch()
    assert completed("proxy", "--config", "te") == ["team.toml"]


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_needs_a_terminal_and_follows_no_color(tmp_path, env, coloured):
    assert "\x1b" not in run_cli(tmp_path, "doctor", env=env).stdout
    screen, terminal = os.openpty()
    subprocess.run([*COMMAND, "doctor"], stdout=terminal, env=scrubbed_environment(tmp_path, env))
    assert (b"\x1b[" in os.read(screen, 4096)) is coloured
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("word", ["-1", "-", "-a b"])
def test_a_word_that_is_no_option_may_follow_one(tmp_path, word):
    assert run_cli(tmp_path, "chat", "demo/echo", "--system", "x", word).stdout == f"{word}\n"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("run claude --model demo/echo -p Hi", "go after --"),
        ("login openai sk-secret", "typed or piped"),
        ("login openai --api-key sk-secret", "typed or piped"),
    ],
)
def test_extra_words_get_advice_and_a_key_is_not_repeated(tmp_path, words, advice):
    done = run_cli(tmp_path, *words.split())
    assert (done.returncode, advice in done.stderr, "sk-secret" in done.stderr) == (2, True, False)


def redirected(home, redirection, *words):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *words]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=scrubbed_environment(home), text=True, **streams)


@pytest.mark.parametrize(
    ("redirection", "prompt", "status", "complaint"),
    [
        ("<&-", "", 1, "There is no prompt"),
        ("<&- >&-", "Hi", 0, ""),
        ("<&- >/dev/full", "Hi", 1, "No space left"),
    ],
)
def test_a_closed_or_full_stream_gives_no_traceback(
    tmp_path, redirection, prompt, status, complaint
):
    if "/dev/full" in redirection and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    with redirected(tmp_path, redirection, "chat", "demo/echo", prompt) as process:
        _, said = process.communicate(timeout=60)
    assert (process.returncode, said.count("\n")) == (status, status)
    assert complaint in said


def test_the_proxy_serves_and_stops_with_its_streams_closed(tmp_path):
    with redirected(tmp_path, "<&- 2>&-", "proxy", "--port", "0", "--quiet") as process:
        try:
            url = process.stdout.readline().rpartition(" ")[2].strip()
            assert httpx.get(f"{url}/v1/models", trust_env=False).status_code == 200
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_home_under_an_unknown_user_is_only_a_path(tmp_path):
    done = run_cli(tmp_path, "providers", env={"XDOG_HOME": "~nobody-at-all/xdog"})
    assert done.returncode == 0, done.stderr
