# Alerts show at http://127.0.0.1:9093 and go to nobody. With SLACK_WEBHOOK_URL, alertmanager-slack.yml is used.
route:
  receiver: nobody
  group_by: [alertname, incident_id]
receivers:
  - name: nobody
