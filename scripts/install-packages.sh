#!/bin/bash
# Installs those of the Debian packages named in a list that are missing.
set -euo pipefail

list=${1:?usage: install-packages.sh LIST}
# Debian starts a server when it is installed. The tests and benchmarks start their own.
services=(nginx redis-server beanstalkd varnish varnishncsa postgresql)

mapfile -t wanted < <(awk '$1 !~ /^#/ && NF { print $1 }' "$list")

if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Make sure that it has the equivalents of: ${wanted[*]}" >&2
    exit 0
fi

missing=()
for package in "${wanted[@]}"; do
    status=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null || true)
    grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "Installing missing packages: ${missing[*]}" >&2
as_root=()
if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
        echo "That needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
        exit 1
    fi
    as_root=(sudo)
fi

has_service() { [[ -d /run/systemd/system ]] && systemctl cat "$1.service" &>/dev/null; }

absent=()
for service in "${services[@]}"; do
    has_service "$service" || absent+=("$service")
done

apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
"${apt[@]}" update || echo "Some package lists could not be updated; trying with those that are there." >&2
"${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}"

for service in "${absent[@]}"; do
    if has_service "$service"; then
        echo "Switching off the $service service, which that installation added." >&2
        "${as_root[@]}" systemctl disable --now "$service.service"
    fi
done
