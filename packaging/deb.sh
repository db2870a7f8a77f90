#!/bin/sh
# Builds a Debian package from the built programs, and prints its path.
#
#   NETQUEUE_BIN  the folder that holds the programs; .build/release by default
#   DIST          where the package goes; dist by default
set -eu
umask 022

project=$(dirname "$(dirname "$(readlink -f "$0")")")
templates=$project/packaging/debian
dist=${DIST:-$project/dist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# dpkg-shlibdeps and dpkg-gencontrol expect the layout of a source package.
tree=$work/debian/netqueue
documents=$tree/usr/share/doc/netqueue

DESTDIR=$tree PREFIX=/usr "$project/packaging/install.sh"
version=$("$tree/usr/bin/netqueued" --version | cut -d ' ' -f 2)
if readelf --dynamic "$tree"/usr/bin/* | grep -q libswiftCore; then
    echo "warning: these programs run only where Swift is installed; 'make build' makes ones that do not need it" >&2
fi
strip --strip-unneeded --remove-section=.comment "$tree"/usr/bin/*

cp "$templates/control" "$work/debian"
cat > "$work/debian/changelog" <<END
netqueue ($version) unstable; urgency=medium

  * Release $version.

 -- $(sed -n 's/^Maintainer: //p' "$templates/control")  $(date -R -u -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
END
cp "$work/debian/changelog" "$documents"
cat "$project/LICENSE" "$templates/bundled" > "$documents/copyright"
gzip -9n "$documents/changelog" "$tree"/usr/share/man/*/*

install -D -t "$tree/DEBIAN" "$templates/postinst" "$templates/prerm" "$templates/postrm"
echo /etc/netqueue/netqueue.toml > "$tree/DEBIAN/conffiles"
(cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum > DEBIAN/md5sums)
(cd "$work" && dpkg-shlibdeps "$tree"/usr/bin/* && dpkg-gencontrol -P"$tree") >&2

mkdir -p "$dist"
package=$dist/netqueue_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group --build "$tree" "$package" > /dev/null
echo "$package"
