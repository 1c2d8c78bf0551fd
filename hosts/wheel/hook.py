"""Fills the `mica-mpi` wheel with what `mica install` lays out, so a virtual environment is a prefix."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# A wheel cannot hold symbolic links, so each of MPI's usual commands is a script.
ALIAS = '#!/bin/bash\nexec -a {name} "$(dirname "$(readlink -f "$0")")/mica" "$@"\n'


class PrefixHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = TemporaryDirectory()
        prefix = Path(self.scratch.name)
        cargo = [os.environ.get("CARGO", "cargo"), "run", "--release", "--locked", "--"]
        try:
            subprocess.run([*cargo, "install", "--prefix", prefix], cwd=self.root, check=True)
        except FileNotFoundError:
            self.app.abort("building mica-mpi needs Rust's cargo on the PATH")

        for command in (prefix / "bin").iterdir():
            if command.is_symlink():
                command.unlink()
                command.write_text(ALIAS.format(name=shlex.quote(command.name)))
                command.chmod(0o755)
            build_data["shared_scripts"][str(command)] = command.name
        for path in prefix.rglob("*"):
            if path.is_file() and path.parent != prefix / "bin":
                build_data["shared_data"][str(path)] = str(path.relative_to(prefix))
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
