{{- if not .Values.existingSecret }}
{{- $before := (lookup "v1" "Secret" .Release.Namespace (include "flowsight.fullname" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "flowsight.metadata" (list . "") | nindent 2 }}
data:
  {{- range list "token" "read-token" "inference-token" "metrics-token" "redis-password" }}
  {{ . }}: {{ get $before . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
{{- with .Values.redis.external }}
{{- if and .url .existingSecret }}
  {{- fail "give redis.external.url or redis.external.existingSecret, not both" }}
{{- else if .url }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "flowsight.metadata" (list $ "redis") | nindent 2 }}
data:
  redis-url: {{ b64enc .url | quote }}
{{- end }}
{{- end }}
