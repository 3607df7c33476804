apiVersion: v1
kind: Pod
{{- $head := include "flowsight.podHead" (list . "test") | fromYaml }}
metadata:
  {{- include "flowsight.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- toYaml $head.spec | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      image: {{ include "flowsight.image" (list . "") | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [python, -c, {{ .Files.Get "files/check.py" | toJson }}]
      args: ["http://{{ include "flowsight.fullname" . }}-console:8000"{{ if .Values.agent.enabled }}, --sensors{{ end }}]
      env:
        {{- include "flowsight.fromSecret" (list "FLOWSIGHT_READ_TOKEN" (include "flowsight.secret" .) "read-token") | nindent 8 }}
      resources:
        requests: {cpu: 10m, memory: 64Mi}
        limits: {memory: 128Mi}
      securityContext:
        {{- include "flowsight.confined" . | nindent 8 }}
