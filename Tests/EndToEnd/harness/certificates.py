"""A throwaway certificate authority, and certificates from it."""

import subprocess
from pathlib import Path


class Certificates:
    """Makes NAME.pem and NAME.key for `ca`, `server`, `client`, `wrong_name`, `expired` and an unrelated `other_ca`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._make("ca")
        self._make("other_ca")
        self._make("server", "DNS:localhost,IP:127.0.0.1")
        self._make("wrong_name", "DNS:portal.test")
        self._make("client", "DNS:till.test")
        self._make_expired("expired")

    def pem(self, name: str) -> Path:
        return self.folder / f"{name}.pem"

    def key(self, name: str) -> Path:
        return self.folder / f"{name}.key"

    def _make(self, name: str, alternative_names: str | None = None) -> None:
        command: list[str | Path] = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-keyout", self.key(name), "-out", self.pem(name)]
        if alternative_names:
            command += ["-CA", self.pem("ca"), "-CAkey", self.key("ca"), "-addext", "basicConstraints=CA:FALSE"]
            command += ["-addext", f"subjectAltName={alternative_names}"]
        subprocess.run(command, check=True, capture_output=True)

    def _make_expired(self, name: str) -> None:
        """Only `openssl x509` gives a certificate no days at all."""
        self._make(name)
        ask: list[str | Path] = ["openssl", "req", "-new", "-key", self.key(name), "-subj", f"/CN={name}"]
        sign: list[str | Path] = ["openssl", "x509", "-req", "-days", "0", "-out", self.pem(name)]
        sign += ["-CA", self.pem("ca"), "-CAkey", self.key("ca")]
        subprocess.run(sign, input=subprocess.check_output(ask), check=True, capture_output=True)
