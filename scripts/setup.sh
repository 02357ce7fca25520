#!/bin/sh
# Puts libtorch, the examples' envs and the Python client into .venv. It does nothing if they are there already.
set -eu
cd "$(dirname "$0")/.."

# torch's dependencies are 3.5 GB of CUDA libraries. The same test decides `device = "auto"`.
dependencies=--no-deps
if [ -e /dev/nvidiactl ] || [ -e /usr/lib/wsl/lib/libcuda.so.1 ]; then
    dependencies=
fi

# Runs a command unless it has succeeded before with the same requirements.
once() {
    stamp=.venv/$1.done
    wanted=$(cat "requirements/$1.txt" && echo "$*")
    shift
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] || { "$@" && echo "$wanted" >"$stamp"; }
}

install() {
    echo "pip install $*" >&2
    .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"
}

[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
# Kept off the envs' import path, where a torch without its dependencies would only break imports.
once torch install --target .venv/libtorch --upgrade --no-compile $dependencies -r requirements/torch.txt
once envs install -r requirements/envs.txt
once client install -r requirements/client.txt
# Not through pip, which would then want a whole torch in here.
for packages in .venv/lib/python3*/site-packages; do
    echo "$PWD/python" >"$packages/troupe.pth"
done
for extra in "$@"; do
    once "$extra" install -r "requirements/$extra.txt"
done
