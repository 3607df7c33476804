{{- $metrics := .Values.metrics }}
{{- if $metrics.serviceMonitor.enabled }}
{{- range $role := include "flowsight.roles" . | splitList " " }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "flowsight.metadata" (list $ $role) | fromYaml) (pick $metrics.serviceMonitor "labels") | toYaml | nindent 2 }}
spec:
  selector:
    {{- include "flowsight.matchLabels" (list $ $role) | nindent 4 }}
  endpoints:
    - port: http
      interval: {{ $metrics.serviceMonitor.interval }}
      authorization:
        credentials:
          name: {{ include "flowsight.secret" $ | quote }}
          key: {{ eq $role "console" | ternary "read-token" "metrics-token" }}
      # One job for all roles, so that a fault which several of them report is one alert.
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "flowsight.job" $ }}}
        - {action: replace, targetLabel: role, replacement: {{ $role }}}
        - action: replace
          targetLabel: instance
          sourceLabels: [{{ eq $role "agent" | ternary "__meta_kubernetes_pod_node_name" "__meta_kubernetes_pod_name" }}]
{{- end }}
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
{{- $groups := (.Files.Get "files/rules.yml" | fromYaml).groups | required "files/rules.yml must be a link to prometheus/rules.yml; clone with core.symlinks" }}
{{- if $metrics.prometheusRule.posture }}
  {{- $groups = concat $groups (.Files.Get "files/posture.yml" | fromYaml).groups }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "flowsight.metadata" (list . "") | fromYaml) (pick $metrics.prometheusRule "labels") | toYaml | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (include "flowsight.metadata" (list . "dashboard") | fromYaml) (pick $metrics.dashboard "labels") | toYaml | nindent 2 }}
data:
  flowsight.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
