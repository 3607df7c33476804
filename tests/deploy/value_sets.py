"""Sets of values that between them turn every part of the chart on and off."""

MONITORED = {
    "serviceMonitor": {"enabled": True, "labels": {"release": "stack"}, "interval": "1s"},
    "prometheusRule": {"enabled": True, "posture": True, "labels": {"release": "stack"}},
    "dashboard": {"enabled": True},
}
AUTOSCALING = {"enabled": True, "prometheusUrl": "http://prometheus.monitoring:9090"}
NODES = {"ipBlock": {"cidr": "10.0.0.0/16"}}
INGRESS_CONTROLLER = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ingress"}}}
PLACED = {
    "nodeSelector": {"pool": "sensors"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"podAntiAffinity": {}},
    "podAnnotations": {"note": 'a: "b" {{ c }}'},
    "podLabels": {"team": "1", "app.kubernetes.io/component": "not this"},
    "env": {"TZ": "UTC", "PROXY": {"valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}}},
}

VALUE_SETS = {
    "defaults": {},
    "least": {
        "agent": {"enabled": False},
        "inference": {"enabled": False},
        "worker": {"replicas": 1, "resources": None},
        "networkPolicy": {"enabled": False},
        "podDisruptionBudget": {"enabled": False},
        "serviceAccount": {"create": False},
        "model": {"volume": {"configMap": {"name": "site"}}},
    },
    "most": {
        "image": {
            "repository": "registry.example.org:5000/flowsight",
            "tag": "1",
            "pullSecrets": [{"name": "pull"}],
        },
        "config": 'notify_budget = 5\n[[allow]]\naddress = "10.0.0.5"\nreason = "{{ .Release.Name }}: \\"é\\""\n',
        "model": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}, "path": "site"},
        "agent": PLACED | {"interfaces": ["eth1", "eth2"], "filter": "not port 2049", "processes": 4},
        "worker": PLACED | {"autoscaling": AUTOSCALING},
        "inference": PLACED | {"gpu": {"enabled": True, "runtimeClassName": "nvidia"}},
        "redis": PLACED | {"persistence": {"storageClass": "fast"}},
        "console": PLACED
        | {
            "alertmanagers": ["http://a:9093", "http://b:9093"],
            "syslog": "tcp://siem:514",
            "eveToStdout": True,
            "persistence": {"storageClass": "fast"},
            "ingress": {"enabled": True, "host": "ids.example.org", "className": "nginx", "tlsSecret": "tls"},
        },
        "networkPolicy": {"agents": [NODES], "viewers": [INGRESS_CONTROLLER]},
        "metrics": MONITORED,
    },
    "external": {
        "ipv6": True,
        "redis": {"external": {"url": "rediss://:p%40ss@redis.example.org:6379", "caSecret": "ca"}},
        "networkPolicy": {"prometheus": []},
    },
    "existing": {
        "fullnameOverride": "a-name-so-long-that-it-must-be-cut-before-anything-is-added-to-it",
        "existingSecret": "mine",
        "redis": {"external": {"existingSecret": "my-redis"}},
        "console": {"persistence": {"existingClaim": "my-claim"}},
        "serviceAccount": {"name": "my-account", "annotations": {"a": "b"}},
    },
}
