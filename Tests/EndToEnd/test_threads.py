"""libdispatch ends the process if it cannot open a file, so the daemon must never start it."""

from harness import Reply, free_port
from harness.client import call
from harness.usage import thread_files


def test_the_daemon_runs_only_threads_of_its_own(new_daemon, origin):
    port = free_port()
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\nlisten = "127.0.0.1:{port}"\n').start()
    origin.answer(Reply(200, b"x" * 100_000, {"Cache-Control": "max-age=0", "ETag": '"1"'}))

    daemon.wait(daemon.send("shop:/large", b"x" * 100_000, delay="10ms"))
    daemon.wait(daemon.send(f"http://127.0.0.1:{free_port()}/", expire="50ms"))
    for method in ("GET", "GET", "POST"):
        assert call(port, method, "/page").status == 200
    for route in ("/v1/status", "/v1/export", "/v1/doctor", "/metrics"):
        assert daemon.call("GET", route).status == 200
    daemon.reload()

    names = [name.strip() for name in thread_files(daemon.pid, "comm")]
    assert names.count("netqueued") == 1
    assert [name for name in names if "qos" in name or "Dispatch" in name] == []
