{{- $pod := dict "root" . "role" "worker" "args" (list "worker") "redis" true "model" (not .Values.inference.enabled) }}
{{- $_ := set $pod "tokens" (dict "FLOWSIGHT_TOKEN" "inference-token" "FLOWSIGHT_READ_TOKEN" "metrics-token") }}
{{- if .Values.inference.enabled }}
  {{- $_ := set $pod "args" (list "worker" "--inference" (printf "http://%s-inference:8000" (include "flowsight.fullname" .))) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "flowsight.metadata" (list . "worker") | nindent 2 }}
spec:
  {{- if not .Values.worker.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  selector:
    {{- include "flowsight.matchLabels" (list . "worker") | nindent 4 }}
  template:
    {{- include "flowsight.pod" $pod | nindent 4 }}
