# See docs/kubernetes.md. values.schema.json checks these, and refuses keys that it does not know.

# fullnameOverride replaces the prefix of every object's name.
fullnameOverride: ""

image:
  # image.repository is where you pushed the image that the Dockerfile builds. None is published.
  repository: flowsight
  # image.tag is the chart's appVersion when empty.
  tag: ""
  # image.pullPolicy applies to Redis's image too.
  pullPolicy: IfNotPresent
  # image.pullSecrets is a list of {name: SECRET}.
  pullSecrets: []

# existingSecret names a Secret with the keys token, read-token, inference-token, metrics-token and, for the
# chart's Redis, redis-password (letters and digits). When empty the chart makes one, and keeps it across upgrades.
# Set it under Argo CD and anything else that runs `helm template`, which cannot see what was made before.
existingSecret: ""

# config is the text of a TOML file for every role: options by their names, and [[allow]] tables.
# It goes into a ConfigMap, so keep passwords out of it. Values of this chart override it.
config: ""

model:
  # model.volume holds your own checkpoint: any volume source, such as {secret: {secretName: site}} or
  # {persistentVolumeClaim: {claimName: models}}. When empty the shipped checkpoint is used.
  volume: {}
  # model.path is the checkpoint's folder within that volume.
  path: ""

# ipv6 makes every role listen on IPv6 in place of IPv4, for clusters whose first address family it is.
ipv6: false

serviceAccount:
  # serviceAccount.create makes an account with no rights. No pod mounts its token.
  create: true
  # serviceAccount.name is the release's full name when empty, or "default" if none is created.
  name: ""
  # serviceAccount.annotations go on the account.
  annotations: {}

# Every role, and redis, takes these keys as well as its own:
#   resources, nodeSelector, tolerations, affinity, priorityClassName    as in a pod
#   podAnnotations, podLabels                                            added to its pods
#   env    more variables, by name: a string, or {valueFrom: ...} for one from a Secret

agent:
  # agent.enabled puts a sensor on every selected node. It needs a namespace that allows the host network.
  enabled: true
  # agent.imageTag holds agents on another tag than image.tag, so that they can be upgraded last.
  imageTag: ""
  # agent.interfaces are the nodes' interfaces to capture on. Every selected node must have them all.
  interfaces: [eth0]
  # agent.filter is a tcpdump expression.
  filter: ""
  # agent.processes share the capture. Each needs up to a core, and 512 MiB more of the memory limit.
  processes: 1
  # agent.port serves metrics and probes on the node's address.
  port: 8002
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 1536Mi}
  nodeSelector: {kubernetes.io/os: linux}

worker:
  # worker.imageTag holds workers on another tag than image.tag, so that the console can be upgraded first.
  imageTag: ""
  # worker.replicas share 16 shards, so more than 16 would do nothing.
  replicas: 2
  autoscaling:
    # worker.autoscaling.enabled adds workers while flows wait in Redis. It needs KEDA and metrics.serviceMonitor.
    enabled: false
    # worker.autoscaling.prometheusUrl is where KEDA asks, such as http://prometheus-operated.monitoring:9090.
    prometheusUrl: ""
    # worker.autoscaling.backlogSeconds is the age of the oldest waiting flow above which workers are added.
    backlogSeconds: 10
    # worker.autoscaling.maxReplicas is the most. The least is worker.replicas.
    maxReplicas: 8
  resources:
    requests: {cpu: 250m, memory: 768Mi}
    limits: {memory: 2Gi}

inference:
  # inference.enabled runs the network in servers of its own. Without them each worker runs it.
  enabled: true
  # inference.replicas each use one core, or one GPU.
  replicas: 2
  gpu:
    # inference.gpu.enabled asks for a GPU for each replica, and uses the image of the cuda target.
    enabled: false
    # inference.gpu.tag is that image's tag. When empty it is image.tag with "-cuda" after it.
    tag: ""
    # inference.gpu.runtimeClassName is for clusters where NVIDIA's runtime is not the default.
    runtimeClassName: ""
    # inference.gpu.resources replace inference.resources.
    resources:
      requests: {cpu: 500m, memory: 2Gi}
      limits: {memory: 6Gi, nvidia.com/gpu: 1}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

console:
  # console.alertmanagers are told of incidents. Name every member of a cluster. For URLs that hold a password,
  # set FLOWSIGHT_ALERTMANAGER in console.env.
  alertmanagers: []
  # console.externalUrl is the address in alerts' links. When empty it is that of the Ingress.
  externalUrl: ""
  # console.syslog gets every EVE alert: udp://HOST:PORT or tcp://HOST:PORT.
  syslog: ""
  # console.eveToStdout prints every EVE alert, for the cluster's log collector. Other messages go to stderr.
  eveToStdout: false
  persistence:
    # console.persistence.existingClaim holds the incident database, in place of a claim that the chart makes.
    existingClaim: ""
    # console.persistence.storageClass is the cluster's default when empty. SQLite needs a disk, not NFS.
    storageClass: ""
    # console.persistence.size is that of the chart's claim, which outlives the release.
    size: 10Gi
  ingress:
    # console.ingress.enabled publishes the console and the API.
    enabled: false
    # console.ingress.host is its name.
    host: ""
    # console.ingress.className picks the controller.
    className: ""
    # console.ingress.tlsSecret holds the certificate. When empty the controller's own is used.
    tlsSecret: ""
    # console.ingress.annotations go on the Ingress.
    annotations: {}
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 3Gi}

redis:
  external:
    # redis.external.url is a Redis 7 of your own, in place of the chart's: redis://:PASSWORD@HOST:6379 or rediss://.
    url: ""
    # redis.external.existingSecret holds that URL under the key redis-url, which keeps it out of these values.
    existingSecret: ""
    # redis.external.caSecret is mounted at /etc/flowsight-redis. Add ?ssl_ca_certs=/etc/flowsight-redis/ca.crt
    # to the URL.
    caSecret: ""
  # redis.image is that of the chart's own Redis.
  image: redis:7.2.11-alpine
  persistence:
    # redis.persistence.storageClass is the cluster's default when empty.
    storageClass: ""
    # redis.persistence.size must hold the append-only file while it is rewritten. It cannot be changed later.
    size: 8Gi
  # Flowsight keeps at most 1 GiB there, and a rewrite of the file can double that.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2560Mi}

podDisruptionBudget:
  # podDisruptionBudget.enabled lets a drain take one worker and one inference server at a time.
  enabled: true

networkPolicy:
  # networkPolicy.enabled limits who can reach each pod, and what all but the console can reach.
  enabled: true
  # networkPolicy.prometheus are the peers that may scrape.
  prometheus:
    - namespaceSelector: {}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}
  # networkPolicy.agents are the peers that may reach Redis besides the chart's pods, such as
  # [{ipBlock: {cidr: 10.0.0.0/16}}] for the nodes. Agents use the node's address, which no pod selector matches,
  # so while this is empty and agent.enabled is set, any address may try Redis's password.
  agents: []
  # networkPolicy.viewers are the peers that may reach the console. When empty any may try the token.
  viewers: []

metrics:
  serviceMonitor:
    # metrics.serviceMonitor.enabled has the Prometheus Operator scrape every role.
    enabled: false
    # metrics.serviceMonitor.labels are those that your Prometheus selects, such as {release: kube-prometheus-stack}.
    labels: {}
    # metrics.serviceMonitor.interval is the time between scrapes.
    interval: 15s
  prometheusRule:
    # metrics.prometheusRule.enabled loads prometheus/rules.yml.
    enabled: false
    # metrics.prometheusRule.posture loads prometheus/posture.yml too.
    posture: false
    # metrics.prometheusRule.labels are those that your Prometheus selects.
    labels: {}
  dashboard:
    # metrics.dashboard.enabled puts the Grafana dashboard into a ConfigMap.
    enabled: false
    # metrics.dashboard.labels are those that Grafana's sidecar looks for.
    labels: {grafana_dashboard: "1"}
