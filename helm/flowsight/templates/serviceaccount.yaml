{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "flowsight.serviceAccount" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "flowsight.labels" (list . "") | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- end }}
