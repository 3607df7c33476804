{{- /* Policies do not apply to the agents, which are on the host network. */}}
{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $ownRedis := include "flowsight.ownRedis" . }}
{{- $pods := dict }}
{{- range list "console" "worker" "inference" "redis" "test" }}
  {{- $_ := set $pods . (dict "podSelector" (include "flowsight.matchLabels" (list $ .) | fromYaml)) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "flowsight.metadata" (list . "console") | nindent 2 }}
spec:
  podSelector: {{ toJson $pods.console.podSelector }}
  policyTypes: [Ingress]  # its outputs may be anywhere
  ingress:
    - ports: [{port: 8000}]
      {{- if $policy.viewers }}
      from: {{ concat $policy.viewers $policy.prometheus (list $pods.test) | toJson }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "flowsight.metadata" (list . "worker") | nindent 2 }}
spec:
  podSelector: {{ toJson $pods.worker.podSelector }}
  policyTypes: [Ingress{{ if $ownRedis }}, Egress{{ end }}]
  {{- with $policy.prometheus }}
  ingress:
    - ports: [{port: 8000}]
      from: {{ toJson . }}
  {{- end }}
  {{- if $ownRedis }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 6379}]
      to: [{{ toJson $pods.redis }}]
    - ports: [{port: 8000}]
      to: [{{ toJson $pods.inference }}]
  {{- end }}
{{- if .Values.inference.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "flowsight.metadata" (list . "inference") | nindent 2 }}
spec:
  podSelector: {{ toJson $pods.inference.podSelector }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8000}]
      from: {{ prepend $policy.prometheus $pods.worker | toJson }}
{{- end }}
{{- if $ownRedis }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "flowsight.metadata" (list . "redis") | nindent 2 }}
spec:
  podSelector: {{ toJson $pods.redis.podSelector }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379}]
      {{- if or $policy.agents (not .Values.agent.enabled) }}
      from: {{ concat (list $pods.worker $pods.console) $policy.agents | toJson }}
      {{- end }}
{{- end }}
{{- end }}
