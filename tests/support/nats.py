"""A real NATS server with JetStream, on a free loopback port."""

import re

from .process import Process, wait_until
from .scene import program


class Nats(Process):
    """Ready when it returns. `flags` go to `nats-server`."""

    def __init__(self, folder, *flags):
        command = [program("nats-server"), "-js", "-sd", folder, "-a", "127.0.0.1", "-p", "-1"]
        super().__init__(*command, *flags)
        wait_until(lambda: "Server is ready" in self.stderr, "NATS")
        self.address = re.search(r"client connections on (\S+)", self.stderr)[1]
