"""The server and the compose file's worker, each started as a container would be."""

import sys

import toolfan
from support.process import ROOT, Process
from support.server import BINARY, Server

COMPOSE = ROOT / "deploy/compose"


class Container(Server):
    """A server that gets these arguments and no others."""

    def __init__(self, args, env):
        Process.__init__(self, BINARY, *args, env=env)
        self.address = self.expect("listening on ")
        self.admin_url = f"http://{self.expect('admin on ')}"


def example_worker(env):
    return Process(sys.executable, COMPOSE / "worker.py", env=env)


def run_example_turn(url, **credentials):
    with toolfan.Client(url, **credentials) as client:
        client.tools(wait_for=["save_note"])
        ended = client.execute((COMPOSE / "turn.json").read_text())
    assert [(result.outcome, result.text) for result in ended.results] == [
        ("succeeded", ""),
        ("succeeded", "at noon"),
    ]
    return ended
