"""The units, and the daemon's side of what it and systemd tell each other."""

import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import binary, eventually, free_port, stays
from harness.client import PROJECT

SERVICE = PROJECT / "systemd/netqueued.service"


def analyze(*arguments, env=None):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True, env=env, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def unit_values(key):
    return re.findall(rf"^{key}=(.*)$", SERVICE.read_text(), re.MULTILINE)


def system_calls(name):
    """The calls that a name in SystemCallFilter= stands for."""
    if not name.startswith("@"):
        return {name}
    members = [line.strip() for line in analyze("syscall-filter", name).splitlines()[1:]]
    return {call for member in members if member and not member.startswith("#") for call in system_calls(member)}


@pytest.mark.parametrize(("source", "scope"), [("systemd", "--system"), ("systemd/user", "--user")])
def test_the_units_verify_without_a_remark(folder, source, scope):
    units = [folder / "netqueued.service", folder / "netqueued.socket"]
    for unit in units:
        text = (PROJECT / source / unit.name).read_text()
        unit.write_text(text.replace("/usr/bin/netqueued", f'"{binary("netqueued")}"'))
    remarks = analyze("verify", scope, "--man=no", *units, env={**os.environ, "XDG_RUNTIME_DIR": str(folder)})
    assert "netqueued" not in remarks


def test_the_services_exposure_is_at_most_2():
    report = analyze("security", "--offline=true", SERVICE)
    assert float(re.findall(r"Overall exposure level for \S+ ([\d.]+)", report)[0]) <= 2.0


def test_the_sandbox_allows_all_that_the_daemon_does(new_daemon, nginx, certificates, folder):
    daemon = new_daemon()
    notice = daemon.state / "notice"
    settings = f"""
        notify.command = ["tee", "{notice}"]
        [upstream.shop]
        url = "{nginx.url}"
        listen = "{daemon.folder}/shop.sock"
        """
    daemon.configure(settings, delivery={"ca_file": certificates.pem("ca")})
    daemon.start(wrapper=["strace", "--follow-forks", "--interruptible=never", "--output", str(folder / "trace")])
    assert daemon.wait(daemon.send("shop:/large", b"x" * (2 << 20)))["state"] == "delivered"
    assert daemon.call("GET", "/v1/fetch/shop:/page").status == 200
    assert daemon.wait(daemon.send(nginx.url, public_only=True))["state"] == "failed"
    eventually(notice.exists, "the notification")
    assert daemon.stop() == 0

    trace = (folder / "trace").read_text()
    made = set(re.findall(r"^\d+ +(\w+)\(", trace, re.MULTILINE))
    allowed = set()
    for line in unit_values("SystemCallFilter"):
        calls = {call for name in line.lstrip("~").split() for call in system_calls(name)}
        allowed = allowed - calls if line.startswith("~") else allowed | calls
    # Only root, which the service is not, gives files away.
    allowed |= system_calls("@chown") if os.geteuid() == 0 else set()
    assert {"fsync", "execve", "connect"} <= made <= allowed, made - allowed

    families = set(re.findall(r"socket(?:pair)?\((AF_\w+)", trace))
    assert {"AF_NETLINK"} <= families <= set(unit_values("RestrictAddressFamilies")[0].split())
    assert not re.search(r"PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC", trace)
    written = re.findall(r'openat\(AT_FDCWD, "([^"]+)", O_(?:WRONLY|RDWR)', trace)
    assert {path for path in written if not path.startswith((str(daemon.state), "/dev/null"))} == set()


def test_address_families_are_passed_as_the_sandbox_compares_them(new_daemon, origin, folder):
    """seccomp sees a whole register, and an optimised build may leave anything in the half that the kernel ignores."""
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\nlisten = "127.0.0.1:{free_port()}"')
    raw = ["--trace=socket", "--raw=socket", "--output", str(folder / "trace")]
    daemon.start(wrapper=["strace", "--follow-forks", "--interruptible=never", *raw])
    assert daemon.wait(daemon.send("shop:/"))["state"] == "delivered"
    assert daemon.stop() == 0
    families = {int(number, 16) for number in re.findall(r"socket\((\w+)", (folder / "trace").read_text())}
    allowed = {getattr(socket, name) for name in unit_values("RestrictAddressFamilies")[0].split()}
    assert {socket.AF_INET} <= families <= allowed


def test_the_first_client_starts_it(new_daemon, origin):
    daemon = new_daemon()
    daemon.start(wrapper=["systemd-socket-activate", "--listen", str(daemon.socket)])
    assert daemon.wait(daemon.send(origin.url))["state"] == "delivered"
    assert daemon.stop() == 0
    assert daemon.socket.exists()


def test_a_sender_waits_through_a_restart(new_daemon, origin):
    daemon = new_daemon()
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind(str(daemon.socket))
        listener.listen()

        def activate():
            # Without --socket, the one that is passed is used.
            script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 < /dev/null'
            command = ["sh", "-c", script, "sh", *daemon.command[:-2]]
            daemon.process = subprocess.Popen(command, stdin=listener, env=daemon.env, process_group=0)

        activate()
        before = daemon.send(origin.url)
        assert daemon.stop() == 0
        during = pool.submit(daemon.send, origin.url)
        stays(lambda: not during.done(), "the sender's wait", seconds=0.2)
        activate()
        assert [daemon.wait(job)["state"] for job in (before, during.result())] == ["delivered"] * 2


def test_systemd_hears_of_each_stage(new_daemon, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        manager.settimeout(30)

        def hear(*beginnings):
            """Wait for each of these lines, in any order."""
            missing = set(beginnings)
            while missing:
                lines = manager.recv(4096).decode().splitlines()
                missing = {text for text in missing if not any(line.startswith(text) for line in lines)}

        daemon = new_daemon().start(env={"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "900000"})
        hear("READY=1", "STATUS=", "WATCHDOG=1")
        hear("WATCHDOG=1")
        for settings in ["", "not TOML"]:
            daemon.configure(settings).reload()
            hear("RELOADING=1", "MONOTONIC_USEC=")
            hear("READY=1")
        assert daemon.stop() == 0
        hear("STOPPING=1")


def test_lines_for_the_journal_carry_priorities(new_daemon):
    daemon = new_daemon()
    (daemon.folder / "log").touch()
    stream = (daemon.folder / "log").stat()
    daemon.start(env={"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"})
    assert re.search(r"^<[34]>.*colour", daemon.configure("colour = 1").reload(), re.MULTILINE)
    assert re.fullmatch(r"(<[3-7]>.*\n)+", daemon.log)
