"""Two releases side by side, as in the middle of an upgrade."""

import json
import socketserver
import threading
from contextlib import contextmanager

import pytest

from harness import Reply
from harness.messages import read_request

REFUSAL = "that is not known here"


@contextmanager
def refusing_daemon(path, status):
    """Serves a status, and refuses everything else as a daemon does with an option that it does not know."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            request = read_request(self.rfile, 0, self.connection)
            is_status = request.path == "/v1/status"
            reply = Reply(200, json.dumps(status)) if is_status else Reply(400, json.dumps({"detail": REFUSAL}))
            self.wfile.write(reply.encode(request.method))

    with socketserver.UnixStreamServer(str(path), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.parametrize("is_older", [True, False])
def test_a_refusal_says_if_the_daemon_is_of_another_release(daemon, origin, folder, is_older):
    job = daemon.send(origin.url)
    status = daemon.status() | ({"version": "0.1.0"} if is_older else {})
    with refusing_daemon(folder / "other", status):
        for command in ["send", "--download", origin.url], ["remove", "--until", "1h"], ["retry", "--new-key", job]:
            done = daemon.run(*command, "--socket", folder / "other", check=False)
            assert (done.returncode, REFUSAL in done.stderr) == (2, True)
            assert ("The daemon is 0.1.0" in done.stderr) == ("restart the daemon" in done.stderr) == is_older


def test_status_names_the_release_of_a_daemon_that_differs(database, new_daemon):
    daemon = database.join(new_daemon()).start()
    database.query("INSERT INTO netqueue.daemons VALUES (1, 'old', 7, '0.1.0', now(), now() + interval '1 hour')")
    shown = daemon.run("status").stdout
    assert "old, process 7, release 0.1.0, 0 running" in shown
    assert f"process {daemon.pid}, 0 running" in shown


def test_an_encrypted_database_has_a_format_that_release_0_1_0_refuses(database, new_daemon, origin):
    """That release opens format 1, and would store plain jobs beside the sealed ones."""
    daemon = new_daemon()
    for count, (encrypt, format) in enumerate([(False, 1), (True, 101), (True, 101), (False, 1)], start=1):
        database.join(daemon, encrypt=encrypt).start().send(origin.url, delay="1h")
        assert int(database.query("SELECT version FROM netqueue.format")) == format
        assert len(daemon.jobs()) == count
        assert daemon.stop() == 0
