"""The chart on a real API server, and the real binary under what the chart has put there."""

import json
import secrets
import urllib.error
from contextlib import contextmanager, suppress

import pytest

import toolfan
from support.certificates import write_certificates
from support.nats import Nats
from support.process import wait_until
from support.scene import sample

from .example import Container, example_worker, run_example_turn
from .kubernetes import PRODUCTION, Namespace, Pod, api_server

WORKERS = {"workers": {"notes": {"image": "example-worker"}}}


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as path:
        yield path


@pytest.fixture
def namespace(kubeconfig):
    return Namespace(kubeconfig)


def passes(server, pod, probe):
    request = pod.container[probe]["httpGet"]
    assert {"name": request["port"], "containerPort": 9464, "protocol": "TCP"} in (
        pod.container["ports"]
    )
    with suppress(urllib.error.HTTPError):
        return bool(server.admin(request["path"]))
    return False


@contextmanager
def started(pod):
    with Container(pod.args, pod.env) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            wait_until(lambda probe=probe: passes(server, pod, probe), probe)
        yield server


def worker_of(namespace, pod, server, collector):
    service = namespace.get("service", "toolfan")["spec"]["ports"][0]["port"]
    url = pod.env["TOOLFAN_SERVER"].replace(f"toolfan.{namespace.name}.svc:{service}", "{}")
    assert "{}" in url
    moved = {"TOOLFAN_SERVER": url.format(server.address)}
    return example_worker(pod.env | moved | collector.http_env)


def test_it_installs_and_upgrades_without_a_warning_and_keeps_its_tokens(namespace):
    assert namespace.install({}) == ""
    tokens = namespace.secret("toolfan-tokens")
    assert tokens["caller-token"] != tokens["worker-token"]
    assert namespace.install(PRODUCTION | {"tokens": {}}) == ""
    assert namespace.get("hpa", "toolfan")["spec"]["minReplicas"] == 3
    assert namespace.secret("toolfan-tokens") == tokens
    assert namespace.install({}) == ""
    assert namespace.secret("toolfan-tokens") == tokens


def test_an_unsafe_pod_would_be_warned_of(namespace):
    volumes = [{"name": "node", "hostPath": {"path": "/srv"}}]
    assert "would violate PodSecurity" in namespace.install({"volumes": volumes})


def test_the_default_pod_passes_its_probes_and_a_turn_and_drains(namespace, tmp_path, collector):
    namespace.install(WORKERS)
    pod, worker = (Pod(namespace, name, tmp_path) for name in ("toolfan", "toolfan-w-notes"))
    tokens = namespace.secret("toolfan-tokens")
    assert list(worker.files.values()) == [tokens["worker-token"]]
    with started(pod) as server, worker_of(namespace, worker, server, collector):
        run_example_turn(server.address, token=tokens["caller-token"])
        with pytest.raises(toolfan.Refused):
            run_example_turn(server.address)
        assert sample(server, "toolfan_held_limit_bytes") == 2**30 / 4

        server.terminate()
        wait_until(lambda: not passes(server, pod, "readinessProbe"), "readiness to fail")
        assert passes(server, pod, "livenessProbe")
        assert server.wait(pod.spec["terminationGracePeriodSeconds"]) == 0


def test_tokens_rotate_as_the_manual_says(namespace, tmp_path, collector):
    def patch(texts):
        change = json.dumps({"stringData": texts})
        namespace.run("kubectl", "patch", "secret", "toolfan-tokens", "-p", change)
        pod.mount()
        worker.mount()

    def admits(token):
        with suppress(toolfan.Refused), toolfan.Client(server.address, token=token) as client:
            return client.tools() is not None
        return False

    namespace.install(WORKERS)
    pod, worker = (Pod(namespace, name, tmp_path) for name in ("toolfan", "toolfan-w-notes"))
    roles = ("caller", "worker")
    old = {role: namespace.secret("toolfan-tokens")[f"{role}-token"] for role in roles}
    new = {role: secrets.token_hex() for role in roles}
    with started(pod) as server, worker_of(namespace, worker, server, collector):
        run_example_turn(server.address, token=old["caller"])
        patch({f"{role}-tokens": f"{old[role]}\n{new[role]}" for role in roles})
        wait_until(lambda: admits(new["caller"]), "the new token")
        run_example_turn(server.address, token=old["caller"])
        patch({f"{role}-token": new[role] for role in roles})
        patch({f"{role}-tokens": new[role] for role in roles})
        wait_until(lambda: not admits(old["caller"]), "the old token to end")
        wait_until(lambda: server.stderr.count("worker joined") == 2, "the worker to return")
        run_example_turn(server.address, token=new["caller"])

    rotated = namespace.secret("toolfan-tokens")
    namespace.install(WORKERS)
    assert namespace.secret("toolfan-tokens") == rotated


def test_production_replicas_serve_over_mutual_tls_and_nats(namespace, tmp_path, collector):
    write_certificates(tmp_path)
    ca, caller, working, password = (
        (tmp_path / "ca.pem").read_text(),
        *map(secrets.token_hex, [16] * 3),
    )
    for secret, name in (("toolfan-tls", "server"), ("notes-tls", "client")):
        pair = [(tmp_path / f"{name}.{kind}").read_text() for kind in ("pem", "key")]
        namespace.create_secret(secret, {"tls.crt": pair[0], "tls.key": pair[1], "ca.crt": ca})
    namespace.create_secret("toolfan-nats", {"token": password, "ca.crt": ca})
    namespace.create_secret(
        "toolfan-access",
        {"caller-tokens": caller, "worker-tokens": working, "worker-token": working},
    )
    tls = ["--tls", "--tlscert", tmp_path / "server.pem", "--tlskey", tmp_path / "server.key"]
    with Nats(tmp_path / "nats", "--auth", password, *tls) as nats:
        values = PRODUCTION | {
            "nats": PRODUCTION["nats"] | {"url": f"tls://{nats.address}"},
            "tls": PRODUCTION["tls"] | {"requireClientCertificate": True},
            "env": [{"name": name, "value": value} for name, value in collector.http_env.items()],
            "workers": {"notes": {"image": "example-worker", "tlsSecretName": "notes-tls"}},
        }
        assert namespace.install(values) == ""
        pod, worker = (Pod(namespace, name, tmp_path) for name in ("toolfan", "toolfan-w-notes"))
        assert (tmp_path / "server.key").read_text() not in worker.files.values()
        with (
            started(pod) as one,
            started(pod) as other,
            worker_of(namespace, worker, other, collector),
        ):
            run_example_turn(
                f"https://{one.address}",
                token=caller,
                ca_file=tmp_path / "ca.pem",
                cert_file=tmp_path / "client.pem",
                key_file=tmp_path / "client.key",
            )
            assert sample(one, "toolfan_nats_connected") == 1
            assert "render_report" in one.admin("/metrics")
