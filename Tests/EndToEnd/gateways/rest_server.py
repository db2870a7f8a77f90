"""A plain REST API in memory, as a handler for an `Origin`."""

import json
import threading
from typing import Any
from urllib.parse import parse_qsl

from harness.messages import Reply, Request

JSON = {"Content-Type": "application/json"}


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merge_patch(result.get(name), value)
    return result


class RESTServer:
    """Any path with an odd number of segments is a collection. Ids are integers, and a query filters by members.

    A record with the title "bad" is refused. While `is_down`, every answer is 503.
    """

    def __init__(self, first_id: int = 1) -> None:
        self.collections: dict[str, dict[int, dict[str, Any]]] = {}
        self.is_down = False
        self.writes_until_down: int | None = None
        self.created: dict[int, dict[str, Any]] = {}
        """Each record as it was first posted."""
        self._next_id = first_id
        self._versions: dict[int, int] = {}
        self._lock = threading.Lock()

    def records(self, path: str) -> list[dict[str, Any]]:
        return list(self.collections.get(path, {}).values())

    def __call__(self, request: Request) -> Reply:
        with self._lock:
            if self.is_down:
                return Reply(503)
            if request.method not in ("GET", "HEAD") and self.writes_until_down is not None:
                self.writes_until_down -= 1
                self.is_down = self.writes_until_down <= 0
            if request.body and request.json().get("title") == "bad":
                return Reply(422)
            if request.path.count("/") % 2:
                return self._list(request)
            path, _, name = request.path.rpartition("/")
            records = self.collections.setdefault(path, {})
            return self._record(request, records, int(name)) if name.isdigit() and int(name) in records else Reply(404)

    def _list(self, request: Request) -> Reply:
        records = self.collections.setdefault(request.path, {})
        if request.method == "POST":
            key, self._next_id = self._next_id, self._next_id + 1
            records[key] = self.created[key] = {**request.json(), "id": key}
            return self._reply(201, records[key])
        query = parse_qsl(request.target.partition("?")[2])
        found = [r for r in records.values() if all(json.dumps(r.get(k)).strip('"') == v for k, v in query)]
        return Reply(200, json.dumps(found), JSON)

    def _record(self, request: Request, records: dict[int, dict[str, Any]], key: int) -> Reply:
        if request.header("If-Match") not in (None, self._tag(key)):
            return Reply(412)
        if request.method == "DELETE":
            del records[key]
            return Reply(204)
        if request.method in ("PUT", "PATCH"):
            new = request.json() if request.method == "PUT" else merge_patch(records[key], request.json())
            records[key] = {**new, "id": key}
            self._versions[key] = self._versions.get(key, 0) + 1
        return self._reply(200, records[key])

    def _tag(self, key: int) -> str:
        return f'"{key}-{self._versions.get(key, 0)}"'

    def _reply(self, status: int, record: dict[str, Any]) -> Reply:
        return Reply(status, json.dumps(record), {**JSON, "ETag": self._tag(record["id"])})
