"""The daemon's flags, and configuration files as people really write them."""

import subprocess

import pytest

from harness import binary
from harness.client import PROJECT


def run(daemon, *flags):
    command = [*daemon.command, *map(str, flags)]
    return subprocess.run(command, env=daemon.env, capture_output=True, text=True, timeout=60, check=False)


def test_checking_the_shipped_file_starts_nothing(new_daemon):
    daemon = new_daemon()
    assert run(daemon, "--config", PROJECT / "config/netqueue.toml", "--check-config").returncode == 0
    assert not daemon.state.exists()
    assert not daemon.socket.exists()


@pytest.mark.parametrize("flags", [[], ["--check-config"]])
def test_a_mistake_is_named_and_nothing_is_stored(new_daemon, flags):
    daemon = new_daemon().configure("[delivery]\n\nconcurency = 2\n")
    done = run(daemon, *flags)
    assert done.returncode != 0
    assert f"{daemon.config}:3: delivery.concurency: unknown key; did you mean concurrency?" in done.stderr
    assert not daemon.state.exists()


def test_a_file_that_was_asked_for_must_exist(new_daemon, folder):
    done = run(new_daemon(), "--config", folder / "absent.toml")
    assert done.returncode != 0
    assert "absent.toml: cannot read the file" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_works(new_daemon, origin, encoding):
    daemon = new_daemon()
    daemon.config.write_bytes(f'# caf\u00e9\r\n\r\n[upstream.shop]\r\nurl = "{origin.url}/api"'.encode(encoding))
    daemon.start()
    assert daemon.wait(daemon.send("shop:/sales"))["state"] == "delivered"
    assert origin.targets == ["/api/sales"]


def test_a_bad_reload_keeps_the_old_settings_and_shows_no_secret(new_daemon, origin):
    daemon = new_daemon().configure(f'upstream.shop.url = "{origin.url}"').start()
    report = daemon.configure('upstream.shop.url = "https://me:hunter2@shop.example"').reload()
    assert "upstream.shop.url" in report
    assert "hunter2" not in daemon.log
    assert daemon.wait(daemon.send("shop:/sales"))["state"] == "delivered"


def test_an_unknown_flag_is_a_usage_error(new_daemon):
    done = run(new_daemon(), "--statedir", "x")
    assert done.returncode == 2
    assert "did you mean --state-dir?" in done.stderr


def test_the_manual_page_has_each_flag_of_the_help():
    words = subprocess.check_output([binary("netqueued"), "--help"], text=True).split()
    flags = {word for word in words if word.startswith("--")}
    page = subprocess.check_output([binary("netqueue"), "manual", "netqueued"], text=True).replace("\\-", "-")
    assert "--state-dir" in flags
    assert {flag for flag in flags if flag not in page} == set()
