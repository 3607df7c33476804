apiVersion: 1
providers:
  - name: flowsight
    type: file
    options: {path: /etc/grafana/dashboards}
