#!/usr/bin/env python3
"""A small shop server that knows nothing of netqueue. Its tokens live in memory, so a restart expires them all."""

import argparse
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGE = Path(__file__).parent / "page"
FILES = {"/": ("index.html", "text/html"), "/till.js": ("till.js", "text/javascript")}
PINS = {"ada": "1111", "bob": "2222"}
PRODUCTS = [
    {"sku": "tea", "name": "Tea", "cents": 250},
    {"sku": "coffee", "name": "Coffee", "cents": 300},
    {"sku": "cake", "name": "Cake", "cents": 420},
]

cashiers_by_token: dict[str, str] = {}
recorded_keys: set[str] = set()
ledger_lock = threading.Lock()


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path in FILES:
            name, media_type = FILES[self.path]
            self.send(200, (PAGE / name).read_bytes(), f"{media_type}; charset=utf-8", "max-age=0")
        elif self.path != "/products":
            self.reply(404, {"error": "not found"})
        elif self.cashier:
            self.reply(200, PRODUCTS)
        else:
            self.reply(401, {"error": "log in"})

    def do_POST(self) -> None:
        try:
            fields = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if self.path == "/login":
                self.log_in(fields["cashier"], fields["pin"])
            elif self.path == "/sales":
                self.record(fields["sku"])
            else:
                self.reply(404, {"error": "not found"})
        except (KeyError, TypeError, ValueError):
            self.reply(400, {"error": "malformed request"})

    @property
    def cashier(self) -> str | None:
        return cashiers_by_token.get(self.headers.get("Authorization", "").removeprefix("Bearer "))

    def log_in(self, cashier: str, pin: str) -> None:
        if cashier not in PINS or PINS[cashier] != pin:
            return self.reply(401, {"error": "wrong name or PIN"})
        token = secrets.token_hex(16)
        cashiers_by_token[token] = cashier
        return self.reply(200, {"cashier": cashier, "token": token})

    def record(self, sku: str) -> None:
        if not self.cashier:
            return self.reply(401, {"error": "log in"})
        # A sale whose answer was lost comes again with the same key.
        key = self.headers.get("Idempotency-Key") or secrets.token_hex(16)
        with ledger_lock:
            if key not in recorded_keys:
                recorded_keys.add(key)
                print(f"{self.cashier} sold {sku}", flush=True)
        return self.reply(201, {})

    def reply(self, status: int, value: object) -> None:
        self.send(status, json.dumps(value).encode(), "application/json", "no-store")

    def send(self, status: int, body: bytes, media_type: str, cache_control: str) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", cache_control)
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Shop).serve_forever()
