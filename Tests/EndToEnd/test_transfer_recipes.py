"""The recipes for a camera and for firmware, run as docs/recipes.md has them."""

import hashlib
import re
import subprocess

from harness import Reply, binary, free_port
from harness.client import PROJECT, call
from harness.transfers import content, ranged_reply
from harness.tus import ScriptedTus

DATA = content(1 << 20)


def code_blocks(title):
    section = (PROJECT / "docs/recipes.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def shell(daemon, script, *arguments):
    env = daemon.env | {"PATH": f"{binary('netqueue').parent}:/usr/bin:/bin"}
    return subprocess.run(["sh", "-ec", script, "sh", *arguments], env=env, cwd=daemon.folder, check=False).returncode


def test_a_camera(new_daemon, origin):
    tus = ScriptedTus(origin)
    port = free_port()
    command, configuration = (block.replace("https://files.example", origin.url) for block in code_blocks("A camera"))
    daemon = new_daemon().configure(configuration.replace(":8080", f":{port}")).start()
    clip = daemon.folder / "clip.mp4"
    clip.write_bytes(DATA)
    assert (shell(daemon, command), clip.exists()) == (0, False)
    daemon.wait_for_counts(delivered=1)
    assert call(port, "PUT", "/files/clip.mp4", DATA).status == 201
    assert list(tus.uploads.values()) == [DATA, DATA]


def test_a_firmware_update_recovers_from_a_failure_and_fetches_once(daemon, origin):
    origin.script(404, Reply(200, "another image"))
    origin.answer(lambda request: ranged_reply(request, DATA))
    (script,) = code_blocks("A firmware update")
    image = daemon.folder / "firmware.img"
    runs = [(shell(daemon, script, origin.url, hashlib.sha256(DATA).hexdigest()), image.exists()) for _ in range(4)]
    assert runs == [(1, False), (1, False), (0, True), (0, True)]
    assert (image.read_bytes(), len(origin.requests), daemon.jobs()) == (DATA, 3, [])
