"""Kinto with accounts, in memory, and the app's page at `/`. It takes the port to listen on."""

import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

SETTINGS = {
    "kinto.includes": "kinto.plugins.accounts kinto.plugins.flush",
    "kinto.storage_backend": "kinto.core.storage.memory",
    "kinto.cache_backend": "kinto.core.cache.memory",
    "kinto.permission_backend": "kinto.core.permission.memory",
    "kinto.userid_hmac_secret": "only for this test",
    "kinto.account_create_principals": "system.Everyone",
    "multiauth.policies": "account",
    "multiauth.policy.account.use": "kinto.plugins.accounts.AccountsPolicy",
}


def main() -> None:
    # Neither package has type hints.
    kinto: WSGIApplication = import_module("kinto").main({}, **SETTINGS)
    page = Path(__file__).with_name("index.html").read_bytes()

    def application(environment: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environment["PATH_INFO"] != "/":
            return kinto(environment, start_response)
        start_response("200 OK", [("Content-Type", "text/html"), ("Cache-Control", "no-store")])
        return [page]

    import_module("waitress").serve(application, host="127.0.0.1", port=int(sys.argv[1]), threads=1)


if __name__ == "__main__":
    main()
