global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - /etc/prometheus/flowsight/rules.yml
  # - /etc/prometheus/flowsight/posture.yml

alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]

# Every role ends up in the job "flowsight", so that a fault which several of them report is one alert.
scrape_configs:
  - job_name: flowsight
    authorization: {credentials_file: /run/secrets/metrics_token}
    static_configs:
      - {targets: ["host.docker.internal:8002"], labels: {role: agent}}
      - {targets: ["inference:8000"], labels: {role: inference}}

  - job_name: flowsight-workers
    authorization: {credentials_file: /run/secrets/metrics_token}
    dns_sd_configs: [{names: [worker], type: A, port: 8000}]  # finds them all after --scale worker=N
    relabel_configs:
      - {target_label: job, replacement: flowsight}
      - {target_label: role, replacement: worker}

  - job_name: flowsight-console
    authorization: {credentials_file: /run/secrets/read_token}
    static_configs:
      - {targets: ["console:8000"], labels: {job: flowsight, role: console}}
