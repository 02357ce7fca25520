#!/bin/sh
# Makes stand-ins for the Dockerfile's two base images, so that its test pulls nothing: a minimal
# Debian, and the same with a compiler and this host's Rust. It needs root. The argument is their name.
set -eu
name=$1
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

debootstrap --variant=minbase --include=ca-certificates bookworm "$root"
chmod 755 "$root"
# The images trust what this host trusts, as a package mirror may need.
cp -r /usr/local/share/ca-certificates "$root/usr/local/share/"
chroot "$root" update-ca-certificates
import() {
    tar -C "$root" --exclude='*.deb' -c . |
        docker import --change "ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt" \
            --change "ENV PATH=/opt/rust/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" - "$1"
}
import "$name:debian"

chroot "$root" apt-get -qq install --no-install-recommends g++ libc6-dev
mkdir "$root/opt/rust"
cp -a "$(rustc --print sysroot)/bin" "$(rustc --print sysroot)/lib" "$root/opt/rust"
import "$name:rust"
