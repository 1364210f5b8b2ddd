"""A real API server on loopback, where no pod runs, and a stand-in that starts a pod's process."""

import base64
import json
import os
import re
import secrets
import socket
import subprocess
from contextlib import contextmanager

import yaml

from support.certificates import write_certificates
from support.process import ROOT, Process, wait_until
from support.scene import program

from .example import IMAGE_ENV

CHART = ROOT / "deploy/helm/toolfan"
# `helm package` of the chart at commit 1208c5a, which had no volume and no operator.
FIRST_CHART = ROOT / "tests/deploy/toolfan-0.1.0.tgz"
PRODUCTION = yaml.safe_load((CHART.parent / "production.yaml").read_text())

# Their operators are not here, so the API server takes these kinds without checking their fields.
OTHERS_KINDS = {
    "ServiceMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "ScaledObject": "keda.sh/v1alpha1",
}


def run(name, *arguments, given=None, kubeconfig=os.devnull, check=True):
    ended = subprocess.run(
        [program(name), *map(str, arguments)],
        input=json.dumps(given or {}),
        env=os.environ | {"KUBECONFIG": str(kubeconfig), "NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert not check or ended.returncode == 0, ended.stderr
    return ended


def render(values, release="toolfan"):
    """The chart's objects, by kind and name."""
    text = run("helm", "template", release, CHART, "-n", "shop", "-f", "-", given=values).stdout
    found = filter(None, yaml.safe_load_all(text))
    return {(item["kind"], item["metadata"]["name"]): item for item in found}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def api_server(folder):
    """Gives the path of its kubeconfig."""
    write_certificates(folder)
    token, port, etcd = secrets.token_hex(), free_port(), f"http://127.0.0.1:{free_port()}"
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    settings = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    kubeconfig = folder / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(json.dumps(settings))
    store = f"""--listen-client-urls={etcd} --advertise-client-urls={etcd} --unsafe-no-fsync
        --listen-peer-urls=http://127.0.0.1:0 --log-level=error"""
    api = f"""--etcd-servers={etcd} --secure-port={port} --bind-address=127.0.0.1
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens
        --tls-cert-file=server.pem --tls-private-key-file=server.key
        --service-account-key-file=client.pem --service-account-signing-key-file=client.key
        --service-account-issuer=test --service-cluster-ip-range=10.0.0.0/24"""

    def kubectl(*arguments, **options):
        return run("kubectl", *arguments, kubeconfig=kubeconfig, **options)

    with (
        Process(program("etcd"), *store.split(), cwd=folder),
        Process(program("kube-apiserver"), *api.split(), cwd=folder) as server,
    ):
        wait_until(lambda: "Serving securely" in server.stderr, "the API server", timeout=90)
        wait_until(lambda: kubectl("get", "--raw=/readyz", check=False).stdout == "ok", "readiness")
        for kind, version in OTHERS_KINDS.items():
            kubectl("create", "-f", "-", given=_definition(kind, *version.split("/")))
        kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield kubeconfig


def _definition(kind, group, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


class Namespace:
    """A new namespace, which warns of pods that are not `restricted`."""

    def __init__(self, kubeconfig):
        self.name, self._kubeconfig = f"test-{secrets.token_hex(4)}", kubeconfig
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        self.create({"kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})

    def run(self, name, *arguments, given=None):
        return run(name, "-n", self.name, *arguments, given=given, kubeconfig=self._kubeconfig)

    def install(self, values, *flags, chart=CHART):
        """Installs or upgrades, and returns the warnings."""
        arguments = ["upgrade", "-i", "toolfan", chart, "-f", "-", *flags]
        return self.run("helm", *arguments, given=values).stderr

    def notes(self):
        return self.run("helm", "get", "notes", "toolfan").stdout

    def create(self, item):
        self.run("kubectl", "create", "-f", "-", given={"apiVersion": "v1", **item})

    def create_secret(self, name, texts):
        self.create({"kind": "Secret", "metadata": {"name": name}, "stringData": texts})

    def get(self, kind, name):
        return json.loads(self.run("kubectl", "get", kind, name, "-o", "json").stdout)

    def secret(self, name):
        data = self.get("secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}


class Pod:
    """A deployment's container, with its volumes under `folder` and its paths moved there."""

    def __init__(self, namespace, name, folder):
        self.spec = namespace.get("deployment", name)["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self._namespace, self._folder = namespace, folder / name
        self.mount()
        self.args = [self.moved(argument) for argument in self.container.get("args", [])]
        env = {entry["name"]: entry["value"] for entry in self.container.get("env", [])}
        image = IMAGE_ENV if self.container["name"] == "toolfan" else {}
        self.env = {name: self.moved(value) for name, value in (image | env).items()}

    def mount(self):
        """Brings the files up to date, each in one step, as the kubelet does."""
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        self._claims = {
            mount["mountPath"]: self._claimed(claim["claimName"])
            for mount in self.container["volumeMounts"]
            if (claim := volumes[mount["name"]].get("persistentVolumeClaim"))
            and not mount.get("readOnly")
        }
        self.files = {
            f"{mount['mountPath']}/{path}": text
            for mount in self.container["volumeMounts"]
            for path, text in self._content(volumes[mount["name"]])
        }
        for path, text in self.files.items():
            file = self._folder / path.lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            (self._folder / "next").write_text(self.moved(text))
            (self._folder / "next").replace(file)

    def _claimed(self, name):
        """A folder that lasts as long as the claim does."""
        folder = self._folder.parent / self._namespace.get("pvc", name)["metadata"]["uid"]
        folder.mkdir(exist_ok=True)
        return folder

    def _content(self, volume):
        if "configMap" in volume:
            yield from self._namespace.get("configmap", volume["configMap"]["name"])["data"].items()
        for source in volume.get("projected", {}).get("sources", []):
            texts = self._namespace.secret(source["secret"]["name"])
            items = source["secret"].get("items") or [{"key": key, "path": key} for key in texts]
            yield from ((item["path"], texts[item["key"]]) for item in items)

    def moved(self, text):
        # Without a claim there, the image's folder cannot be written.
        for path, folder in ({IMAGE_ENV["TOOLFAN_DATA_DIR"]: os.devnull} | self._claims).items():
            text = text.replace(path, str(folder))
        paths = "|".join(map(re.escape, self.files))
        text = re.sub(paths, lambda path: f"{self._folder}{path[0]}", text)
        for port in self.container.get("ports", []):
            text = text.replace(f"0.0.0.0:{port['containerPort']}", "127.0.0.1:0")
        return text
