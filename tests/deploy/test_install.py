"""The chart on a real API server, and the real binary under what the chart has put there."""

import json
import re
import secrets
import urllib.error
from contextlib import contextmanager, suppress

import pytest

import toolfan
from support.certificates import write_certificates
from support.nats import Nats
from support.process import wait_until
from support.scene import sample

from .example import Container, command, example_worker, run_example_turn
from .kubernetes import FIRST_CHART, PRODUCTION, Namespace, Pod, api_server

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


def noted_command(namespace):
    """The arguments with which the notes list the writes in doubt."""
    return re.search(r"toolfan (writes --in-doubt .*)", namespace.notes())[1].split()


def ledger(namespace, pod, server):
    """The tools of all writes, by the notes' command without its filter."""
    arguments = [*map(pod.moved, noted_command(namespace)), "--json", "--server", server.address]
    assert command(*arguments) == ""
    arguments.remove("--in-doubt")
    return [json.loads(line)["tool"] for line in command(*arguments).splitlines()]


def strategy(namespace):
    return namespace.get("deployment", "toolfan")["spec"]["strategy"]


def test_it_installs_and_upgrades_without_a_warning_and_keeps_its_tokens(namespace):
    assert namespace.install({}) == ""
    tokens = namespace.secret("toolfan-tokens")
    assert len({tokens[f"{role}-token"] for role in ("caller", "worker", "operator")}) == 3
    assert namespace.install(PRODUCTION | {"tokens": {}}) == ""
    assert namespace.get("hpa", "toolfan")["spec"]["minReplicas"] == 3
    assert namespace.secret("toolfan-tokens") == tokens
    assert namespace.install({}) == ""
    assert namespace.secret("toolfan-tokens") == tokens


@pytest.mark.parametrize(
    ("installed", "upgraded"),
    [
        ("--server-side=true", "--server-side=true"),
        ("--server-side=false", "--server-side=false"),  # As Helm 3 does.
        ("--server-side=false", "--server-side=true"),
        ("--server-side=true", "--reuse-values"),
    ],
)
def test_it_upgrades_from_the_first_chart_and_rolls_back(namespace, tmp_path, installed, upgraded):
    namespace.install(WORKERS, installed, chart=FIRST_CHART)
    tokens, rolling = namespace.secret("toolfan-tokens"), strategy(namespace)
    assert namespace.install(WORKERS, upgraded) == ""
    assert strategy(namespace) == {"type": "Recreate"}
    assert tokens.items() < namespace.secret("toolfan-tokens").items()
    claim = namespace.get("pvc", "toolfan-data")
    assert claim["spec"]["resources"]["requests"] == {"storage": "16Gi"}
    pod = Pod(namespace, "toolfan", tmp_path)
    with started(pod) as server:
        assert ledger(namespace, pod, server) == []

    namespace.run("helm", "rollback", "toolfan")
    assert strategy(namespace) == rolling
    assert namespace.get("pvc", "toolfan-data") == claim


def test_keys_and_the_ledger_outlive_the_pod_and_the_release(namespace, tmp_path, collector):
    turn_ids = set()
    for _ in range(2):
        assert namespace.install(WORKERS) == ""
        pod, worker = (Pod(namespace, name, tmp_path) for name in ("toolfan", "toolfan-w-notes"))
        token = namespace.secret("toolfan-tokens")["caller-token"]
        with started(pod) as server, worker_of(namespace, worker, server, collector):
            turn_ids.add(run_example_turn(server.address, key="once", token=token).id)
            assert ledger(namespace, pod, server) == ["save_note"]
        namespace.run("helm", "uninstall", "toolfan")
        assert "deletionTimestamp" not in namespace.get("pvc", "toolfan-data")["metadata"]
    assert len(turn_ids) == 1


def test_without_persistence_it_starts_empty_and_says_so(namespace, tmp_path, collector):
    assert namespace.install(WORKERS | {"persistence": {"enabled": False}}) == ""
    assert "can run its writes twice" in namespace.notes()
    pod, worker = (Pod(namespace, name, tmp_path) for name in ("toolfan", "toolfan-w-notes"))
    token = namespace.secret("toolfan-tokens")["caller-token"]
    with started(pod) as server, worker_of(namespace, worker, server, collector):
        run_example_turn(server.address, token=token)
        assert ledger(namespace, pod, server) == ["save_note"]
    with started(pod) as server:
        assert ledger(namespace, pod, server) == []


def test_an_existing_secret_needs_no_operator(namespace, tmp_path):
    caller, working, operator = (secrets.token_hex() for _ in range(3))
    namespace.create_secret("mine", {"caller-tokens": caller, "worker-tokens": working})
    namespace.install({"tokens": {"existingSecret": "mine"}})
    assert "set tokens.existingHasOperator" in namespace.notes()
    pod = Pod(namespace, "toolfan", tmp_path)
    with started(pod) as server, toolfan.Client(server.address, token=caller) as client:
        assert client.tools() is not None

    added = json.dumps({"stringData": {"operator-tokens": operator, "operator-token": operator}})
    namespace.run("kubectl", "patch", "secret", "mine", "-p", added)
    namespace.install({"tokens": {"existingSecret": "mine", "existingHasOperator": True}})
    pod = Pod(namespace, "toolfan", tmp_path)
    with started(pod) as server:
        assert ledger(namespace, pod, server) == []


@pytest.mark.parametrize("is_mutual", [False, True])
def test_the_command_in_the_notes_works_over_tls(namespace, tmp_path, monkeypatch, is_mutual):
    write_certificates(tmp_path)
    files = {"tls.crt": "server.pem", "tls.key": "server.key", "ca.crt": "ca.pem"}
    texts = {key: (tmp_path / name).read_text() for key, name in files.items()}
    namespace.create_secret("tls", texts)
    namespace.install({"tls": {"secretName": "tls", "requireClientCertificate": is_mutual}})
    monkeypatch.chdir(tmp_path)
    for name, noted in (("client.pem", "tls.crt"), ("client.key", "tls.key"), ("ca.pem", "ca.crt")):
        (tmp_path / name).rename(noted)
    (tmp_path / "operator-token").write_text(namespace.secret("toolfan-tokens")["operator-token"])
    pod, service = Pod(namespace, "toolfan", tmp_path), f"toolfan.{namespace.name}.svc:50051"
    with started(pod) as server:
        noted = [pod.moved(it).replace(service, server.address) for it in noted_command(namespace)]
        assert f"https://{server.address}" in noted
        assert command(*noted, "--json") == ""


def test_an_unsafe_pod_would_be_warned_of(namespace):
    volumes = [{"name": "node", "hostPath": {"path": "/srv"}}]
    assert "would violate PodSecurity" in namespace.install({"volumes": volumes})


def test_the_default_pod_passes_its_probes_and_a_turn_and_exits(namespace, tmp_path, collector):
    namespace.install(WORKERS)
    pod, worker = (Pod(namespace, name, tmp_path) for name in ("toolfan", "toolfan-w-notes"))
    tokens = namespace.secret("toolfan-tokens")
    assert list(worker.files.values()) == [tokens["worker-token"]]
    with started(pod) as server, worker_of(namespace, worker, server, collector):
        run_example_turn(server.address, token=tokens["caller-token"])
        with pytest.raises(toolfan.Refused):
            run_example_turn(server.address)
        assert sample(server, "toolfan_held_limit_bytes") == 2**30 / 4

        # Its successor waits for it, and so do the callers.
        server.terminate()
        assert server.wait(timeout=4) == 0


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
    ca, caller, working, operator, password = (
        (tmp_path / "ca.pem").read_text(),
        *map(secrets.token_hex, [16] * 4),
    )
    for secret, name in (("toolfan-tls", "server"), ("notes-tls", "client")):
        pair = [(tmp_path / f"{name}.{kind}").read_text() for kind in ("pem", "key")]
        namespace.create_secret(secret, {"tls.crt": pair[0], "tls.key": pair[1], "ca.crt": ca})
    namespace.create_secret("toolfan-nats", {"token": password, "ca.crt": ca})
    namespace.create_secret(
        "toolfan-access",
        {"caller-tokens": caller, "worker-tokens": working, "worker-token": working}
        | {"operator-tokens": operator, "operator-token": operator},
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

            one.terminate()
            wait_until(lambda: not passes(one, pod, "readinessProbe"), "readiness to fail")
            assert passes(one, pod, "livenessProbe")
            assert one.wait(pod.spec["terminationGracePeriodSeconds"]) == 0
