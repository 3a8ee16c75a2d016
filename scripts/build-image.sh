#!/usr/bin/env bash
# Builds the Dockerfile as localhost/scull:test, with no container registry or daemon: the base is a fresh Debian 12 with
# this machine's Node. It needs root, and Debian's buildah and debootstrap.
# Usage: scripts/build-image.sh IMAGE.tar
set -euo pipefail
archive=$(realpath "${1:?give the archive to write}")
project=$(realpath "$(dirname "$0")/..")

if (($$ != 1)); then
  scratch=$(mktemp -d)
  trap 'rm -rf --one-file-system "$scratch"' EXIT
  # Mounts and processes end with these namespaces.
  TMPDIR=$scratch unshare --mount --pid --fork --kill-child --mount-proc "$0" "$archive"
  exit
fi

cd "$TMPDIR"
debootstrap --variant=minbase bookworm base >debootstrap.log || { tail debootstrap.log >&2 && exit 1; }
cp "$(node -p process.execPath)" base/usr/local/bin/node
cp -r "$(dirname "$(realpath "$(command -v npm)")")/.." base/usr/local/lib/npm
ln -s ../lib/npm/bin/npm-cli.js base/usr/local/bin/npm
# npm trusts there what it trusts here.
cat "${NODE_EXTRA_CA_CERTS:-/dev/null}" >base/etc/extra-ca.pem

# Whatever its root, buildah writes to /var/lib and to its folder of networks.
mount -t tmpfs tmpfs /var/lib
printf '[network]\nnetwork_config_dir = "%s"\n' "$PWD/networks" >containers.conf
export CONTAINERS_CONF=$PWD/containers.conf
build() { buildah --root "$PWD/storage" --runroot "$PWD/run" "$@"; }
container=$(build from scratch)
build copy --quiet "$container" base /
build config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin --env NODE_EXTRA_CA_CERTS=/etc/extra-ca.pem "$container"
build commit --quiet --rm "$container" localhost/base
build bud --isolation chroot --pull-never --build-arg BASE=localhost/base --tag localhost/scull:test "$project"
build push --quiet localhost/scull:test "docker-archive:$archive:localhost/scull:test"
