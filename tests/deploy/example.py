"""The server and the compose file's worker, each started as a container would be."""

import re
import subprocess
import sys

import toolfan
from support.process import ROOT, Process
from support.server import BINARY, Server

COMPOSE = ROOT / "deploy/compose"
# The Dockerfile's last stage, and the variables that it sets.
IMAGE = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2]
IMAGE_ENV = dict(pair.split("=") for pair in re.search(r"^ENV (.*)", IMAGE, re.M)[1].split())


class Container(Server):
    """A server that gets these arguments and no others."""

    def __init__(self, args, env):
        Process.__init__(self, BINARY, *args, env=env)
        self.address = self.expect("listening on ")
        self.admin_url = f"http://{self.expect('admin on ')}"


def example_worker(env):
    return Process(sys.executable, COMPOSE / "worker.py", env=env)


def command(*arguments):
    """What a `toolfan` command prints."""
    ended = subprocess.run([BINARY, *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def run_example_turn(url, key=None, **credentials):
    with toolfan.Client(url, **credentials) as client:
        client.tools(wait_for=["save_note"])
        ended = client.execute((COMPOSE / "turn.json").read_text(), idempotency_key=key)
    assert [(result.outcome, result.text) for result in ended.results] == [
        ("succeeded", ""),
        ("succeeded", "at noon"),
    ]
    return ended
