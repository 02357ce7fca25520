"""Digests of an env's code, by which a learner can tell that its actors run the same task."""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path


def of_modules(named: Iterable[str], folders: list[str]) -> dict[str, str]:
    """Covers the `named` modules, and all that have been imported from the user's `folders`."""
    always = set(named)
    digests = {}
    for name, module in list(sys.modules.items()):
        # A lazy module would import something on being asked for an attribute.
        file = getattr(module, "__dict__", {}).get("__file__")
        is_source = isinstance(file, str) and file.endswith(".py")
        if is_source and (name in always or _is_users(file, tuple(folders))):
            digests[f"module {name}"] = _digest(file)
    return {name: digest for name, digest in digests.items() if digest}


@functools.cache
def _is_users(file: str, folders: tuple[str, ...]) -> bool:
    path = Path(file)
    # The folder of a config may well hold a virtual environment, or a whole Python.
    is_installed = any(part.endswith("-packages") for part in path.parts) or path.is_relative_to(
        Path(sys.base_prefix, "lib")
    )
    return not is_installed and any(map(path.is_relative_to, folders))


@functools.cache
def _digest(file: str) -> str:
    """Cached, since a later edit does not change the code that this process runs."""
    try:
        source = Path(file).read_bytes()
    except OSError:  # It is inside an archive.
        return ""
    return hashlib.sha256(source.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")).hexdigest()
