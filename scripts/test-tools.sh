#!/bin/sh
# Puts the outside clients that tests use into .venv/tools, unless they are on PATH already. A test
# whose client cannot be had here is skipped, and says so.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.venv/tools
PATH=$tools/bin:$PATH

has() { command -v "$1" >/dev/null; }

if ! has grpcurl && has micromamba; then
    micromamba create --yes --quiet --prefix "$tools/conda" --channel conda-forge grpcurl
    install -D "$tools/conda/bin/grpcurl" "$tools/bin/grpcurl"
fi

# Unpacked and not installed, which needs no root. Only fetching a missing package list does.
if ! has promtool && has apt-get; then
    mkdir -p "$tools/debian"
    cd "$tools/debian"
    # Older releases have it inside the server's package.
    download() { apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus; }
    if download || { apt-get -qq update && download; }; then
        dpkg -x ./*.deb .
        install -D usr/bin/promtool "$tools/bin/promtool"
    fi
fi
