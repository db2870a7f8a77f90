#!/bin/sh
# Installs the built programs, with their settings, units, manual pages and completions.
#
#   PREFIX        where they will be used from; /usr/local by default
#   DESTDIR       a folder to put all of it under, for packaging
#   NETQUEUE_BIN  the folder that holds the programs; .build/release by default
set -eu
umask 022

project=$(dirname "$(dirname "$(readlink -f "$0")")")
programs=${NETQUEUE_BIN:-$project/.build/release}
prefix=${PREFIX:-/usr/local}
staging=${DESTDIR:-}
root=$staging$prefix

for program in netqueue netqueued; do
    if [ ! -x "$programs/$program" ]; then
        echo "$programs/$program is missing; run 'make build' first" >&2
        exit 1
    fi
done

# Saves a command's output as a file under the prefix.
generate() {
    file=$root/$1
    shift
    mkdir -p "$(dirname "$file")"
    "$@" > "$file"
}

# The units name the daemon by its full path, which is quoted for systemd and then for sed.
unit() {
    daemon=$(printf '%s' "$prefix/bin/netqueued" | sed -e 's/%/%%/g' -e '/ /s/.*/"&"/' -e 's/[&|\\]/\\&/g')
    sed "s|/usr/bin/netqueued|$daemon|" "$project/systemd/$1"
}

install -D -t "$root/bin" "$programs/netqueue" "$programs/netqueued"
for name in netqueued.service netqueued.socket; do
    generate "lib/systemd/system/$name" unit "$name"
    generate "lib/systemd/user/$name" unit "user/$name"
done
install -D -m 644 "$project/systemd/netqueue.sysusers" "$root/lib/sysusers.d/netqueue.conf"

generate share/man/man1/netqueue.1 "$programs/netqueue" manual
generate share/man/man8/netqueued.8 "$programs/netqueue" manual netqueued
generate share/bash-completion/completions/netqueue "$programs/netqueue" completions bash
generate share/fish/vendor_completions.d/netqueue.fish "$programs/netqueue" completions fish
case $prefix in
    /usr) generate share/zsh/vendor-completions/_netqueue "$programs/netqueue" completions zsh ;;
    *) generate share/zsh/site-functions/_netqueue "$programs/netqueue" completions zsh ;;
esac
install -D -m 644 -t "$root/share/doc/netqueue" "$project"/docs/*.md "$project/docs/openapi.yaml" \
    "$project/config/netqueue.toml" "$project/config/alerts.yml"
install -D -m 644 -t "$root/share/doc/netqueue/NetQueue.docc" "$project"/docs/NetQueue.docc/*.md

# The system's daemon reads /etc whatever the prefix. A user's own installation leaves /etc alone.
settings=$staging/etc/netqueue/netqueue.toml
if [ ! -e "$settings" ] && { [ -n "$staging" ] || [ "$(id -u)" = 0 ]; }; then
    install -D -m 644 "$project/config/netqueue.toml" "$settings"
fi

if [ -z "$staging" ]; then
    echo "Installed in $prefix. To start the system's service, as root:"
    echo "  systemd-sysusers && systemctl daemon-reload && systemctl enable --now netqueued"
fi
