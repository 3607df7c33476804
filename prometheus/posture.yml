# Off by default: rules.yml does not include it. Name it under rule_files to be told when the posture is high.
groups:
  - name: flowsight-posture
    rules:
      # While the site is being learnt, daily work can pass for critical incidents.
      - alert: FlowsightPosture
        expr: max by (job) (flowsight_posture) >= 0.6 unless on (job) flowsight_learning == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The posture is {{ if ge $value 0.8 }}emergency{{ else }}high{{ end }}"
          description: See /v1/posture
