"""A real nginx that speaks TLS and HTTP/2 in front of an `Origin`."""

import shutil
import subprocess
from pathlib import Path

from harness.certificates import Certificates
from harness.client import is_listening
from harness.origin import Origin
from harness.ports import free_port
from harness.waiting import eventually


class Nginx:
    """Passes each request to `origin`, adding `X-Protocol`, `X-Connection` and `X-Client` (the certificate's name).

    `url` is an ordinary server, `mutual_url` demands a client certificate, and `wrong_name_url` presents a
    certificate for another host. `/unread` is answered with 204, without reading the body.
    """

    def __init__(self, folder: Path, certificates: Certificates, origin: Origin) -> None:
        folder.mkdir(parents=True)
        ports = [free_port() for _ in range(3)]
        self.url, self.mutual_url, self.wrong_name_url = (f"https://localhost:{port}" for port in ports)
        servers = "".join(
            f"""
            server {{
                listen 127.0.0.1:{port} ssl http2;
                ssl_certificate {certificates.pem(name)};
                ssl_certificate_key {certificates.key(name)};
                ssl_verify_client {verify};
                location / {{ proxy_pass {origin.url}; }}
                location /unread {{ return 204; }}
            }}"""
            for port, name, verify in zip(ports, ["server", "server", "wrong_name"], ["off", "on", "off"], strict=True)
        )
        spools = "".join(f"{kind}_temp_path {folder};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        (folder / "nginx.conf").write_text(
            f"""
            daemon off;
            master_process off;
            pid {folder}/pid;
            events {{}}
            http {{
                {spools}
                access_log off;
                client_max_body_size 0;
                ssl_client_certificate {certificates.pem("ca")};
                proxy_http_version 1.1;
                proxy_buffering off;
                proxy_set_header X-Protocol $server_protocol;
                proxy_set_header X-Connection $connection;
                proxy_set_header X-Client $ssl_client_s_dn;
                {servers}
            }}"""
        )
        log = folder / "log"
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        self._process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", log])
        eventually(lambda: all(map(is_listening, ports)), lambda: f"nginx's start: {log.read_text()}")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
