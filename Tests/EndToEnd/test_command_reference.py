"""Help, the man pages and docs/commands.md agree with the table of commands."""

import re
import subprocess

import pytest

from harness import binary
from harness.client import PROJECT


@pytest.fixture
def run(new_daemon):
    """Runs a command that needs no daemon, and returns its output."""
    stopped = new_daemon()
    return lambda *arguments: stopped.run(*arguments).stdout


def typeset(roff):
    done = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou"], input=roff, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def options_in(text):
    return set(re.findall(r"--[a-z][a-z0-9-]+", text))


def test_every_command_and_option_is_documented(run):
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", run("--help"), re.MULTILINE)
    assert {"send", "credential set"} < set(commands)
    options = options_in("".join(run(*command.split(), "--help") for command in commands))
    for document in typeset(run("manual")), (PROJECT / "docs/commands.md").read_text():
        assert options - options_in(document) == set()
        assert [command for command in commands if command not in document] == []


def test_the_daemons_man_page_has_its_options(run):
    usage = subprocess.run([binary("netqueued"), "--help"], capture_output=True, text=True, check=True).stdout
    assert options_in(usage) == options_in(typeset(run("manual", "netqueued")))


def test_help_says_which_time_since_means(run):
    assert "Jobs delivered since then" in run("replay", "--help")
    assert "Jobs accepted since then" in run("list", "--help")


def test_version(run):
    assert re.fullmatch(r"netqueue \d+\.\d+\.\d+\n", run("--version"))
