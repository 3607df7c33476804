# One Slack message for each incident, and one for each kind of fault.
route:
  receiver: slack
  group_by: [alertname, incident_id]
  group_wait: 10s
  routes:
    # It totals the incidents that FlowsightIncident names one by one.
    - {matchers: ['alertname="FlowsightAttack"'], receiver: nobody}
    - {matchers: ['alertname=~"FlowsightIncident|FlowsightNotificationsHeld"'], repeat_interval: 24h}

receivers:
  - name: nobody
  - name: slack
    slack_configs:
      - api_url_file: /run/secrets/slack_webhook_url
        send_resolved: true
        title: '{{ .CommonLabels.alertname }}{{ if eq .Status "resolved" }} has ended{{ end }}'
        title_link: '{{ (index .Alerts 0).GeneratorURL }}'
        # Slack reads <...> as links and mentions, so the three characters that it reserves are escaped.
        text: |-
          {{ range .Alerts -}}
          *{{ .Labels.severity | toUpper }}* {{ printf "%s\n%s" .Annotations.summary .Annotations.description
            | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}
          {{ end }}
