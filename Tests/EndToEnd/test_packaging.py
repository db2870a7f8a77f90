"""What `make install` and `make deb` produce."""

import os
import subprocess

from harness import binary
from harness.client import PROJECT


def run(*command, **variables):
    env = {**os.environ, "NETQUEUE_BIN": str(binary("netqueued").parent), **variables}
    return subprocess.check_output(command, env=env, text=True)


def test_installing_follows_the_prefix_and_keeps_existing_settings(folder):
    settings = folder / "etc/netqueue/netqueue.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text("# mine\n")
    run(PROJECT / "packaging/install.sh", DESTDIR=str(folder), PREFIX="/opt/a & b")
    prefix = folder / "opt/a & b"
    assert run(prefix / "bin/netqueued", "--version").startswith("netqueued ")
    for scope in ["system", "user"]:
        unit = (prefix / "lib/systemd" / scope / "netqueued.service").read_text()
        assert 'ExecStart="/opt/a & b/bin/netqueued"\n' in unit
    assert ".TH" in (prefix / "share/man/man1/netqueue.1").read_text()
    assert settings.read_text() == "# mine\n"


def test_the_package_declares_its_libraries_and_its_settings(folder):
    # Compression would take most of the time, and changes nothing that is checked here.
    package = run(PROJECT / "packaging/deb.sh", DIST=str(folder), DPKG_DEB_COMPRESSOR_TYPE="none").strip()
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert all(name in depends for name in ["libcurl", "libmicrohttpd", "libsqlite3", "ca-certificates"])
    assert run("dpkg-deb", "--info", package, "conffiles") == "/etc/netqueue/netqueue.toml\n"
    files = run("dpkg-deb", "--contents", package)
    expected = ["bin/netqueued", "system/netqueued.socket", "sysusers.d/netqueue.conf", "man8/netqueued.8.gz"]
    expected += ["doc/netqueue/openapi.yaml"]
    assert [name for name in expected if f"/{name}\n" not in files] == []
    assert "/var/" not in files
