"""What the chart makes of its values, and which it refuses."""

import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import toolfan
from support.process import wait_until
from support.prometheus import Prometheus
from support.scene import CHART_FILES, narrow, serving, turn

from .kubernetes import CHART, PRODUCTION, render, run

SCALED = {"image": "tools", "scaleOnQueue": {"tools": ["a"], "callsPerWorker": 1, "maxReplicas": 2}}
NATS = {"nats": {"url": "nats://nats"}}
IN_MEMORY = {"persistence": {"enabled": False}}


def settings(objects):
    return tomllib.loads(objects["ConfigMap", "toolfan"]["data"]["toolfan.toml"])


def pod(objects, name="toolfan"):
    return objects["Deployment", name]["spec"]["template"]


def store_limits(objects):
    return [settings(objects).get(f"max_{part}_bytes") for part in ("record", "output", "ledger")]


def claims(objects):
    """The names of those that the chart makes, and of those that the server mounts."""
    volumes = [volume.get("persistentVolumeClaim") for volume in pod(objects)["spec"]["volumes"]]
    made = [name for kind, name in objects if kind == "PersistentVolumeClaim"]
    return made, [volume["claimName"] for volume in volumes if volume]


@pytest.mark.parametrize("values", [{}, PRODUCTION], ids=["default", "production"])
def test_it_passes_helm_lint(values):
    run("helm", "lint", "--strict", CHART, "-f", "-", given=values)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"replicaCount": 2}, "needs nats.url"),
        ({"autoscaling": {"enabled": True}}, "needs nats.url"),
        ({"replicas": 2}, "'replicas'"),
        ({"tls": {"secret": "mine"}}, "'secret'"),
        ({"workers": {"orders": {}}}, "'image'"),
        ({"workers": {"Not_A_Name": {"image": "tools"}}}, "Not_A_Name"),
        ({"resources": {"limits": {"memory": None}}}, "memory"),
        ({"resources": {"limits": {"memory": "512m"}}}, "memory"),
        ({"resources": {"limits": {"memory": "64Mi"}}}, "at least 128Mi"),
        ({"settings": {"drain_timeout": "10m"}}, "drain_timeout"),
        ({"settings": {"data_dir": "/tmp"}}, "data_dir"),
        ({"persistence": {"size": "16GB"}}, "persistence/size"),
        ({"persistence": {"size": "16Mi"}}, "at least 256Mi"),
        ({"nats": {"url": "nats://me:password@nats"}}, "nats/url"),
        ({"nats": {"url": "nats://nats", "keys": {"token": "token"}}}, "needs nats.secretName"),
        ({"nats": {"url": "nats://nats", "secretName": "mine"}}, "needs nats.keys"),
        ({"tls": {"requireClientCertificate": True}}, "needs tls.secretName"),
        ({"workers": {"orders": SCALED}}, "needs monitoring.serviceMonitor"),
    ],
    ids=str,
)
def test_it_refuses_values_that_cannot_work(values, reason):
    ended = run("helm", "template", CHART, "-f", "-", given=values, check=False)
    assert ended.returncode != 0 and reason in ended.stderr


@pytest.mark.parametrize(
    ("memory", "size"), [("512Mi", 2**29), ("1.5Gi", 3 * 2**29), ("2G", 2e9), (2**33, 2**33)]
)
def test_byte_limits_follow_the_memory_limit(memory, size):
    objects = render(IN_MEMORY | {"resources": {"limits": {"memory": memory}}})
    assert settings(objects)["max_held_bytes"] == size / 4
    assert store_limits(objects) == [size / 8, size / 16, size / 16]


def test_the_limits_of_the_store_follow_its_volume():
    assert store_limits(render({})) == [8 << 30, 1 << 30, 4 << 30]
    assert store_limits(render({"persistence": {"size": "1Gi"}})) == [2**29, 2**26, 2**28]
    assert store_limits(render(NATS)) == [None] * 3


def test_a_lone_server_has_a_volume_that_it_can_write_and_leaves_at_once():
    objects = render({})
    assert claims(objects) == (["toolfan-data"], ["toolfan-data"])
    assert "storageClassName" not in objects["PersistentVolumeClaim", "toolfan-data"]["spec"]
    assert objects["Deployment", "toolfan"]["spec"]["strategy"] == {"type": "Recreate"}
    assert settings(objects)["shutdown_delay"] == "0s"
    spec = pod(objects)["spec"]
    assert spec["securityContext"]["fsGroup"] == spec["securityContext"]["runAsGroup"]
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_the_claim_can_be_described_or_brought():
    objects = render({"persistence": {"size": "100Gi", "storageClass": "fast"}})
    spec = objects["PersistentVolumeClaim", "toolfan-data"]["spec"]
    assert (spec["storageClassName"], spec["resources"]["requests"]["storage"]) == ("fast", "100Gi")
    assert claims(render({"persistence": {"existingClaim": "mine"}})) == ([], ["mine"])


@pytest.mark.parametrize("values", [NATS, IN_MEMORY], ids=["nats", "memory"])
def test_a_server_without_a_volume_rolls(values):
    objects = render(values)
    assert claims(objects) == ([], [])
    assert objects["Deployment", "toolfan"]["spec"]["strategy"]["type"] == "RollingUpdate"
    assert settings(objects)["shutdown_delay"] == "5s"


def test_the_grace_period_follows_the_drain_time():
    objects = render({"shutdown": {"delaySeconds": 0, "drainSeconds": 600}})
    found = settings(objects)
    assert (found["shutdown_delay"], found["drain_timeout"]) == ("0s", "600s")
    assert pod(objects)["spec"]["terminationGracePeriodSeconds"] == 610
    assert pod(render(NATS))["spec"]["terminationGracePeriodSeconds"] == 5 + 90 + 10
    assert pod(render({}))["spec"]["terminationGracePeriodSeconds"] == 90 + 10


def test_settings_arrive_as_written_and_restart_the_pods():
    given = {"max_held_bytes": 10**10, "admin_hosts": ["a", "b"], "trace_url": 'http://a/"<\\\n'}
    objects = render({"settings": given})
    assert given.items() <= settings(objects).items()
    assert pod(objects)["metadata"] != pod(render({}))["metadata"] == pod(render({}))["metadata"]


def test_selectors_pick_the_server_and_leave_out_its_workers():
    objects = render(PRODUCTION)

    def picked(selector, kind="Deployment"):
        return [
            name
            for (found, name), item in objects.items()
            if found == kind
            and selector.items() <= item["spec"].get("template", item)["metadata"]["labels"].items()
        ]

    def spec(kind, name="toolfan"):
        return objects[kind, name]["spec"]

    assert picked(spec("Service")["selector"]) == ["toolfan"]
    assert picked(spec("Service", "toolfan-admin")["selector"]) == ["toolfan"]
    assert picked(spec("PodDisruptionBudget")["selector"]["matchLabels"]) == ["toolfan"]
    assert picked(spec("NetworkPolicy")["podSelector"]["matchLabels"]) == ["toolfan"]
    assert picked(spec("ServiceMonitor")["selector"]["matchLabels"], "Service") == ["toolfan-admin"]
    workers = spec("NetworkPolicy")["ingress"][0]["from"][0]["podSelector"]["matchLabels"]
    assert picked(workers) == ["toolfan-w-orders", "toolfan-w-reports"]
    assert "replicas" not in spec("Deployment") | spec("Deployment", "toolfan-w-reports")


def test_an_empty_list_of_peers_admits_nobody():
    objects = render({"networkPolicy": {"grpcFrom": [], "adminFrom": []}})
    [rule] = objects["NetworkPolicy", "toolfan"]["spec"]["ingress"]
    assert (rule["ports"], len(rule["from"])) == ([{"port": "grpc"}], 1)


def test_long_release_names_stay_legal_and_apart():
    values = {"workers": {"w" * 24: {"image": "tools"}}}
    one, other = ({name for _, name in render(values, "r" * 52 + end)} for end in "ab")
    assert max(map(len, one)) <= 63 and not one & other


def test_it_ships_the_alerts_and_the_dashboard_unchanged():
    objects = render(PRODUCTION)
    alerts = yaml.safe_load((CHART_FILES / "alerts.yaml").read_text())
    assert objects["PrometheusRule", "toolfan"]["spec"] == alerts
    dashboard = objects["ConfigMap", "toolfan-dashboard"]["data"]["toolfan.json"]
    assert dashboard.strip() == (CHART_FILES / "dashboard.json").read_text().strip()


def test_the_query_that_scales_workers_counts_their_calls(server, tmp_path):
    scaled = SCALED | {"scaleOnQueue": SCALED["scaleOnQueue"] | {"tools": ["crawl", "gate"]}}
    objects = render(PRODUCTION | {"workers": {"narrow": scaled}})
    [trigger] = objects["ScaledObject", "toolfan-w-narrow"]["spec"]["triggers"]
    opened = threading.Event()
    with (
        serving(server, narrow(server, opened)),
        toolfan.Client(server.url) as client,
        ThreadPoolExecutor() as pool,
        # The labels that the Prometheus Operator gives a Service's series.
        Prometheus(tmp_path, [server], namespace="shop", job="toolfan-admin") as prometheus,
    ):
        query = trigger["metadata"]["query"]
        pool.submit(client.execute, turn(*["gate"] * 5))
        wait_until(lambda: prometheus.query(query) == [({}, 5)], "five calls")
        opened.set()
        wait_until(lambda: prometheus.query(query) == [({}, 0)], "no call")
