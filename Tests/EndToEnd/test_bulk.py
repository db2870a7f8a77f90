"""Commands over a long backlog. NETQUEUE_BULK sets its length; use 100000 with a release build."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import binary

COUNT = int(os.environ.get("NETQUEUE_BULK", "3000"))


@pytest.mark.timeout(120 + COUNT // 100)
def test_bulk_commands_count_their_changes_while_intake_goes_on(daemon, origin):
    daemon.run("pause")
    jobs = ({"url": origin.url, "key": f"k{number}", "group": "bulk", "body": "x"} for number in range(COUNT))
    (daemon.folder / "jobs").write_text("".join(json.dumps(job) + "\n" for job in jobs))

    def run(*words: str) -> str:
        command = [binary("netqueue"), *words]
        return subprocess.run(
            command, env=daemon.env, cwd=daemon.folder, text=True, capture_output=True, check=True
        ).stdout

    held_up: set[str] = set()

    def beside_intake(*words: str) -> str:
        waits = []
        with ThreadPoolExecutor(1) as thread:
            command = thread.submit(run, *words)
            while not command.done():
                start = time.monotonic()
                daemon.send(origin.url)
                waits.append(time.monotonic() - start)
                time.sleep(0.005)
        print(f"{words[0]}: {sum(waits):.1f} s of waits, {len(waits)} jobs accepted, the slowest in {max(waits):.2f} s")
        if max(waits) >= sum(waits) / 2:
            held_up.add(words[0])
        return command.result()

    def commands_that_held_intake_up() -> set[str]:
        held_up.clear()
        assert json.loads(beside_intake("import", "--json", "jobs")) == {"imported": COUNT, "skipped": 0}
        assert len(beside_intake("export", "--group", "bulk").splitlines()) == COUNT
        for verb in ("hold", "release", "retry", "cancel", "remove"):
            assert json.loads(beside_intake(verb, "--json", "--group", "bulk")) == {"changed": COUNT}
        assert daemon.jobs("group=bulk") == []
        return set(held_up)

    # One slow sync looks like a command that blocks intake, but only the command does so every time.
    suspects = commands_that_held_intake_up()
    for _ in range(2):
        suspects = suspects and suspects & commands_that_held_intake_up()
    assert not suspects, "one wait took up most of the command, in each of three runs"


def test_every_command_with_filters_takes_a_key_and_a_span_of_time(daemon, origin):
    def imported(key, at):
        return json.dumps({"url": origin.url, "key": key, "delay": "1h", "created_at": at})

    lines = [imported("old", "2026-01-01T00:00:00Z"), imported("newer", "2026-02-01T00:00:00Z")]
    daemon.run("import", "-", stdin="\n".join(lines))
    daemon.send(origin.url, key="now", delay="1h")

    def keys(command, *filters):
        return [json.loads(line)["key"] for line in daemon.run(command, "--json", *filters).stdout.splitlines()]

    for command in ("list", "export"):
        assert keys(command, "--key", "newer") == ["newer"]
        assert keys(command, "--since", "1h") == ["now"]
        assert keys(command, "--until", "1h") == ["old", "newer"]
        assert keys(command, "--since", "2026-02-01T01:00+01:00", "--until", "2026-02-01T00:00:00Z") == ["newer"]
    assert daemon.run("hold", "--until", "2026-01-15T00:00:00Z").stdout == "Held 1 job.\n"
    assert daemon.run("remove", "--key", "now").stdout == "Removed 1 job.\n"
    assert [(job["key"], job["state"]) for job in daemon.jobs()] == [("old", "held"), ("newer", "waiting")]
    assert "with a zone" in daemon.run("cancel", "--since", "2026-01-01", check=False).stderr
