#!/bin/bash
# Runs a PostgreSQL server of its own on a free loopback port, for the tests and benchmarks, and prints its URL.
# Each line on standard input is "crash" or "start", and is answered when done. When the input ends, as it does
# when the caller dies, the server is stopped and its files are removed.
#
#   throwaway-postgres.sh PARENT_FOLDER [SETTING=VALUE...]
set -euo pipefail

programs=$(find /usr/lib/postgresql -maxdepth 2 -name bin 2>/dev/null | sort --version-sort | tail -1) || true
PATH=${programs:+$programs:}$PATH
folder=$(mktemp --directory --tmpdir="${1:?usage: throwaway-postgres.sh PARENT_FOLDER [SETTING=VALUE...]}" netqueue-postgres-XXXXXX)
cd "$folder"

# PostgreSQL refuses to run as root.
as_owner=()
if ((EUID == 0)); then
    chown nobody "$folder"
    as_owner=(setpriv --reuid=nobody --regid="$(id --group nobody)" --clear-groups)
fi

control() { "${as_owner[@]}" pg_ctl --pgdata=data --log=log --silent --wait "$@" </dev/null >&2; }
start() { control start --options="-p $port"; }
trap 'control stop --mode=immediate 2>/dev/null || true; rm -rf "$folder"' EXIT

password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
install --mode=644 <(echo "$password") password
"${as_owner[@]}" initdb --pgdata=data --username=netqueue --pwfile=password --auth=scram-sha-256 --no-locale \
    --encoding=UTF8 --no-sync >/dev/null
printf '%s\n' "listen_addresses='127.0.0.1'" "unix_socket_directories=''" max_connections=300 "${@:2}" \
    >>data/postgresql.conf

# These ports are below those that the kernel hands out, so none is taken while the server is down.
for attempt in {1..10}; do
    port=$((10000 + RANDOM % 20000))
    if start 2>/dev/null; then break; fi
    if ((attempt == 10)); then cat log >&2 && exit 1; fi
done
echo "postgresql://netqueue:$password@127.0.0.1:$port"

while read -r command; do
    case $command in
    crash) control stop --mode=immediate ;;
    start) start ;;
    esac
    echo "$command"
done
