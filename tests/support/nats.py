"""A real NATS server with JetStream, on a free loopback port."""

import json
import re
import socket

from .process import PATIENCE, Process, wait_until
from .scene import program


class Nats(Process):
    """Ready when it returns. `flags` go to `nats-server`."""

    def __init__(self, folder, *flags, binary="nats-server"):
        command = [program(binary), "-js", "-sd", folder, "-a", "127.0.0.1", "-p", "-1"]
        super().__init__(*command, *flags)
        wait_until(lambda: "Server is ready" in self.stderr, "NATS")
        self.address = re.search(r"client connections on (\S+)", self.stderr)[1]

    def request(self, subject, payload=b"", headers=b""):
        """The JSON that answers a message. `headers` is a whole block, from `NATS/1.0` on."""
        host, port = self.address.rsplit(":", 1)
        sizes = f"{len(headers)} {len(headers) + len(payload)}"
        verb = (
            f"HPUB {subject} answer {sizes}" if headers else f"PUB {subject} answer {len(payload)}"
        )
        opening = f'CONNECT {{"verbose":false,"headers":true}}\r\nSUB answer 1\r\n{verb}\r\n'
        with socket.create_connection((host, int(port)), PATIENCE) as link:
            link.sendall(opening.encode() + headers + payload + b"\r\n")
            with link.makefile("rb") as lines:
                head = next(line for line in lines if line.startswith((b"MSG", b"-ERR")))
                assert head.startswith(b"MSG"), head
                answer = json.loads(lines.read(int(head.split()[-1])))
        assert "error" not in answer, answer
        return answer

    def jetstream(self, operation, **body):
        """Calls JetStream's API, as in `jetstream("STREAM.INFO.name")`."""
        return self.request(f"$JS.API.{operation}", json.dumps(body).encode() if body else b"")
