{{- if .Values.agent.enabled }}
{{- $env := dict
  "FLOWSIGHT_NAME" (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName")))
  "FLOWSIGHT_INTERFACE" (join "," .Values.agent.interfaces)
  "FLOWSIGHT_FILTER" .Values.agent.filter
  "FLOWSIGHT_PROCESSES" .Values.agent.processes
}}
{{- /* An agent serves nothing but metrics, so the token for those is all that it holds. */}}
{{- $tokens := dict "FLOWSIGHT_TOKEN" "metrics-token" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "flowsight.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    {{- include "flowsight.matchLabels" (list . "agent") | nindent 4 }}
  template:
    {{- include "flowsight.pod" (dict "root" . "role" "agent" "args" (list "agent") "env" $env "tokens" $tokens "redis" true) | nindent 4 }}
{{- end }}
