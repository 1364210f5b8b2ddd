"""Puts the two things that are written in Rust into the package: the core, and the server.

TOOLFAN_CORE_BIN and TOOLFAN_BIN name ones that are built already. Cargo builds the others.
"""

import json
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# By the variable that names it.
_PACKAGES = {"TOOLFAN_CORE_BIN": "toolfan-python", "TOOLFAN_BIN": "toolfan"}
_CORE = "toolfan/_core.pyd" if os.name == "nt" else "toolfan/_core.abi3.so"


class RustHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            # A link, so that the next `cargo build` takes effect.
            link = Path(self.root, "src", _CORE)
            link.unlink(missing_ok=True)
            link.symlink_to(self._built("TOOLFAN_CORE_BIN"))
            return
        core, server = (str(self._built(name).resolve(strict=True)) for name in _PACKAGES)
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["force_include"] = {core: _CORE}
        build_data["shared_scripts"] = {server: f"toolfan{sysconfig.get_config_var('EXE')}"}
        build_data["pure_python"] = False
        build_data["tag"] = f"cp311-abi3-{platform}"

    def _built(self, variable: str) -> Path:
        if given := os.environ.get(variable):
            return Path(given).resolve()
        manifest = Path(self.root).parent.parent / "Cargo.toml"
        if not manifest.exists():
            raise RuntimeError(f"outside the toolfan repository, set {variable} to a built file")
        package = _PACKAGES[variable]
        command = ["cargo", "build", "--release", "--locked", "--package", package]
        command += ["--message-format=json-render-diagnostics", f"--manifest-path={manifest}"]
        reports = map(json.loads, subprocess.check_output(command).splitlines())
        # What was asked for is built last.
        *_, last = (report for report in reports if report["reason"] == "compiler-artifact")
        return Path(last["executable"] or last["filenames"][0])
