{{- range $role := include "flowsight.roles" . | splitList " " }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "flowsight.metadata" (list $ $role) | nindent 2 }}
spec:
  {{- if eq $role "console" }}
  # Stored incidents should stay in reach while Redis is down, which makes the pod unready.
  publishNotReadyAddresses: true
  {{- else if ne $role "inference" }}
  clusterIP: None  # it only lists the pods for Prometheus
  {{- end }}
  selector:
    {{- include "flowsight.selector" (list $ $role) | nindent 4 }}
  ports:
    - {name: http, port: {{ (get $.Values $role).port | default 8000 | int }}, targetPort: http}
{{- end }}
