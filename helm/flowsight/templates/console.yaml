{{- $console := .Values.console }}
{{- $pod := dict "root" . "role" "console" "args" (list "serve") "redis" true "model" true }}
{{- $_ := set $pod "claim" ($console.persistence.existingClaim | default (printf "%s-console" (include "flowsight.fullname" .))) }}
{{- $_ := set $pod "tokens" (dict "FLOWSIGHT_TOKEN" "token" "FLOWSIGHT_READ_TOKEN" "read-token") }}
{{- $_ := set $pod "env" (dict
  "FLOWSIGHT_STATE" "/var/lib/flowsight"
  "FLOWSIGHT_ALERTMANAGER" (join "," $console.alertmanagers)
  "FLOWSIGHT_EXTERNAL_URL" (include "flowsight.externalUrl" .)
  "FLOWSIGHT_SYSLOG" $console.syslog
  "FLOWSIGHT_EVE" ($console.eveToStdout | ternary "/dev/stdout" "")
) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "flowsight.metadata" (list . "console") | nindent 2 }}
spec:
  # Never two, not even during an upgrade: each would store a part of the findings. They wait in Redis meanwhile.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    {{- include "flowsight.matchLabels" (list . "console") | nindent 4 }}
  template:
    {{- include "flowsight.pod" $pod | nindent 4 }}
{{- if not $console.persistence.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "flowsight.metadata" (list . "console") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $console.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $console.persistence.size }}}
{{- end }}
