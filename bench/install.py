"""The peers' virtual environments, made on demand in the user's cache.

Each peer has its own, because they need different versions of NumPy and Gymnasium. They share one
full torch: `import torch` loads the CUDA libraries, which the project's `.venv` leaves out.
"""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

REQUIREMENTS = Path(__file__).resolve().parent / "peers" / "requirements"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "troupe/peers").resolve()
TORCH = "torch"
PUFFERLIB = "pufferlib==3.0.0"


def ensure_installed(peer: str) -> None:
    for name in (TORCH, peer):
        # Written last, so that an interrupted install is done again.
        stamp = CACHE / name / "installed.txt"
        wanted = "\n".join(
            [sys.version, _requirements(TORCH).read_text(), _requirements(name).read_text()]
        )
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {name} into {CACHE / name}", file=sys.stderr)
            _install(name)
            stamp.write_text(wanted)


def python_of(name: str) -> Path:
    return CACHE / name / "bin" / "python"


def _install(name: str) -> None:
    venv.create(CACHE / name, clear=True, symlinks=True, with_pip=True)
    if name == TORCH:
        # Its CUDA libraries take gigabytes, which pip's cache would hold a second time.
        _pip_install(name, "--no-cache-dir", "-r", str(_requirements(name)))
        return
    # A `.pth` entry comes after the environment's own packages, so it shadows none of them.
    (_site_packages(name) / "shared_torch.pth").write_text(f"{_site_packages(TORCH)}\n")
    # The lists are complete for what we run, and leave out the clients for online logging.
    _pip_install(name, "--no-deps", "-r", str(_requirements(name)))
    if name == "pufferlib":
        _build_pufferlib(name)


def _build_pufferlib(name: str) -> None:
    # NO_OCEAN skips its games and their downloads, but leaves this name undefined in `setup.py`.
    patch = _site_packages(name) / "pufferlib_setup.pth"
    patch.write_text("import builtins; builtins.c_extension_paths = []\n")
    # Its extension must be built against the torch it will run with, so no isolation and no cache.
    _pip_install(
        name, "--no-deps", "--no-build-isolation", "--no-cache-dir", PUFFERLIB, NO_OCEAN="1"
    )
    patch.unlink()


def _pip_install(name: str, *arguments: str, **variables: str) -> None:
    # Isolated mode ignores PYTHONPATH, where pip could find a package and so skip it.
    command = [str(python_of(name)), "-I", "-m", "pip", "install", "--quiet", *arguments]
    subprocess.run(command, env=os.environ | variables, stdout=sys.stderr, check=True)


def _requirements(name: str) -> Path:
    return REQUIREMENTS / f"{name}.txt"


def _site_packages(name: str) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(CACHE / name)}))
