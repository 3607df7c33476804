# promtool test rules prometheus/rules_test.yml
rule_files: [rules.yml, posture.yml]
tests:
  - name: an open incident of high severity
    interval: 1m
    input_series:
      - {series: 'flowsight_open_incidents{job="flowsight", kind="flood", severity="high"}', values: 0 0 2x10}
      - {series: 'flowsight_open_incidents{job="flowsight", kind="port_scan", severity="low"}', values: 9x12}
    alert_rule_test:
      - {alertname: FlowsightAttack, eval_time: 1m}
      - alertname: FlowsightAttack
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: flowsight, kind: flood, severity: high}
            exp_annotations: {summary: "Open flood incidents: 2", description: "See /v1/incidents?status=open&kind=flood"}
  - name: a kind that resembles daily work waits until the site is learnt
    interval: 1m
    input_series:
      - {series: 'flowsight_open_incidents{job="flowsight", kind="exfiltration", severity="high"}', values: 1x10}
      - {series: 'flowsight_learning{job="flowsight"}', values: 1 1 1 0x7}
    alert_rule_test:
      - {alertname: FlowsightAttack, eval_time: 2m}
      - alertname: FlowsightAttack
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: flowsight, kind: exfiltration, severity: high}
            exp_annotations:
              summary: "Open exfiltration incidents: 1"
              description: See /v1/incidents?status=open&kind=exfiltration
  - name: a role that does not answer
    interval: 1m
    input_series:
      - {series: 'up{job="flowsight-worker", instance="a"}', values: 1 0x10}
      - {series: 'up{job="other", instance="b"}', values: 0x11}
    alert_rule_test:
      - {alertname: FlowsightDown, eval_time: 2m}
      - alertname: FlowsightDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: flowsight-worker, instance: a, severity: critical}
            exp_annotations: {summary: a does not answer}
  - name: the last sensor disappears
    interval: 1m
    input_series:
      - {series: 'flowsight_packets_total{instance="a"}', values: 0+9x3 stale}
    alert_rule_test:
      - {alertname: FlowsightSensorGone, eval_time: 6m}
      - alertname: FlowsightSensorGone
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No sensor is being scraped any more}
  - name: a silent sensor
    interval: 1m
    input_series:
      - {series: 'flowsight_packets_total{instance="a"}', values: 0+100x5 500x20}
      - {series: 'flowsight_packets_total{instance="b"}', values: 0+1x26}
    alert_rule_test:
      - {alertname: FlowsightSensorSilent, eval_time: 9m}
      - alertname: FlowsightSensorSilent
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a captures no packets; check its mirror port and filter"}
  - name: a downed interface
    interval: 1m
    input_series:
      - {series: 'flowsight_interface_up{instance="a", interface="eth1"}', values: 1 1 0x5}
    alert_rule_test:
      - {alertname: FlowsightInterfaceDown, eval_time: 1m}
      - alertname: FlowsightInterfaceDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: a, interface: eth1, severity: critical}
            exp_annotations: {summary: eth1 is down on a}
  - name: drops above one in a hundred
    interval: 1m
    input_series:
      - {series: 'flowsight_packets_total{instance="a"}', values: 0+900x20}
      - {series: 'flowsight_dropped_packets_total{instance="a"}', values: 0+100x20}
      - {series: 'flowsight_packets_total{instance="b"}', values: 0+1000x20}
      - {series: 'flowsight_dropped_packets_total{instance="b"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: FlowsightPacketsDropped, eval_time: 3m}
      - alertname: FlowsightPacketsDropped
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a drops 10% of its packets; raise --processes"}
  - name: half a mirror
    interval: 1m
    input_series:
      - {series: 'flowsight_established_flows_total{instance="a"}', values: 0+20x40}
      - {series: 'flowsight_one_way_flows_total{instance="a"}', values: 0+19x40}
    alert_rule_test:
      - {alertname: FlowsightOneWayTraffic, eval_time: 2m}
      - alertname: FlowsightOneWayTraffic
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a sees most connections in one direction only}
  - name: a backlog, but not an empty stream
    interval: 1m
    input_series:
      - {series: 'flowsight_backlog_oldest_timestamp_seconds{job="flowsight"}', values: 0x9 600x10}
    alert_rule_test:
      - {alertname: FlowsightBacklog, eval_time: 9m}
      - alertname: FlowsightBacklog
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: flowsight, severity: critical}
            exp_annotations: {summary: "Flows have waited 5m 0s in Redis; start or add workers"}
  - name: a full buffer
    interval: 1m
    input_series:
      - {series: 'flowsight_overflowed_flows_total{instance="a"}', values: 0x4 7x5}
    alert_rule_test:
      - {alertname: FlowsightBufferOverflowed, eval_time: 4m}
      - alertname: FlowsightBufferOverflowed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: a lost flows that it could not pass on}
  - name: loss in Redis, told once however many roles see it
    interval: 1m
    input_series:
      - {series: 'flowsight_stream_losses_total{instance="a", what="flows"}', values: 3x4 7x5}
      - {series: 'flowsight_stream_losses_total{instance="b", what="flows"}', values: 3x4 7x5}
    alert_rule_test:
      - {alertname: FlowsightStreamLoss, eval_time: 4m}
      - alertname: FlowsightStreamLoss
        eval_time: 6m
        exp_alerts:
          - exp_labels: {what: flows, severity: critical}
            exp_annotations: {summary: "Redis's streams lost data (flows)"}
  - name: Redis down
    interval: 1m
    input_series:
      - {series: 'flowsight_redis_up{instance="a"}', values: 1 1 0x5}
    alert_rule_test:
      - {alertname: FlowsightRedisDown, eval_time: 1m}
      - alertname: FlowsightRedisDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: a cannot use Redis}
  - name: inference down
    interval: 1m
    input_series:
      - {series: 'flowsight_inference_up{instance="a"}', values: 1 1 0x5}
      - {series: 'flowsight_redis_up{instance="a"}', values: 1x7}
    alert_rule_test:
      - {alertname: FlowsightInferenceDown, eval_time: 1m}
      - alertname: FlowsightInferenceDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: a cannot have frames scored}
  - name: a refused checkpoint
    interval: 1m
    input_series:
      - {series: 'flowsight_model_refused{instance="a"}', values: 0 0 1x5}
    alert_rule_test:
      - {alertname: FlowsightModelRefused, eval_time: 1m}
      - alertname: FlowsightModelRefused
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a refused a new checkpoint, and would not start again with it"}
  - name: a failing output
    interval: 1m
    input_series:
      - {series: 'flowsight_output_up{instance="a", output="database"}', values: 1 1 0x5}
    alert_rule_test:
      - {alertname: FlowsightOutputDown, eval_time: 3m}
      - alertname: FlowsightOutputDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, output: database, severity: critical}
            exp_annotations: {summary: a cannot write to its database}
  - name: a posture that stays high, once the site is learnt
    interval: 1m
    input_series:
      - {series: 'flowsight_posture{job="flowsight", instance="a"}', values: 0.7x9 0.59x9 0.6x9 0.8x9}
      - {series: 'flowsight_learning{job="flowsight", instance="a"}', values: 1x9 0x30}
    alert_rule_test:
      - {alertname: FlowsightPosture, eval_time: 9m}
      - {alertname: FlowsightPosture, eval_time: 19m}
      - {alertname: FlowsightPosture, eval_time: 22m}
      - alertname: FlowsightPosture
        eval_time: 26m
        exp_alerts:
          - exp_labels: {job: flowsight, severity: warning}
            exp_annotations: {summary: The posture is high, description: See /v1/posture}
      - alertname: FlowsightPosture
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: flowsight, severity: warning}
            exp_annotations: {summary: The posture is emergency, description: See /v1/posture}
  - name: a sensor that stops reporting
    interval: 1m
    input_series:
      - {series: 'flowsight_silent_sensors{job="flowsight", instance="a"}', values: 0 1 0 2x5}
    alert_rule_test:
      - {alertname: FlowsightSensorLost, eval_time: 4m}
      - alertname: FlowsightSensorLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: flowsight, severity: critical}
            exp_annotations:
              summary: "Sensors that stopped reporting without a goodbye: 2"
              description: See /v1/status
  - name: drift that lasts, once the site is learnt
    interval: 1m
    input_series:
      - {series: 'flowsight_drift{job="flowsight", instance="a"}', values: 0.9x69 0.49x69 0.5x69}
      - {series: 'flowsight_learning{job="flowsight", instance="a"}', values: 1x69 0x139}
    alert_rule_test:
      - {alertname: FlowsightDrift, eval_time: 69m}
      - {alertname: FlowsightDrift, eval_time: 139m}
      - {alertname: FlowsightDrift, eval_time: 199m}
      - alertname: FlowsightDrift
        eval_time: 201m
        exp_alerts:
          - exp_labels: {job: flowsight, severity: warning}
            exp_annotations:
              summary: Traffic is unlike what the model was trained on, so its scores are less sure
              description: See /v1/status
  - name: a Redis that is full again and again, and not one that was for a moment
    interval: 1m
    input_series:
      - {series: 'flowsight_redis_full{job="flowsight", instance="a"}', values: 0 1 0x7 1 0 1 0 1 0}
    alert_rule_test:
      - {alertname: FlowsightRedisFull, eval_time: 3m}
      - {alertname: FlowsightRedisFull, eval_time: 4m}
      - alertname: FlowsightRedisFull
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: flowsight, severity: critical}
            exp_annotations: {summary: "Redis is at its maxmemory, and refuses flows"}
