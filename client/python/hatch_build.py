"""Puts the server binary into the wheel: the one at TOOLFAN_BIN, or else one that cargo builds."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ServerBinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        binary = Path(os.environ.get("TOOLFAN_BIN") or self._cargo_build()).resolve(strict=True)
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["shared_scripts"] = {str(binary): f"toolfan{sysconfig.get_config_var('EXE')}"}
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"

    def _cargo_build(self) -> str:
        manifest = Path(self.root).parent.parent / "server" / "Cargo.toml"
        if not manifest.exists():
            raise RuntimeError("outside the toolfan repository, set TOOLFAN_BIN to a server binary")
        command = ["cargo", "build", "--release", "--locked", "--bin", "toolfan"]
        command += ["--message-format=json-render-diagnostics", f"--manifest-path={manifest}"]
        reports = map(json.loads, subprocess.check_output(command).splitlines())
        return next(str(report["executable"]) for report in reports if report.get("executable"))
