{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "flowsight.metadata" (list $ "") | nindent 2 }}
data:
  flowsight.toml: {{ toJson . }}
{{- end }}
