{{- if include "flowsight.ownRedis" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "flowsight.metadata" (list . "redis") | nindent 2 }}
spec:
  # Agents leave out their traffic to Redis by its address, so its name must give the address that is on the wire.
  clusterIP: None
  selector:
    {{- include "flowsight.selector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "flowsight.metadata" (list . "redis") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "flowsight.fullname" . }}-redis
  selector:
    {{- include "flowsight.matchLabels" (list . "redis") | nindent 4 }}
  template:
    {{- include "flowsight.podHead" (list . "redis") | nindent 4 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [redis-server]
          args: [--dir, /data, --appendonly, "yes", --save, "", --requirepass, $(REDISCLI_AUTH)]
          env:
            {{- include "flowsight.fromSecret" (list "REDISCLI_AUTH" (include "flowsight.secret" .) "redis-password") | nindent 12 }}
            {{- include "flowsight.env" .Values.redis.env | trim | nindent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [redis-cli, -e, ping]}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket: {port: redis}
            failureThreshold: 6
          resources: {{ .Values.redis.resources | default dict | toJson }}
          securityContext:
            {{- include "flowsight.confined" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.redis.persistence.size }}}
{{- end }}
