{{- with .Values.worker.autoscaling }}
{{- if .enabled }}
{{- if not $.Values.metrics.serviceMonitor.enabled }}
  {{- fail "worker.autoscaling reads the backlog from Prometheus, so it needs metrics.serviceMonitor.enabled" }}
{{- else if lt (int .maxReplicas) (int $.Values.worker.replicas) }}
  {{- fail "worker.autoscaling.maxReplicas is less than worker.replicas" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "flowsight.metadata" (list $ "worker") | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "flowsight.fullname" $ }}-worker
  minReplicaCount: {{ $.Values.worker.replicas }}
  maxReplicaCount: {{ .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # The age is near 0 whenever there are enough workers, however few would do, so they go one at a time.
      behavior:
        scaleUp:
          policies: [{type: Pods, value: 2, periodSeconds: 60}]
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 600}]
  triggers:
    - type: prometheus
      metricType: Value
      metadata:
        serverAddress: {{ required "worker.autoscaling.prometheusUrl is needed" .prometheusUrl | quote }}
        threshold: {{ quote .backlogSeconds }}
        {{- /* Against the time of the scrape: time() would add up to a scrape interval to the age. */}}
        {{- $oldest := printf "flowsight_backlog_oldest_timestamp_seconds{job=%q}" (include "flowsight.job" $) }}
        query: {{ printf "max(timestamp(%s) - (%s > 0)) or vector(0)" $oldest $oldest | quote }}
{{- end }}
{{- end }}
