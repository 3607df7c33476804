{{- /* The console and Redis have one pod each, for which a budget would either do nothing or block every drain. */}}
{{- if .Values.podDisruptionBudget.enabled }}
{{- range $role := without (include "flowsight.roles" . | splitList " ") "console" "agent" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "flowsight.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: 1
  # Workers are unready while Redis is down, and that should not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    {{- include "flowsight.matchLabels" (list $ $role) | nindent 4 }}
{{- end }}
{{- end }}
