"""Does with rendered objects what a kubelet, the cluster's DNS and the Prometheus Operator would."""

import base64
import json
import re
import socket

from deploy.containers import Container, answers
from deploy.images import this_machine
from deploy.tools import pods, selects
from services import free_port, program, until

NODE = "node-1"


def _expand(text, variables):
    return re.sub(
        r"\$(\$|\((\w+)\))", lambda found: variables.get(found[2], found[0]) if found[2] else "$", text
    )


class Kubelet:
    def __init__(self, runtime, image, objects):
        self._runtime, self._objects, self._pods = runtime, objects, pods(objects)
        redis = this_machine(runtime.folder("redis-image"))
        self.containers = {
            role: self._container(role, redis if role == "redis" else image) for role in self._pods
        }
        self.running = {}
        for (kind, name), service in objects.items():
            if kind == "Service":
                runtime.name(name, self._behind(service))

    def _behind(self, service):
        [role] = [role for role, pod in self._pods.items() if selects(service["spec"]["selector"], pod)]
        [port], [own] = service["spec"]["ports"], self._pods[role]["spec"]["containers"][0]["ports"]
        assert (port["targetPort"], port["port"]) == (own["name"], own["containerPort"])
        return self.containers[role]

    def secret(self, name, key):
        return base64.b64decode(self._objects["Secret", name]["data"][key]).decode()

    def _volume(self, volume, group):
        match volume:
            case {"configMap": {"name": name}}:
                return self._runtime.folder(f"map-{name}", self._objects["ConfigMap", name]["data"])
            case {"secret": {"secretName": name}}:
                files = {
                    key: base64.b64decode(text) for key, text in self._objects["Secret", name]["data"].items()
                }
                return self._runtime.folder(f"secret-{name}", files)
            case {"persistentVolumeClaim": {"claimName": name}}:
                assert ("PersistentVolumeClaim", name) in self._objects
                return self._claim(name, group)
        assert "emptyDir" in volume
        return None

    def _claim(self, name, group):
        (folder := self._runtime.folder(f"claim-{name}", owner=(0, group))).chmod(0o2775)
        return folder

    def _container(self, role, image):
        pod = self._pods[role]["spec"]
        [spec], context = pod["containers"], pod["securityContext"]
        container = Container(role, image, [], user=f"{context['runAsUser']}:{context['runAsGroup']}")
        fields = {"status.hostIP": container.address, "spec.nodeName": NODE}
        variables = container.environment
        for variable in spec["env"]:
            match variable:
                case {"valueFrom": {"secretKeyRef": reference}}:
                    variables[variable["name"]] = self.secret(**reference)
                case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                    variables[variable["name"]] = fields[path]
                case _:
                    variables[variable["name"]] = _expand(variable["value"], variables)
        words = [*spec.get("command", image.entrypoint), *spec["args"]]
        container.command = [_expand(word, variables) for word in words]
        container.capabilities = spec["securityContext"]["capabilities"].get("add", [])
        container.port = spec.get("ports", [{}])[0].get("containerPort")
        group = context.get("fsGroup")
        volumes = {each["name"]: self._volume(each, group) for each in pod.get("volumes", [])}
        for mount in spec.get("volumeMounts", []):
            name = mount["name"]  # a StatefulSet's comes from its template
            source = volumes[name] if name in volumes else self._claim(name, group)
            container.mounts[mount["mountPath"]] = (source, mount.get("readOnly", False))
        return container

    def start(self):
        """All at once, and then until every probe passes."""
        roles = [role for role, pod in self._pods.items() if pod.get("kind") != "Pod"]
        self.running = {role: self._runtime.start(self.containers[role]) for role in roles}
        for role in roles:
            [spec] = self._pods[role]["spec"]["containers"]
            probes = [
                spec[name] for name in ("startupProbe", "readinessProbe", "livenessProbe") if name in spec
            ]
            assert len(probes) >= 2
            for probe in probes:
                until(lambda: self._passes(role, probe, spec["ports"][0]["name"]))  # noqa: B023

    def _passes(self, role, probe, port):
        container = self.containers[role]
        match probe:
            case {"httpGet": request}:
                return request["port"] == port and answers(self.running[role], request["path"])
            case {"exec": {"command": [client, *arguments]}}:
                return not self._runtime.run(
                    container, client, "-h", container.address, *arguments
                ).returncode
        socket.create_connection((container.address, container.port)).close()
        return probe["tcpSocket"]["port"] == port

    def _scrape(self, monitor):
        services = [each for each in self._objects.values() if each["kind"] == "Service"]
        [service] = [each for each in services if selects(monitor["spec"]["selector"]["matchLabels"], each)]
        [endpoint], container = monitor["spec"]["endpoints"], self._behind(service)
        assert endpoint["port"] == service["spec"]["ports"][0]["name"]
        found = {"__meta_kubernetes_pod_name": f"{container.name}-0", "__meta_kubernetes_pod_node_name": NODE}
        return {
            "job_name": monitor["metadata"]["name"],
            "scrape_interval": endpoint["interval"],
            "authorization": {"credentials": self.secret(**endpoint["authorization"]["credentials"])},
            "static_configs": [{"targets": [f"{container.address}:{container.port}"], "labels": found}],
            "relabel_configs": [
                {key.replace("Label", "_label"): value for key, value in each.items()}
                for each in endpoint["relabelings"]
            ],
        }

    def prometheus(self, alertmanager):
        things = self._objects.values()
        [rules] = [each["spec"] for each in things if each["kind"] == "PrometheusRule"]
        settings = {
            "global": {"evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [self._scrape(each) for each in things if each["kind"] == "ServiceMonitor"],
            "alerting": {
                "alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alertmanager.port}"]}]}]
            },
        }
        files = {"prometheus.yml": json.dumps(settings), "rules.yml": json.dumps(rules)}
        folder, port = self._runtime.folder("prometheus", files), free_port()
        command = [
            program("prometheus"),
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address=127.0.0.1:{port}",
            "--rules.alert.resend-delay=1s",
        ]
        return self._runtime.services.start("prometheus", command, port).ready("/-/ready")
