# The distributed pipeline and its monitoring on one Linux machine. See docs/compose.md.
#   deploy/compose/configure eth1               writes .env, with fresh secrets
#   docker compose up -d --build                the console is at http://127.0.0.1:8000
#   docker compose --profile demo up -d         also replays the demo capture
name: flowsight

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # it rotates; the default driver does not

x-flowsight: &flowsight
  <<: *confined
  build: {context: ., target: cpu}
  stop_grace_period: 30s
  tmpfs: ["/tmp:mode=1777"]
  volumes:
    - &config ./deploy/flowsight.toml:/etc/flowsight/flowsight.toml:ro

x-settings: &settings
  FLOWSIGHT_CONFIG: /etc/flowsight/flowsight.toml
  FLOWSIGHT_REDIS: redis://:${REDIS_PASSWORD:?run deploy/compose/configure}@redis:6379

x-scoring-tokens: &scoring-tokens
  FLOWSIGHT_TOKEN: ${INFERENCE_TOKEN:?run deploy/compose/configure}
  FLOWSIGHT_READ_TOKEN: ${METRICS_TOKEN:?run deploy/compose/configure}

services:
  agent:
    <<: *flowsight
    command: [agent, --interface, "${INTERFACE:?run deploy/compose/configure}"]
    network_mode: host
    # An added capability works for root only. The agent opens its sockets, and then becomes nobody, with none.
    user: "0:0"
    cap_add: [NET_RAW, SETGID, SETUID]
    extra_hosts: &docker-bridge ["host.docker.internal:host-gateway"]
    environment:
      <<: *settings
      FLOWSIGHT_REDIS: redis://:${REDIS_PASSWORD}@127.0.0.1:${REDIS_PORT:-6379}
      # The host's address on Docker's own bridge, which Prometheus can reach.
      FLOWSIGHT_LISTEN: host.docker.internal:8002
      FLOWSIGHT_TOKEN: ${METRICS_TOKEN}
    depends_on: [redis]

  redis:
    <<: *confined
    image: redis:7.2.11-alpine
    command: [redis-server, --dir, /data, --appendonly, "yes", --save, "", --requirepass, "${REDIS_PASSWORD}"]
    user: "999:1000"
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck: {test: [CMD, redis-cli, -e, ping], interval: 10s}
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]  # for the agent
    volumes: ["redis:/data"]

  worker:
    <<: *flowsight
    command: [worker, --inference, "http://inference:8000"]
    environment:
      <<: [*settings, *scoring-tokens]
    depends_on: [redis, inference]

  inference:
    <<: *flowsight
    command: [inference]
    environment:
      <<: [*settings, *scoring-tokens]

  console:
    <<: *flowsight
    command: [serve, --alertmanager, "http://alertmanager:9093", --eve, /var/lib/flowsight/eve.json]
    environment:
      <<: *settings
      FLOWSIGHT_TOKEN: ${CONSOLE_TOKEN:?run deploy/compose/configure}
      FLOWSIGHT_READ_TOKEN: ${READ_TOKEN:?run deploy/compose/configure}
      FLOWSIGHT_EXTERNAL_URL: ${EXTERNAL_URL:-http://127.0.0.1:8000}
    ports: ["127.0.0.1:8000:8000"]
    volumes: [*config, "state:/var/lib/flowsight"]
    depends_on: [redis]

  demo:
    <<: *flowsight
    profiles: [demo]
    restart: "no"
    entrypoint: [sh, -ec]
    command: ["flowsight demo --save /tmp/demo.pcap; exec flowsight agent --read /tmp/demo.pcap"]
    environment:
      <<: *settings
      FLOWSIGHT_LISTEN: ""
      FLOWSIGHT_NAME: demo
    healthcheck: {disable: true}
    depends_on: [redis]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    read_only: false  # Compose copies secrets into the container
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
      - --web.external-url=http://127.0.0.1:9090
    extra_hosts: *docker-bridge
    secrets: [metrics_token, read_token]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus:/etc/prometheus/flowsight:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    read_only: false  # likewise
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    secrets: [slack_webhook_url]
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./deploy/compose/alertmanager${SLACK_WEBHOOK_URL:+-slack}.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/compose/configure}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/flowsight.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    tmpfs: ["/tmp:mode=1777"]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/flowsight.json:/etc/grafana/dashboards/flowsight.json:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/flowsight.yml:ro
      - ./deploy/grafana/datasources.yml:/etc/grafana/provisioning/datasources/flowsight.yml:ro
      - grafana:/var/lib/grafana

secrets:
  metrics_token: {environment: METRICS_TOKEN}
  read_token: {environment: READ_TOKEN}
  slack_webhook_url: {environment: SLACK_WEBHOOK_URL}

volumes:
  alertmanager:
  grafana:
  prometheus:
  redis:
  state:
