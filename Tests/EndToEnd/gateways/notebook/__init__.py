"""A Kinto plugin that serves the app's page at `/v1/notebook`, so that the page and its API have one origin."""

from pathlib import Path
from typing import Any


def includeme(config: Any) -> None:
    config.add_route("notebook", "/notebook")
    config.add_view(_page, route_name="notebook", permission="__no_permission_required__")


def _page(request: Any) -> Any:
    request.response.content_type = "text/html"
    request.response.cache_control = "no-store"
    request.response.headers["Content-Security-Policy"] = "default-src 'self' 'unsafe-inline' data:"
    request.response.body = Path(__file__).with_name("index.html").read_bytes()
    return request.response
