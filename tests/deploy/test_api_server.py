"""The chart against a real kube-apiserver. No node is behind it, so pods are admitted and never run."""

import json
import secrets
import ssl

import httpx
import pytest
from deploy.tools import CHART, helm, output, pods, render, tool
from deploy.value_sets import VALUE_SETS
from services import Services, free_port, program, until

# Stand-ins that take any spec. The real definitions come with the Prometheus Operator and with KEDA.
CUSTOM_KINDS = [
    ("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
    ("keda.sh", "v1alpha1", "ScaledObject"),
]


def start_api_server(services, token):
    folder, (clients, peers, port) = services.folder, (free_port() for _ in range(3))
    store = f"http://127.0.0.1:{clients}"
    etcd = [tool("etcd"), f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    services.start("etcd", [*etcd, f"--listen-client-urls={store}", f"--advertise-client-urls={store}"])
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    output(program("openssl"), "req", "-x509", "-nodes", *subject, "-keyout", key, "-out", certificate)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    options = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",  # the others refuse a loopback address
        "secure-port": port,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens.csv",
        "service-account-issuer": "test",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.96.0.0/24",
    }
    services.start("api", [tool("kube-apiserver"), *(f"--{name}={value}" for name, value in options.items())])
    return f"https://127.0.0.1:{port}", str(certificate)


class Cluster:
    def __init__(self, services):
        token = secrets.token_hex()
        url, certificate = start_api_server(services, token)
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=certificate),
            timeout=60,
            trust_env=False,
        )
        self._folder, self._config = services.folder, services.folder / "kubeconfig"
        settings = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": certificate}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._config.write_text(json.dumps(settings))
        until(lambda: self.http.get("/readyz").is_success, 120)

    def create(self, path, name, labels=None, **fields):
        self.http.post(path, json={"metadata": {"name": name, "labels": labels}} | fields).raise_for_status()

    def define(self, group, version, kind):
        plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        versions = [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        }
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", f"{plural}.{group}", spec=spec)
        until(lambda: self.http.get(f"/apis/{group}/{version}/{plural}").is_success)

    def helm(self, *arguments, values=None):
        return helm(*arguments, "--namespace", self.namespace, values=values, kubeconfig=self._config)

    def enter(self, namespace, level="privileged"):
        self.namespace, self.core = namespace, f"/api/v1/namespaces/{namespace}"
        self.create("/api/v1/namespaces", namespace, {"pod-security.kubernetes.io/enforce": level})
        self.create(f"{self.core}/serviceaccounts", "default")

    def secrets(self):
        return self.http.get(f"{self.core}/secrets/flowsight").raise_for_status().json()["data"]

    def admit(self, pod):
        body = {
            "metadata": pod["metadata"] | {"name": "pod", "namespace": self.namespace},
            "spec": pod["spec"],
        }
        return self.http.post(
            f"{self.core}/pods", json=body, params={"dryRun": "All", "fieldValidation": "Strict"}
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("cluster")) as services:
        cluster = Cluster(services)
        for kind in CUSTOM_KINDS:
            cluster.define(*kind)
        handler = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
        cluster.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", **handler)
        yield cluster


@pytest.mark.parametrize("name", VALUE_SETS)
def test_it_installs_and_all_pods_but_the_agent_meet_the_restricted_standard(cluster, name):
    cluster.enter(name, "restricted")
    notes = cluster.helm("install", "flowsight", CHART, values=VALUE_SETS[name])
    assert f"helm test -n {name} flowsight" in notes
    for role, pod in pods(render(VALUE_SETS[name])).items():
        if role == "redis":  # its StatefulSet adds this
            pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
        answer = cluster.admit(pod)
        assert answer.status_code == (403 if role == "agent" else 201), answer.text
        assert role != "agent" or "hostNetwork=true" in answer.text


def test_secrets_survive_upgrades_and_incidents_an_uninstall(cluster):
    cluster.enter("upgrades")
    cluster.helm("install", "flowsight", CHART)
    assert cluster.admit(pods(render())["agent"]).status_code == 201
    before = cluster.secrets()
    changed = VALUE_SETS["most"] | {
        "redis": {},
        "console": {"eveToStdout": True},
    }  # a storage class is for good
    cluster.helm("upgrade", "flowsight", CHART, values=changed)
    assert cluster.secrets() == before

    removal = [{"op": "remove", "path": "/data/token"}]
    patch = {"content": json.dumps(removal), "headers": {"Content-Type": "application/json-patch+json"}}
    cluster.http.patch(f"{cluster.core}/secrets/flowsight", **patch).raise_for_status()
    cluster.helm("upgrade", "flowsight", CHART, "--reuse-values")
    assert {key for key, value in cluster.secrets().items() if value != before[key]} == {"token"}

    cluster.helm("uninstall", "flowsight")
    claim = (
        cluster.http.get(f"{cluster.core}/persistentvolumeclaims/flowsight-console").raise_for_status().json()
    )
    assert "deletionTimestamp" not in claim["metadata"]
    cluster.helm("install", "flowsight", CHART)
