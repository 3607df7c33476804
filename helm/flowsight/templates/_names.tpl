{{/* Short enough that a StatefulSet's revision label still fits after "-redis". */}}
{{- define "flowsight.fullname" -}}
{{- $name := contains "flowsight" .Release.Name | ternary .Release.Name (printf "%s-flowsight" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* The alert rules expect a job whose name starts with "flowsight". */}}
{{- define "flowsight.job" -}}
flowsight/{{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}

{{- define "flowsight.secret" -}}
{{- .Values.existingSecret | default (include "flowsight.fullname" .) -}}
{{- end }}

{{- define "flowsight.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "flowsight.fullname" .) "default") -}}
{{- end }}

{{/* Empty, and so false, with an external Redis. */}}
{{- define "flowsight.ownRedis" -}}
{{- if not (or .Values.redis.external.url .Values.redis.external.existingSecret) }}yes{{ end -}}
{{- end }}

{{- define "flowsight.externalUrl" -}}
{{- with .Values.console -}}
{{- .externalUrl | default (.ingress.enabled | ternary (printf "https://%s" .ingress.host) "") -}}
{{- end -}}
{{- end }}

{{/* The roles that run, separated by spaces. */}}
{{- define "flowsight.roles" -}}
console worker{{ if .Values.inference.enabled }} inference{{ end }}{{ if .Values.agent.enabled }} agent{{ end }}
{{- end }}

{{/* These take (list $ COMPONENT). */}}
{{- define "flowsight.selector" -}}
app.kubernetes.io/name: flowsight
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "flowsight.matchLabels" -}}
matchLabels:
  {{- include "flowsight.selector" . | nindent 2 }}
{{- end }}

{{- define "flowsight.labels" -}}
{{ include "flowsight.selector" . }}
{{- with first . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}
{{- end }}

{{- define "flowsight.metadata" -}}
name: {{ include "flowsight.fullname" (first .) }}{{ with last . }}-{{ . }}{{ end }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "flowsight.labels" . | nindent 2 }}
{{- end }}
