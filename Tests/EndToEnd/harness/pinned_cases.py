"""Turns the cases that schemathesis generates into requests that lead only to the test's own server."""

import re
from itertools import cycle
from typing import Any
from urllib.parse import quote

import requests
from schemathesis import Case

from harness.description import BASE_URL
from harness.origin import Origin


class PinnedCases:
    """It also gives most cases real ids and names, in turn, so that they get further than a 404.

    The daemon's only upstream must be `shop`, and lead to `origin`. The first of `jobs` must have ended.
    """

    def __init__(self, origin: Origin, jobs: list[str], credentials: list[str]) -> None:
        self._host = f"127.0.0.1:{origin.port}"
        self._ended_job = jobs[0]
        # None keeps what was generated.
        self._jobs = cycle([*jobs, None])
        self._credentials = cycle([*credentials, None])
        self._destinations = cycle(["shop", origin.url, None])
        self._bases = cycle(["shop:/", f"{origin.url}/", ""])

    def request(self, case: "Case[Any]") -> tuple[str, str, Any, dict[str, Any]]:
        """The method, target, body and headers."""
        variables = case.path_parameters
        if "id" in variables:
            # A wait for any other job would be as long as the case says.
            variables["id"] = self._ended_job if "wait" in case.query else next(self._jobs) or variables["id"]
        elif "wait" in case.query:
            case.query["wait"] = "1ms"
        if "name" in variables:
            variables["name"] = next(self._credentials) or variables["name"]
        if "destination" in case.query:
            case.query["destination"] = next(self._destinations) or self._pinned(case.query["destination"])
        case.body = self._pinned(case.body)
        request = requests.Request(**case.as_transport_kwargs(BASE_URL)).prepare()
        target = request.path_url
        if "target" in variables:
            # With its colons and slashes encoded, the generated part names no server.
            rest = quote(str(variables["target"]), safe="%")
            target = case.path.replace("{target}", next(self._bases) + rest)
        return case.method, target, request.body or b"", dict(request.headers)

    def _pinned(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._pinned(member, name) for name, member in value.items()}
        if isinstance(value, list):
            return [self._pinned(member) for member in value]
        if isinstance(value, bytes):
            return value.replace(b":", b";")
        if isinstance(value, str):
            text = next(self._bases) + value if name == "url" else value
            return re.sub(r"://[^/]*", f"://{self._host}", text)
        return value
