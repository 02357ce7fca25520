"""Compiles the binaries into the wheel. Hatchling calls this, for `make wheel` and for pip."""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BINARIES = ("troupe", "troupe-actor", "troupe-engine", "troupe-learner")


class CargoHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        """The compiler needs torch's headers and libraries."""
        if self._has_torch():
            return []
        return [each for each in self.metadata.core.dependencies if each.startswith("torch=")]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        if shutil.which("cargo") is None:
            raise SystemExit("building Troupe needs Rust's `cargo`, which is not on PATH")
        target = Path(self.root, os.environ.get("CARGO_TARGET_DIR", "target"))
        command = ["cargo", "build", "--release", "--workspace", "--locked", "--bins"]
        variables = os.environ | self._variables()
        subprocess.run(
            [*command, f"--target-dir={target}"], cwd=self.root, env=variables, check=True
        )

        self._stripped = tempfile.TemporaryDirectory()
        for name in BINARIES:
            program = Path(self._stripped.name, name)
            subprocess.run(["strip", "-o", program, target / "release" / name], check=True)
            build_data["shared_scripts"][str(program)] = name
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, *_: object) -> None:
        if version != "editable":
            self._stripped.cleanup()

    def _has_torch(self) -> bool:
        return "LIBTORCH" in os.environ or Path(self.root, ".venv/libtorch/torch").exists()

    def _variables(self) -> dict[str, str]:
        if self._has_torch():
            return {}
        torch = importlib.util.find_spec("torch")
        if torch is None or torch.origin is None:
            raise SystemExit(
                "building Troupe needs torch: install it, or set LIBTORCH to its folder"
            )
        # pip's folders are temporary, so the binaries must remember none of them.
        forget = {"TROUPE_FORGET_TORCH": "1", "TROUPE_VENV_PYTHON": ""}
        return {"LIBTORCH": str(Path(torch.origin).parent), **forget}
