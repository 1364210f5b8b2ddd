"""What can be checked of the image and the compose file without a container engine."""

import json
import os
import re
import secrets
import shutil
from urllib.request import urlopen

import yaml

from support.nats import Nats
from support.process import Process, wait_until

from .example import COMPOSE, IMAGE, IMAGE_ENV, Container, command, example_worker, run_example_turn
from .kubernetes import run

FILE = yaml.safe_load((COMPOSE / "compose.yaml").read_text())
SERVICES = FILE["services"]


def mounted(service):
    """The files of this folder that it mounts, each with its path in the container."""
    volumes = [volume.split(":") for volume in service.get("volumes", [])]
    return [(COMPOSE / source, path) for source, path, *_ in volumes if source.startswith(".")]


def test_the_image_keeps_the_store_on_a_volume_that_only_its_user_opens():
    folder = IMAGE_ENV["TOOLFAN_DATA_DIR"]
    user, group = re.search(r"^USER (.*):(.*)", IMAGE, re.M).groups()
    # What a step changes in a folder that is already a volume may be discarded.
    before, _ = IMAGE.split(f"\nVOLUME {folder}\n")
    assert f"install -d -o {user} -g {group} -m 0700 {folder}\n" in before


def test_its_store_is_on_a_named_volume():
    folder = re.search(r"store_dir: (.*)", (COMPOSE / "nats.conf").read_text())[1]
    [volume] = FILE["volumes"]
    assert f"{volume}:{folder}" in SERVICES["nats"]["volumes"]
    assert SERVICES["nats"]["restart"] == SERVICES["toolfan"]["restart"]


def test_its_files_exist_and_its_ports_stay_on_loopback():
    files = [file for service in SERVICES.values() for file, _ in mounted(service)]
    assert len(files) == 6 and all(file.is_file() for file in files)
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)


def test_promtool_accepts_what_prometheus_is_given(tmp_path):
    for file, path in mounted(SERVICES["prometheus"]):
        shutil.copy(file, tmp_path / path.removeprefix("/etc/prometheus/"))
    assert "1 rule files" in run("promtool", "check", "config", tmp_path / "prometheus.yml").stdout


def test_the_server_and_the_worker_run_a_traced_turn_on_its_variables(tmp_path, collector):
    for name in SERVICES["toolfan"]["secrets"]:
        assert name in FILE["secrets"]
        (tmp_path / name).write_text(secrets.token_hex())
    moves = {
        "/run/secrets": str(tmp_path),
        "http://jaeger:4318": collector.http_env["OTEL_EXPORTER_OTLP_ENDPOINT"],
    }

    def variables(service):
        text = yaml.safe_dump(SERVICES[service]["environment"])
        for old, new in moves.items():
            text = text.replace(old, new)
        return yaml.safe_load(text) | {"OTEL_BSP_SCHEDULE_DELAY": "50"}

    ports = {"TOOLFAN_LISTEN": "127.0.0.1:0", "TOOLFAN_ADMIN_LISTEN": "127.0.0.1:0"}
    image = IMAGE_ENV | ports | {"TOOLFAN_DATA_DIR": tmp_path / "unused"}
    with Nats(tmp_path / "nats") as nats:
        moves["nats:4222"] = nats.address
        with Container(["serve"], image | variables("toolfan")) as server:
            moves["toolfan:50051"] = server.address
            with example_worker(variables("worker")):
                run_example_turn(server.address, token_file=tmp_path / "caller-token")
                spans = collector.ancestry(collector.span("run read_note"))
    services = [span.resource["service.name"] for span in spans]
    assert services == ["example-worker", "toolfan", "toolfan"]
    assert not image["TOOLFAN_DATA_DIR"].exists()

    # Both were killed, and only the folder of NATS is left.
    del moves["nats:4222"]
    with Nats(tmp_path / "nats") as nats:
        moves["nats:4222"] = nats.address
        with Container(["serve"], image | variables("toolfan")) as server:
            operator = ["--server", server.address, "--token-file", tmp_path / "operator-token"]
            assert json.loads(command("writes", "--json", *operator))["tool"] == "save_note"


def test_its_nats_syncs_every_message(tmp_path):
    ((config, path),) = mounted(SERVICES["nats"])
    assert SERVICES["nats"]["command"] == ["--config", path]
    (tmp_path / "nats.conf").write_text(config.read_text().replace("/data", str(tmp_path)))
    flags = ["--config", tmp_path / "nats.conf", "-a", "127.0.0.1", "-p", "-1", "-m", "-1"]
    with Process(os.environ["CURRENT_NATS_BIN"], *flags) as nats:
        wait_until(lambda: "Server is ready" in nats.stderr, "NATS")
        port = re.search(r"http monitor on \S+:(\d+)", nats.stderr)[1]
        with urlopen(f"http://127.0.0.1:{port}/jsz") as response:
            assert json.load(response)["config"]["sync_always"]
