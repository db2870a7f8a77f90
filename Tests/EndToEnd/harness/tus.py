"""Two tus servers: the real tuspyserver, and a scripted one that misbehaves on request."""

import base64
import subprocess
import sys
from pathlib import Path

from harness.client import is_listening
from harness.messages import Reply, Request
from harness.origin import Origin
from harness.ports import free_port
from harness.waiting import eventually

_PROGRAM = """
import sys, fastapi, tuspyserver, uvicorn
app = fastapi.FastAPI()
app.include_router(tuspyserver.create_tus_router(prefix="files", files_dir=sys.argv[1]))
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
"""


class TusServer:
    """tuspyserver, which creates uploads at `/files/` and keeps them in `folder`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._process = subprocess.Popen([sys.executable, "-c", _PROGRAM, folder, str(self.port)])
        eventually(lambda: is_listening(self.port), "tuspyserver's start", timeout=120)

    @property
    def pid(self) -> int:
        return self._process.pid

    def file(self, upload_url: str) -> Path:
        return self.folder / upload_url.rpartition("/")[2]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class ScriptedTus:
    """Makes an `Origin` speak tus. It keeps only whole requests, as a server behind a buffering proxy does."""

    def __init__(self, origin: Origin, extensions: str = "creation,termination", location: str = "") -> None:
        self.origin = origin
        self.url = origin.url + "/files/"
        self.uploads: dict[str, bytes] = {}
        self.instead: dict[str, list[Reply | None]] = {}
        """By method, what the next requests get in place of being served. None serves one."""
        self._extensions = extensions
        self._location = location
        self._count = 0
        origin.answer(self.answer)

    def seen(self, method: str) -> list[Request]:
        return [request for request in self.origin.requests if request.method == method]

    def answer(self, request: Request) -> Reply:
        if (script := self.instead.get(request.method)) and (reply := script.pop(0)):
            return reply
        if request.method == "OPTIONS":
            return Reply(204, headers={"Tus-Version": "1.0.0", "Tus-Extension": self._extensions})
        if request.header("Tus-Resumable") != "1.0.0":
            return Reply(412)
        if request.method == "POST" and request.path == "/files/":
            self._count += 1
            self.uploads[f"/files/{self._count}"] = b""
            return Reply(201, headers={"Location": f"{self._location}/files/{self._count}"})
        if request.path not in self.uploads:
            return Reply(404)
        if request.method == "DELETE":
            del self.uploads[request.path]
            return Reply(204)
        if request.method == "PATCH":
            if request.header("Upload-Offset") != str(len(self.uploads[request.path])):
                return Reply(409)
            self.uploads[request.path] += request.body
        return Reply(204, headers={"Upload-Offset": str(len(self.uploads[request.path]))})


def metadata_of(request: Request) -> dict[str, str]:
    pairs = (pair.partition(" ") for pair in (request.header("Upload-Metadata") or "").split(","))
    return {key: base64.b64decode(value).decode() for key, _, value in pairs}
