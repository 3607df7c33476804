{{- if .Values.inference.enabled }}
{{- $gpu := .Values.inference.gpu }}
{{- /* Not "auto": a pod that was promised a GPU should fail without one. */}}
{{- $pod := dict "root" . "role" "inference" "model" true "args" (list "inference" "--device" ($gpu.enabled | ternary "cuda" "cpu")) }}
{{- $_ := set $pod "tokens" (dict "FLOWSIGHT_TOKEN" "inference-token" "FLOWSIGHT_READ_TOKEN" "metrics-token") }}
{{- if $gpu.enabled }}
  {{- $image := print (include "flowsight.image" (list . $gpu.tag)) (empty $gpu.tag | ternary "-cuda" "") }}
  {{- $pod = merge $pod (dict "image" $image "resources" $gpu.resources) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "flowsight.metadata" (list . "inference") | nindent 2 }}
spec:
  replicas: {{ .Values.inference.replicas }}
  {{- if $gpu.enabled }}
  # There may be no spare GPU for a new pod until an old one has gone.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    {{- include "flowsight.matchLabels" (list . "inference") | nindent 4 }}
  template:
    {{- include "flowsight.pod" $pod | nindent 4 }}
      {{- if and $gpu.enabled $gpu.runtimeClassName }}
      runtimeClassName: {{ $gpu.runtimeClassName | quote }}
      {{- end }}
{{- end }}
