"""What the manual says that NATS must allow, on the oldest NATS that it names and a current one."""

import json
import os
import re
import secrets
from contextlib import contextmanager
from urllib.request import urlopen

import pytest

import toolfan
from support.process import ROOT, Process, wait_until
from support.scene import program, serving
from support.server import Server

from .example import command

MIB = 2**20
FIRST_ROOM = {
    "toolfan_record_default": 320 * MIB,
    "toolfan_outputs_default": 128 * MIB,
    "toolfan_ledger_default": 64 * MIB,
    "toolfan_conversations": 64 * MIB,
}
PERMISSIONS = re.search(r"^permissions.*?^}", (ROOT / "docs/deploy.md").read_text(), re.M | re.S)[0]


class LimitedNats(Process):
    """Has only so much disk, no memory for streams, and a user with the manual's permissions."""

    def __init__(self, binary, folder, disk):
        password = secrets.token_hex()
        (folder / "nats.conf").write_text(f"""
            jetstream {{ store_dir: "{folder}", max_file_store: {disk}, max_memory_store: 0 }}
            authorization {{ users: [{{ user: toolfan, password: "{password}", {PERMISSIONS} }}] }}
        """)
        flags = ["--config", folder / "nats.conf", "-a", "127.0.0.1", "-p", "-1", "-m", "-1"]
        super().__init__(binary, *flags)
        wait_until(lambda: "Server is ready" in self.stderr, "NATS")
        address = re.search(r"client connections on (\S+)", self.stderr)[1]
        self.url = f"nats://toolfan:{password}@{address}"
        self._monitor = re.search(r"http monitor on \S+:(\d+)", self.stderr)[1]

    def streams(self):
        with urlopen(f"http://127.0.0.1:{self._monitor}/jsz?streams=1&config=1") as response:
            [account] = json.load(response)["account_details"]
        return {stream["name"]: stream for stream in account["stream_detail"]}

    def room(self):
        return {name: stream["config"]["max_bytes"] for name, stream in self.streams().items()}


@pytest.fixture(params=["oldest", "current"])
def binary(request):
    return program("nats-server") if request.param == "oldest" else os.environ["CURRENT_NATS_BIN"]


@contextmanager
def writing(server):
    """Gives a function that runs a keyed write with a result of so many bytes."""
    worker = toolfan.Worker(server.url)

    @worker.write
    def fill(size: int) -> str:
        """Return so many characters. They are random, since equal outputs share their room."""
        return secrets.token_hex(size)[:size]

    def write(size):
        call = {"type": "tool_use", "id": "toolu_1", "name": "fill", "input": {"size": size}}
        [result] = client.execute([call], idempotency_key=secrets.token_hex()).results
        assert result.outcome == "succeeded"

    with serving(server, worker), toolfan.Client(server.url) as client:
        yield write


def test_the_first_room_and_the_permissions_suffice_to_read_and_trim_the_ledger(binary, tmp_path):
    def ledger():
        return nats.streams()["toolfan_ledger_default"]["state"]

    with LimitedNats(binary, tmp_path, sum(FIRST_ROOM.values())) as nats:
        with Server("--nats", nats.url) as server, writing(server) as write:
            write(1)
            assert nats.room() == FIRST_ROOM
            assert json.loads(command("writes", "--json", "--server", server.url))["tool"] == "fill"
            assert ledger()["consumer_count"] == 0 < ledger()["messages"]
        with Server("--nats", nats.url, "--ledger-retention", "1s"):
            wait_until(lambda: ledger()["messages"] == 0, "the ledger to be trimmed")
        assert "Violation" not in nats.stderr


def test_a_replica_is_not_ready_without_that_room(binary, tmp_path):
    with (
        LimitedNats(binary, tmp_path, max(FIRST_ROOM.values()) - MIB) as nats,
        Server("--nats", nats.url) as server,
    ):
        wait_until(lambda: "insufficient storage" in server.stderr, "the reason")
        with pytest.raises(OSError, match="503"):
            server.admin("/readyz")


@pytest.mark.parametrize("spare", [0, 128 * MIB], ids=["full", "roomy"])
def test_a_stream_doubles_if_nats_has_room_and_writes_go_on_if_not(binary, tmp_path, spare):
    with (
        LimitedNats(binary, tmp_path, sum(FIRST_ROOM.values()) + spare) as nats,
        Server("--nats", nats.url, "--max-text-bytes", "8MiB") as server,
        writing(server) as write,
    ):
        for _ in range(17):
            write(4 * MIB)
        if spare:
            wait_until(lambda: nats.room()["toolfan_outputs_default"] == 256 * MIB, "more room")
        else:
            wait_until(lambda: "no more room" in server.stderr, "the warning")
        write(1)
