"""docs/openapi.yaml as schemathesis reads it, and a daemon whose every answer is checked against it."""

import json
import re
from pathlib import Path
from typing import Any

import jsonschema_rs
import requests
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from harness.client import PROJECT, Response
from harness.daemon import Daemon
from harness.messages import HeaderLines

FILE = PROJECT / "docs/openapi.yaml"
METHODS = ("get", "head", "post", "put", "patch", "delete")
BASE_URL = "http://netqueue"


def strict_document() -> Any:
    """The file, less the room that it leaves for later releases: each field and status must be listed."""

    def close(node: dict[str, Any]) -> dict[str, Any]:
        if "properties" in node:
            node.setdefault("additionalProperties", False)
        if "operationId" in node:
            del node["responses"]["default"]
        return node

    document = schemathesis.openapi.from_path(FILE).raw_schema
    return json.loads(json.dumps(document), object_hook=close)


class Description:
    def __init__(self, document: Any) -> None:
        self.document = document
        self.schema = schemathesis.openapi.from_dict(document)
        self.methods = {
            path: {method.upper() for method in METHODS if method in item} for path, item in document["paths"].items()
        }

    def path_of(self, target: str) -> str | None:
        """The described path that a request's target falls under. One without variables comes first."""
        for path in sorted(self.methods, key=lambda path: "{" in path):
            pattern = re.sub(r"\{\w+\}", "[^/]+", path.replace("{target}", ".+"))
            if re.fullmatch(pattern, target.partition("?")[0]):
                return str(path)
        return None

    def check(self, method: str, target: str, response: Response) -> None:
        """Fail unless the status, media type, headers and body are as described."""
        path = self.path_of(target)
        assert path, f"{target} is not described"
        case = self.schema[path][method].Case(path_parameters=dict.fromkeys(re.findall(r"\{(\w+)\}", path), "x"))
        headers = {name.lower(): response.headers.get_all(name, []) for name in response.headers}
        request = requests.Request(method, BASE_URL + target).prepare()
        seen = schemathesis.Response(response.status, headers, response.body, request, elapsed=0, verify=False)
        wanted: list[Any] = [checks.status_code_conformance, checks.response_headers_conformance]
        if response.body:
            wanted += [checks.content_type_conformance, checks.response_schema_conformance]
        if response.status not in (502, 504, 507):
            wanted.append(not_a_server_error)
        case.validate_response(seen, checks=wanted)

    def check_value(self, name: str, value: Any) -> None:
        """Fail unless a value, such as one line of a stream, fits the schema of this name."""
        schema = {"$ref": f"#/components/schemas/{name}", "components": self.document["components"]}
        jsonschema_rs.validate(schema, value, validate_formats=True)


class DescribedDaemon(Daemon):
    def __init__(self, folder: Path, description: Description) -> None:
        super().__init__(folder)
        self.description = description

    def call(self, method: str, target: str, body: bytes | str = b"", headers: HeaderLines = ()) -> Response:
        response = super().call(method, target, body, headers)
        try:
            self.description.check(method, target, response)
        except BaseException as error:
            error.add_note(f"The request was {method} {target} with {headers!r} and {body[:1000]!r}")
            raise
        return response
