"""The real server, on free loopback ports."""

import os
import urllib.request
from pathlib import Path

from .process import ROOT, Process

BINARY = Path(os.environ.get("TOOLFAN_BIN") or ROOT / "target/release/toolfan").resolve()


class Server(Process):
    """Ready when it returns. `flags` go to `toolfan serve`.

    To restart one, end it and start another with `listen=old.address`. A server on port 0 keeps
    nothing, so give both the same `--data-dir` if the second is to know the first one's turns.
    """

    def __init__(self, *flags, listen="127.0.0.1:0", env=None, binary=BINARY):
        assert binary.exists(), f"{binary} is missing: run `cargo build --release`"
        ports = ["--listen", listen, "--admin-listen", "127.0.0.1:0"]
        super().__init__(binary, "serve", "--exit-with-stdin", *ports, *flags, env=env)
        self.address = self.expect("listening on ")
        self.admin_url = f"http://{self.expect('admin on ')}"
        self.url = f"{'https' if '--tls-cert-file' in flags else 'http'}://{self.address}"
        self.env = {"TOOLFAN_SERVER": self.url}

    def admin(self, path):
        """The body of a page on the admin port."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.admin_url + path) as response:
            return response.read().decode()
