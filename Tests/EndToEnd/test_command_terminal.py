"""The views on a real terminal: a tmux server of the test's own."""

import os
import signal
import subprocess

import pytest

from harness import Reply, binary, eventually

HOSTILE = "\x1b]2;owned\x07\x1b[2J\x9b2J"


class Terminal:
    """An interactive shell in tmux."""

    def __init__(self, daemon, home):
        self.folder = daemon.folder
        self.env = {name: value for name, value in daemon.env.items() if name not in ("NO_COLOR", "TMUX")}
        self.env |= {"LC_ALL": "C.UTF-8", "PATH": f"{binary('netqueue').parent}:{os.environ['PATH']}"}
        # Shells write their history as they end, which is after the daemon's folder has gone.
        self.env["HOME"] = str(home)
        self.tmux("new-session", "-d", "-x", 80, "-y", 24, "env", "PS1=$ ", "bash", "--norc", "--noprofile")
        self.wait_for("$")

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.folder / "tmux", *map(str, arguments)]
        return subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, check=True).stdout.decode()

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def ask(self, format):
        return self.tmux("display-message", "-p", format).strip()

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def wait_for(self, text):
        return eventually(lambda: text in (screen := self.screen()) and screen, lambda: f"{text} in\n{self.screen()}")

    def run(self, command):
        """Run a command on a clear screen, and return the screen."""
        (self.folder / "ran").unlink(missing_ok=True)
        self.press(f'clear; {command}; echo "exit $?"; touch ran', "Enter")
        eventually((self.folder / "ran").exists, self.screen)
        return self.wait_for("exit ")


@pytest.fixture
def terminal(daemon, tmp_path):
    terminal = Terminal(daemon, tmp_path)
    yield terminal
    terminal.tmux("kill-server")


@pytest.fixture
def trouble(daemon, origin, new_origin):
    """The ids of a failed job and of two that wait for a server that is down."""
    origin.script(Reply(400, HOSTILE.encode() + b"no", {"X-Note": "\x9b2J"}))
    failed = daemon.send(origin.url + "/refunds/" + "long" * 30, lane="東京".encode().decode("latin-1"))
    daemon.wait(failed)
    down = new_origin()
    down.stop()
    waiting = [daemon.send(f"{down.url}/sales/{number}", lane="till") for number in range(2)]
    daemon.wait_for_destination(down.url, "offline")
    return [failed, *waiting]


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
def test_views_fit_and_line_up(terminal, trouble, size):
    terminal.resize(*size)
    status = terminal.run("netqueue status")
    assert all(word in status for word in ["1 failed", "offline", "2 problems", "netqueue retry"])
    heading, *rows = terminal.run("netqueue list").split("\nexit")[0].splitlines()
    assert [row.split()[0] for row in rows] == trouble
    assert {row.replace("東京", "wide").index("POST") for row in rows} == {heading.index("REQUEST")}


def test_colour_and_unicode_follow_the_environment(daemon, terminal, trouble):
    assert "●" in terminal.run("netqueue status")
    assert "\x1b[31m" in terminal.screen("-e")
    assert terminal.run("NO_COLOR=1 LC_ALL=C netqueue status").isascii()
    assert "\x1b" not in terminal.screen("-e")
    assert "\x1b" not in daemon.run("status").stdout


def test_a_server_cannot_control_the_terminal(daemon, terminal, trouble):
    assert r"\x1b]2;owned\x07\x1b[2J\u{9b}2Jno" in terminal.run(f"netqueue response {trouble[0]}")
    assert r"\u{9b}2J" in terminal.run(f"netqueue show --reveal {trouble[0]}")
    assert "owned" not in terminal.ask("#{pane_title}")
    assert daemon.run("response", trouble[0]).stdout == HOSTILE + "no"


def test_progress_is_shown_and_then_cleared(terminal, origin):
    release = origin.hold()
    terminal.press(f'netqueue send --wait {origin.url}; echo "exit $?"', "Enter")
    terminal.wait_for("Waiting for")
    release.set()
    assert "Waiting for" not in terminal.wait_for("exit 0")


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
def test_the_live_view_changes_jobs(daemon, terminal, trouble, size):
    failed, first, second = trouble
    terminal.resize(*size)
    terminal.press("netqueue status --watch", "Enter")
    screen = terminal.wait_for(f"{failed}  failed")
    assert all(word in screen for word in ["Delivered", "Backlog", "offline", "failed (rejected)"])
    assert screen.splitlines()[size[1] - 1].startswith("q quit")

    terminal.press("End", "h")
    eventually(lambda: daemon.job(second)["state"] == "held")
    terminal.press("Up", "p")
    eventually(lambda: daemon.status()["destinations"][0]["state"] == "paused")
    terminal.press("c")
    terminal.wait_for(f"Cancel {first}?")
    terminal.press("y")
    assert daemon.wait(first)["state"] == "cancelled"
    terminal.press("s")
    terminal.wait_for("netqueue resume")
    terminal.press("Home", "s", "Home", "Enter")
    terminal.wait_for("esc back")
    terminal.press("r")
    terminal.wait_for(f"{failed} delivered")
    terminal.press("f")
    terminal.wait_for("Probing now")


def test_the_live_view_follows_a_resize_and_outlives_the_daemon(daemon, terminal, origin):
    terminal.press("netqueue status --watch", "Enter")
    terminal.wait_for("0 waiting")
    terminal.resize(120, 30)
    eventually(lambda: terminal.screen().splitlines()[29].startswith("q quit"), terminal.screen)
    daemon.kill()
    terminal.wait_for("Reconnecting")
    daemon.start().send(origin.url)
    terminal.wait_for("1 delivered")


@pytest.mark.parametrize("ending", ["q", "C-c", "C-z", signal.SIGTERM, signal.SIGHUP])
def test_the_live_view_always_restores_the_terminal(daemon, terminal, ending):
    # bash would mend the settings itself after a signal, so they are read by a shell that does not.
    script = "stty -g >before; sh -c 'echo $$ >pid; exec netqueue status --watch'; stty -g >after"
    (daemon.folder / "watch").write_text("trap : INT\n" + script)
    terminal.press("sh watch", "Enter")
    terminal.wait_for("q quit")
    modes = "#{alternate_on} #{cursor_flag} #{wrap_flag}"
    assert terminal.ask(modes) == "1 0 0"
    if isinstance(ending, str):
        terminal.press(ending)
    else:
        os.kill(int((daemon.folder / "pid").read_text()), ending)
    eventually(lambda: terminal.ask(modes) == "0 1 1")
    if ending == "C-z":
        eventually(lambda: terminal.ask("#{pane_current_command}") == "bash")
        terminal.press("fg", "Enter")
        eventually(lambda: terminal.ask(modes) == "1 0 0", terminal.screen)
        terminal.wait_for("q quit")
        terminal.press("q")
    after = daemon.folder / "after"
    assert eventually(lambda: after.exists() and after.read_text()) == (daemon.folder / "before").read_text()


@pytest.mark.parametrize(
    ("shell", "loading"),
    [
        ("bash --norc", "source <(netqueue completions bash)"),
        ("zsh -f", "autoload compinit; compinit -uD; source <(netqueue completions zsh)"),
        ("fish --no-config", "netqueue completions fish | source"),
    ],
)
def test_shells_complete_commands_options_and_values(terminal, shell, loading):
    (terminal.folder / "backlog.jsonl").touch()
    terminal.press(shell, "Enter", f"{loading}; echo load''ed", "Enter")
    terminal.wait_for("loaded")
    for typed, completed in [
        ("netqueue cred", "netqueue credential"),
        ("netqueue --socket x cache cl", "cache clear"),
        ("netqueue send -s --at-m", "--at-most-once"),
        ("netqueue list --state deli", "--state delivered"),
        ("netqueue import backl", "backlog.jsonl"),
    ]:
        terminal.press("C-u", typed, "Tab")
        terminal.wait_for(completed)


def test_a_transfer_has_a_bar_while_it_is_waited_for_and_a_rate_in_the_live_view(terminal, origin):
    origin.answer(Reply(raw=Reply(200, b"x" * 200_000, cut=100_000).encode("GET")))
    terminal.press(f"netqueue send --download --wait -o image {origin.url}", "Enter")
    screen = terminal.wait_for("50%")
    assert all(text in screen for text in ["Downloading", "█", "░", "/s", " left"]), screen
    terminal.press("C-c")
    terminal.press("clear; netqueue status --watch", "Enter")
    screen = terminal.wait_for("(50%)")
    assert " left" in screen, screen
