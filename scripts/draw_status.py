"""Draws docs/status.svg, the README's picture, from the real `netqueue status --watch` in a real terminal."""

import io
import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from rich.console import Console
from rich.text import Text

from harness import Daemon, Origin, Reply, binary, eventually
from harness.client import PROJECT

PICTURE = PROJECT / "docs/status.svg"
COLUMNS, ROWS = 100, 24
# Rich's own template loads a font from the web.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px/{line_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def queue(daemon: Daemon, target: str, count: int, **options: str) -> None:
    lines = [json.dumps({"url": target, "json": {"number": number}, **options}) for number in range(count)]
    daemon.run("import", "-", stdin="\n".join(lines))


def stage(daemon: Daemon, servers: ExitStack) -> None:
    """A device whose telemetry is draining, whose shop is out of reach, and which has one rejected webhook."""
    shop, telemetry, hooks = Origin(), Origin().start(), Origin().start()
    for server in (telemetry, hooks):
        servers.callback(server.stop)
    telemetry.answer(Reply(204, delay=0.1))
    hooks.answer(422)
    # Names under localhost lead to loopback without any lookup.
    urls = {"shop": shop, "telemetry": telemetry, "hooks": hooks}
    upstreams = [f'[upstream.{name}]\nurl = "http://{name}.localhost:{server.port}"\n' for name, server in urls.items()]
    daemon.configure(
        "".join(upstreams), delivery={"backoff_min": "1s", "backoff_max": "1h", "probe_max": "15s"}
    ).start()
    queue(daemon, "shop:/sales", 42, lane="till")
    queue(daemon, "hooks:/paid", 1)
    queue(daemon, "telemetry:/points", 7000)


def watch(daemon: Daemon) -> str:
    """The screen, with its colours as escape sequences, once the graphs, which gain a column a second, are full."""
    environment = {name: value for name, value in daemon.env.items() if name not in ("NO_COLOR", "TMUX")}

    def tmux(*arguments: object) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(daemon.folder / "tmux"), *map(str, arguments)]
        return subprocess.check_output(command, env=environment | {"LC_ALL": "C.UTF-8"}, text=True)

    tmux("new-session", "-d", "-x", COLUMNS, "-y", ROWS, binary("netqueue"), "status", "--watch")
    try:
        eventually(lambda: "offline" in tmux("capture-pane", "-p"))
        time.sleep(COLUMNS - 20)
        return tmux("capture-pane", "-p", "-e").rstrip("\n")
    finally:
        tmux("kill-server")


def main() -> None:
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="netqueue-"))
        daemon = cleanup.enter_context(closing(Daemon(Path(folder))))
        stage(daemon, cleanup)
        screen = watch(daemon)
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text.from_ansi(screen))
    console.save_svg(str(PICTURE), title="netqueue status --watch", code_format=TEMPLATE, unique_id="s")
    print(PICTURE)


if __name__ == "__main__":
    main()
