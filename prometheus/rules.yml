# Alerts on attacks, and on anything that would keep Flowsight from seeing one.
# FlowsightDown and FlowsightSensorGone expect scrape jobs whose names start with "flowsight".
groups:
  - name: flowsight-attacks
    rules:
      # A total, for sites that do not pass --alertmanager. It names no host and has no budget.
      - alert: FlowsightAttack
        expr: |
          max by (job, kind, severity) (flowsight_open_incidents{severity=~"critical|high"}) > 0
          unless on (job, kind) (
            flowsight_open_incidents{kind=~"command_and_control|lateral_movement|exfiltration|anomaly"}
            and on (job) flowsight_learning == 1
          )
        annotations:
          summary: "Open {{ $labels.kind }} incidents: {{ $value }}"
          description: See /v1/incidents?status=open&kind={{ $labels.kind }}

  - name: flowsight-blindness
    rules:
      - alert: FlowsightDown
        expr: up{job=~"flowsight.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: FlowsightSensorGone
        expr: absent(flowsight_packets_total) and on () count(last_over_time(flowsight_packets_total[1d])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No sensor is being scraped any more

      - alert: FlowsightSensorSilent
        expr: increase(flowsight_packets_total[5m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} captures no packets; check its mirror port and filter"

      # Unlike FlowsightDown, it covers agents that Prometheus does not scrape, or no longer discovers.
      - alert: FlowsightSensorLost
        expr: max by (job) (flowsight_silent_sensors) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Sensors that stopped reporting without a goodbye: {{ $value }}"
          description: See /v1/status

      - alert: FlowsightInterfaceDown
        expr: flowsight_interface_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.interface }} is down on {{ $labels.instance }}"

      - alert: FlowsightPacketsDropped
        expr: |
          rate(flowsight_dropped_packets_total[5m])
            / (rate(flowsight_dropped_packets_total[5m]) + rate(flowsight_packets_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops {{ $value | humanizePercentage }} of its packets; raise --processes"

      - alert: FlowsightOneWayTraffic
        expr: |
          increase(flowsight_one_way_flows_total[30m]) / increase(flowsight_established_flows_total[30m]) > 0.5
            and increase(flowsight_established_flows_total[30m]) > 100
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees most connections in one direction only"

      - alert: FlowsightBacklog
        expr: time() - min by (job) (flowsight_backlog_oldest_timestamp_seconds > 0) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Flows have waited {{ $value | humanizeDuration }} in Redis; start or add workers"

      - alert: FlowsightBufferOverflowed
        expr: increase(flowsight_overflowed_flows_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} lost flows that it could not pass on"

      - alert: FlowsightStreamLoss
        expr: max by (what) (increase(flowsight_stream_losses_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Redis's streams lost data ({{ $labels.what }})"

      - alert: FlowsightRedisDown
        expr: flowsight_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use Redis"

      # A full Redis takes a little whenever workers free some, so the gauge flickers.
      - alert: FlowsightRedisFull
        expr: max by (job) (max_over_time(flowsight_redis_full[2m])) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Redis is at its maxmemory, and refuses flows

      - alert: FlowsightInferenceDown
        expr: flowsight_inference_up == 0 and flowsight_redis_up == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot have frames scored"

      - alert: FlowsightModelRefused
        expr: flowsight_model_refused == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a new checkpoint, and would not start again with it"

      - alert: FlowsightOutputDown
        expr: flowsight_output_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to its {{ $labels.output }}"

      # Drift is taken over a day, and a site that is still being learnt has not had one.
      - alert: FlowsightDrift
        expr: max by (job) (flowsight_drift) >= 0.5 unless on (job) flowsight_learning == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Traffic is unlike what the model was trained on, so its scores are less sure
          description: See /v1/status
