"""Fills the wheel with what `make install` installs, so that pip lays it out under the environment's prefix."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def install_into(prefix: Path, source: str) -> None:
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        sys.exit(f"ncclguard needs Linux on x86_64 or aarch64, and this is {platform.system()} on {platform.machine()}")
    if shutil.which("make") is None:
        sys.exit("building ncclguard needs GNU make and g++ 12 or later, and make was not found. A wheel needs neither")
    # pip's isolation works through PYTHONPATH, and is not meant for the Pythons that the build starts.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = ["make", "wheel-files", f"PREFIX={prefix}", "DESTDIR=", f"PYTHON={sys.executable}"]
    if subprocess.run(command, cwd=source, env=environment, close_fds=False, check=False).returncode != 0:
        sys.exit("building ncclguard failed; the lines above say why, and docs/install.md says what it needs")


class MakeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.staging = tempfile.TemporaryDirectory(prefix="ncclguard-wheel-")
        prefix = Path(self.staging.name)
        install_into(prefix, self.root)
        # Only `make wheel` may promise more than the machine that built it.
        build_data["tag"] = "py3-none-" + os.environ.get("WHEEL_PLATFORM", f"linux_{platform.machine()}")
        build_data["pure_python"] = False
        for path in sorted(filter(Path.is_file, prefix.rglob("*"))):
            if path.parent == prefix / "bin":
                build_data["shared_scripts"][str(path)] = path.name
            else:
                build_data["shared_data"][str(path)] = str(path.relative_to(prefix))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()
