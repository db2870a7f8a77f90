"""A server for the Todo example: `python3 todo_server.py PORT FILE`. Any user's password is "tea"."""

import json
import secrets
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock
from urllib.parse import parse_qs

PORT = int(sys.argv[1])
FILE = Path(sys.argv[2])
DRAFT = FILE.with_name(FILE.name + ".new")
# "answers" has the answer to each Idempotency-Key, so that a repeated edit is made once.
state = json.loads(FILE.read_text()) if FILE.exists() else {"todos": [], "answers": {}, "sessions": []}
lock = Lock()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with lock:
            if self.path == "/login":
                self.log_in(body)
            elif self.headers.get("Cookie") not in state["sessions"]:
                self.refuse(401, "log in first")
            elif self.command == "GET":
                self.answer(200, state["todos"])
            else:
                self.edit(json.loads(body))

    do_POST = do_PATCH = do_GET

    def log_in(self, form: bytes) -> None:
        if parse_qs(form.decode()).get("password") != ["tea"]:
            return self.refuse(403, "wrong password")
        state["sessions"].append(f"session={secrets.token_hex()}")
        self.answer(200, {}, cookie=state["sessions"][-1])

    def edit(self, change: dict[str, object]) -> None:
        key = self.headers.get("Idempotency-Key", secrets.token_hex())
        if key not in state["answers"]:
            if self.command == "POST":
                todo = {"id": len(state["todos"]) + 1, "done": False}
                state["todos"].append(todo)
            else:
                todo = next((todo for todo in state["todos"] if self.path == f"/todos/{todo['id']}"), {})
            if not todo:
                return self.refuse(404, "no such to-do")
            state["todos"][todo["id"] - 1] = state["answers"][key] = {**todo, **change}
        self.answer(200, state["answers"][key])

    def refuse(self, status: int, message: str) -> None:
        self.answer(status, {"error": {"message": message}})

    def answer(self, status: int, value: object, cookie: str | None = None) -> None:
        # Renaming keeps the file whole if the server is stopped just now.
        DRAFT.write_text(json.dumps(state))
        DRAFT.replace(FILE)
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        if cookie:
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
