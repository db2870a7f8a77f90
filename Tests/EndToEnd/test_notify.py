"""`[notify]`: nothing dies or sticks unseen."""

import json
import time
from pathlib import Path

import pytest

from harness import eventually, stays
from harness.usage import thread_files


class Pager:
    """A command that keeps what it is told, and fails while it is broken."""

    def __init__(self, folder: Path) -> None:
        self.inbox, self.broken = folder / "inbox", folder / "broken"
        self.inbox.touch()

    def table(self, stuck_after: str = "1h") -> str:
        command = ["sh", "-c", f"test ! -e {self.broken} && cat >> {self.inbox}"]
        return f'[notify]\ncommand = {json.dumps(command)}\nstuck_after = "{stuck_after}"\n'

    @property
    def reports(self) -> list[dict]:
        return [json.loads(line) for line in self.inbox.read_text().split("\n")[:-1]]

    @property
    def failed(self) -> list[str]:
        return [job["id"] for report in self.reports for job in report["failed"]]

    @property
    def kinds(self) -> list[str]:
        return [problem["kind"] for report in self.reports for problem in report["problems"]]


@pytest.fixture
def pager(folder: Path) -> Pager:
    return Pager(folder)


def test_a_burst_is_grouped_and_holds_no_secret(new_daemon, origin, pager):
    origin.answer(400)
    daemon = new_daemon().configure(pager.table()).start()
    line = json.dumps({"url": origin.url + "/hidden?hidden", "headers": {"X-Key": "hidden"}, "body": "hidden"})
    daemon.call("POST", "/v1/import", (line + "\n") * 300)
    eventually(lambda: sum(report["failed_count"] for report in pager.reports) == 300, lambda: pager.reports)
    assert len(pager.reports) <= 5
    assert {"origin": origin.url, "reason": "rejected", "status": 400}.items() <= pager.reports[0]["failed"][0].items()
    assert "hidden" not in pager.inbox.read_text()


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_a_failure_is_reported_despite_a_broken_command_and_a_crash(new_daemon, origin, pager):
    origin.answer(400)
    pager.broken.touch()
    daemon = new_daemon().configure(pager.table()).start()
    first = daemon.send(origin.url)
    eventually(lambda: daemon.log.count("cannot notify") >= 2)
    assert "exited with status 1" in json.dumps(daemon.get("/v1/doctor"))
    daemon.kill()
    pager.broken.unlink()
    daemon.start()
    eventually(lambda: pager.failed == [first])
    second = daemon.send(origin.url)
    eventually(lambda: pager.failed == [first, second])
    daemon.stop()
    third = daemon.start().send(origin.url)
    eventually(lambda: third in pager.failed)
    assert pager.failed.count(first) == 1


def test_a_lasting_problem_is_reported_once_and_reloads_are_followed(daemon, origin, pager):
    origin.stop()
    daemon.send(origin.url)
    daemon.configure(pager.table()).reload()
    stays(lambda: not pager.reports, "silence before stuck_after", seconds=1.5)
    daemon.configure(pager.table("1s")).reload()
    eventually(lambda: pager.kinds == ["offline"])
    daemon.send(origin.url)
    daemon.run("pause")
    eventually(lambda: pager.kinds == ["offline", "paused"], lambda: pager.reports)
    assert pager.reports[1]["problems"][0]["command"] == "netqueue resume"


def test_with_nothing_to_report_the_daemon_does_not_stir(new_daemon, origin, pager):
    origin.answer(400)
    daemon = new_daemon().configure(pager.table("1s")).start()
    daemon.send(origin.url)
    eventually(lambda: pager.reports)

    def switches() -> list[str]:
        threads = thread_files(daemon.pid, "status")
        return [status.split("voluntary_ctxt_switches")[1] for status in threads if "netqueue-store" in status]

    def is_still() -> bool:
        before = switches()
        time.sleep(2.5)
        return bool(before) and switches() == before

    eventually(is_still, "the store's thread coming to rest")
