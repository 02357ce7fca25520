#!/bin/sh
# Puts outside programs that tests use into .venv/tools/bin, unless they are on PATH already. A test
# whose program cannot be had here is skipped, and says so.
#
# Each argument is a program's name.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.venv/tools
PATH=$tools/bin:$PATH
mkdir -p "$tools/bin"

has() { command -v "$1" >/dev/null; }

from_conda_forge() {
    has micromamba || return 0
    micromamba create --yes --quiet --prefix "$tools/$1" --channel conda-forge "$2" >/dev/null
    ln -sf "../$1/bin/$1" "$tools/bin/$1"
}

# Unpacked and not installed, which needs no root. Only fetching a missing package list does.
fetch_promtool() (
    has apt-get || return 0
    mkdir -p "$tools/promtool"
    cd "$tools/promtool"
    # Older releases have it inside the server's package.
    download() { apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus; }
    download || { apt-get -qq update && download; } || return 0
    dpkg -x ./*.deb .
    ln -sf ../promtool/usr/bin/promtool "$tools/bin/promtool"
)

for program in "$@"; do
    case $program in
    # Debian's is Compose v1.
    docker-compose) docker compose version >/dev/null 2>&1 || [ -e "$tools/bin/$program" ] ||
        from_conda_forge "$program" docker-compose=2 ;;
    promtool) has "$program" || fetch_promtool ;;
    kubectl) has "$program" || from_conda_forge "$program" kubernetes-client ;;
    kube-*) has "$program" || from_conda_forge "$program" kubernetes-server ;;
    *) has "$program" || from_conda_forge "$program" "$program" ;;
    esac
done
