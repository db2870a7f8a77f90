#!/bin/bash
# Installs those of the Debian packages named in a list that are missing.
# A name that ends in "?" is left out where the distribution has no such package.
set -euo pipefail

list=${1:?usage: install-packages.sh LIST}
# Debian starts a server when it is installed. The tests and benchmarks start their own.
services=(nginx prometheus redis-server beanstalkd varnish varnishncsa postgresql)

mapfile -t wanted < <(awk '$1 !~ /^#/ && NF { print $1 }' "$list")

if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Make sure that it has the equivalents of: ${wanted[*]}" >&2
    exit 0
fi

is_installed() { [[ $(dpkg-query --show --showformat '<${db:Status-Status}>' "$1" 2>/dev/null) == *"<installed>"* ]]; }
is_offered() { [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]; }

find_missing() {
    missing=()
    for entry in "${wanted[@]}"; do
        package=${entry%\?}
        if ! is_installed "$package" && { [[ $entry == "$package" ]] || is_offered "$package"; }; then
            missing+=("$package")
        fi
    done
}

find_missing
((${#missing[@]})) || exit 0

echo "Missing packages: ${missing[*]}" >&2
as_root=()
if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
        echo "Installing them needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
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
find_missing
# Debian's PostgreSQL would also make a cluster, and start it even where there is no systemd.
if [[ " ${missing[*]} " == *" postgresql "* ]]; then
    no_cluster=/etc/postgresql-common/createcluster.d/netqueue-tests.conf
    echo "create_main_cluster = false" | "${as_root[@]}" install -D --mode=644 /dev/stdin "$no_cluster"
    trap '"${as_root[@]}" rm -f "$no_cluster"' EXIT
fi
echo "Installing: ${missing[*]}" >&2
"${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}"

for service in "${absent[@]}"; do
    if has_service "$service"; then
        echo "Switching off the $service service, which that installation added." >&2
        "${as_root[@]}" systemctl disable --now "$service.service"
    fi
done
