"""The command as a whole: help, version, man page, completion and colour."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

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
def test_bash_completes_commands_and_options(tmp_path):
    def completed(*words):
        ask = (
            f"COMP_WORDS=(xdog-ai {' '.join(words)}); COMP_CWORD={len(words)}; "
            '$(complete -p xdog-ai | grep -o "_shtab[a-z_]*"); echo "${COMPREPLY[@]}"'
        )
        done = subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True)
        return done.stdout.split()

    script = run_cli(tmp_path, "completion", "bash").stdout
    assert completed("log") == ["login", "logout"]
    assert completed("proxy", "--tr") == ["--translate-chat"]


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_needs_a_terminal_and_follows_no_color(tmp_path, env, coloured):
    assert "\x1b" not in run_cli(tmp_path, "doctor", env=env).stdout
    screen, terminal = os.openpty()
    subprocess.run([*COMMAND, "doctor"], stdout=terminal, env=scrubbed_environment(tmp_path, env))
    assert (b"\x1b[" in os.read(screen, 4096)) is coloured
    os.close(screen)
    os.close(terminal)
