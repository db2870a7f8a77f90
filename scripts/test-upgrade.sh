#!/bin/bash
# Boots a throwaway copy of this system under systemd, with no network, and runs Tests/Upgrade/upgrade.py in it.
set -euo pipefail

old=$(readlink -f "${1:?usage: test-upgrade.sh OLD.deb NEW.deb}")
new=$(readlink -f "${2:?usage: test-upgrade.sh OLD.deb NEW.deb}")
project=$(dirname "$(dirname "$(readlink -f "$0")")")
if ((EUID != 0)); then
    echo "The upgrade test boots a container, which needs root." >&2
    exit 1
fi
# In a mount namespace of its own, nothing that it mounts outlasts it.
if [[ -z ${NETQUEUE_UPGRADE_FOLDER:-} ]]; then
    folder=$(mktemp -d)
    trap 'rmdir "$folder"' EXIT
    NETQUEUE_UPGRADE_FOLDER=$folder unshare --mount "$0" "$old" "$new"
    exit
fi

mount -t tmpfs tmpfs "$NETQUEUE_UPGRADE_FOLDER"
cd "$NETQUEUE_UPGRADE_FOLDER"
mkdir changes work root
mount -t overlay overlay -o lowerdir=/,upperdir=changes,workdir=work root

# The copy starts without this system's own netqueue, and without a policy that keeps packages from starting services.
rm -rf root/etc/netqueue root/var/lib/netqueue root/usr/sbin/policy-rc.d
install -D "$old" root/upgrade/old.deb
install -D "$new" root/upgrade/new.deb
cp -r "$project/Tests" root/upgrade
cat > root/etc/systemd/system/upgrade.service <<END
[Unit]
SuccessAction=exit
FailureAction=exit
[Service]
Type=oneshot
Environment=PYTHONPATH=/upgrade/Tests/EndToEnd
ExecStart=/usr/bin/python3 -u /upgrade/Tests/Upgrade/upgrade.py /upgrade/old.deb /upgrade/new.deb
StandardOutput=file:/upgrade/output
END

timeout 600 systemd-nspawn --quiet --directory root --private-network --register no --keep-unit --link-journal no \
    --console pipe --boot systemd.unit=upgrade.service < /dev/null || status=$?
cat root/upgrade/output
exit "${status:-0}"
