{{/* (list $ TAG), where an empty tag is the release's. */}}
{{- define "flowsight.image" -}}
{{- $root := first . -}}
{{ $root.Values.image.repository }}:{{ last . | default $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* What the Restricted Pod Security Standard asks of a container, and a read-only root. */}}
{{- define "flowsight.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* (list VARIABLE SECRET KEY) */}}
{{- define "flowsight.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom: {secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}}
{{- end }}

{{/* A map of variables, each a string or {valueFrom: ...}. Those left empty are left to the TOML file. */}}
{{- define "flowsight.env" -}}
{{- range $name, $value := . }}
{{- if kindIs "map" $value }}
- {{ merge (dict "name" $name) $value | toJson }}
{{- else if $value }}
- {{ dict "name" $name "value" (toString $value | replace "$" "$$") | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* The start of a pod's template, up to its containers. Takes (list $ COMPONENT). */}}
{{- define "flowsight.podHead" -}}
{{- $root := first . }}
{{- $role := last . }}
{{- $own := get $root.Values $role | default dict -}}
metadata:
  {{- /* No version among them, or every upgrade would restart Redis and the roles that are held back. */}}
  labels:
    {{- merge (include "flowsight.selector" . | fromYaml) ($own.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- if ne $role "redis" }}
    checksum/settings: {{ list $root.Values.config $root.Values.redis.external.url | toJson | sha256sum | quote }}
    {{- end }}
    {{- with $own.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  serviceAccountName: {{ include "flowsight.serviceAccount" $root }}
  automountServiceAccountToken: false
  {{- /* They would be named FLOWSIGHT_*, as options are. */}}
  enableServiceLinks: false
  {{- with $root.Values.image.pullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- range $key, $value := pick $own "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  securityContext:
    seccompProfile: {type: RuntimeDefault}
    {{- if eq $role "agent" }}
    runAsUser: 0
    runAsGroup: 0
    {{- else }}
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    {{- end }}
{{- end }}

{{/*
A role's pod. Takes a dict of:
  root, role    the chart's context, and the role's key in the values
  args, env     its command line, and a map of its variables
  tokens        from variable to key in the Secret
  redis, model  whether it uses them
  image, resources, claim    optional
*/}}
{{- define "flowsight.pod" -}}
{{- $values := .root.Values }}
{{- $own := get $values .role }}
{{- $name := include "flowsight.fullname" .root }}
{{- $secret := include "flowsight.secret" .root }}
{{- $isAgent := eq .role "agent" }}
{{- $port := $own.port | default 8000 | int }}
{{- $volumes := list (dict "name" "tmp" "path" "/tmp" "source" (dict "emptyDir" (dict "sizeLimit" "2Gi"))) }}
{{- $env := .env | default dict }}
{{- if $values.config }}
  {{- $volumes = append $volumes (dict "name" "config" "path" "/etc/flowsight" "source" (dict "configMap" (dict "name" $name))) }}
  {{- $_ := set $env "FLOWSIGHT_CONFIG" "/etc/flowsight/flowsight.toml" }}
{{- end }}
{{- if and $values.model.path (not $values.model.volume) }}
  {{- fail "model.path needs model.volume" }}
{{- else if and .model $values.model.volume }}
  {{- /* No subPath: it would keep a changed checkpoint from reaching a running pod. */}}
  {{- $volumes = append $volumes (dict "name" "model" "path" "/mnt/model" "source" $values.model.volume) }}
  {{- $_ := set $env "FLOWSIGHT_MODEL" (printf "/mnt/model/%s" $values.model.path | clean) }}
{{- end }}
{{- if and .redis $values.redis.external.caSecret }}
  {{- $source := dict "secret" (dict "secretName" $values.redis.external.caSecret) }}
  {{- $volumes = append $volumes (dict "name" "redis-ca" "path" "/etc/flowsight-redis" "source" $source) }}
{{- end }}
{{- with .claim }}
  {{- $source := dict "persistentVolumeClaim" (dict "claimName" .) }}
  {{- $volumes = append $volumes (dict "name" "state" "path" "/var/lib/flowsight" "source" $source) }}
{{- end }}
{{- range $variable, $value := $own.env }}
  {{- if has $variable (list "FLOWSIGHT_LISTEN" "FLOWSIGHT_TOKEN" "FLOWSIGHT_READ_TOKEN" "FLOWSIGHT_REDIS") }}
    {{- fail (printf "%s.env: the chart sets %s; see existingSecret and redis.external" $.role $variable) }}
  {{- end }}
  {{- $_ := set $env $variable $value }}
{{- end }}
{{- include "flowsight.podHead" (list .root .role) }}
  {{- if $isAgent }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- else if hasKey $own "replicas" }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        {{- include "flowsight.matchLabels" (list .root .role) | nindent 8 }}
  {{- end }}
  containers:
    - name: {{ .role }}
      image: {{ .image | default (include "flowsight.image" (list .root $own.imageTag)) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: {{ toJson .args }}
      env:
        {{- if $isAgent }}
        - name: NODE_IP
          valueFrom: {fieldRef: {fieldPath: status.hostIP}}
        - name: FLOWSIGHT_LISTEN
          value: "{{ $values.ipv6 | ternary "[$(NODE_IP)]" "$(NODE_IP)" }}:{{ $port }}"
        {{- else }}
        - name: FLOWSIGHT_LISTEN
          value: "{{ $values.ipv6 | ternary "[::]" "0.0.0.0" }}:{{ $port }}"
        {{- end }}
        {{- range $variable, $key := .tokens }}
        {{- include "flowsight.fromSecret" (list $variable $secret $key) | nindent 8 }}
        {{- end }}
        {{- if and .redis (include "flowsight.ownRedis" .root) }}
        {{- include "flowsight.fromSecret" (list "REDIS_PASSWORD" $secret "redis-password") | nindent 8 }}
        - name: FLOWSIGHT_REDIS
          value: redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379
        {{- else if .redis }}
        {{- $holder := $values.redis.external.existingSecret | default (printf "%s-redis" $name) }}
        {{- include "flowsight.fromSecret" (list "FLOWSIGHT_REDIS" $holder "redis-url") | nindent 8 }}
        {{- end }}
        {{- include "flowsight.env" $env | trim | nindent 8 }}
      ports:
        - {name: http, containerPort: {{ $port }}}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 1
        failureThreshold: 180
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 5
        timeoutSeconds: 3
      {{- /* Slow to give up: a restart costs an agent its buffer, and a busy role answers late. */}}
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      resources: {{ .resources | default $own.resources | default dict | toJson }}
      securityContext:
        {{- $context := include "flowsight.confined" . | fromYaml }}
        {{- if $isAgent }}
        # An added capability works for root only. The agent opens its sockets, and then becomes nobody, with none.
        {{- $_ := set $context.capabilities "add" (list "NET_RAW" "SETGID" "SETUID") }}
        {{- end }}
        {{- toYaml $context | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        {{- range $volumes }}
        - {name: {{ .name }}, mountPath: {{ .path }}, readOnly: {{ not (has .name (list "tmp" "state")) }}}
        {{- end }}
  volumes:
    {{- range $volumes }}
    - {{ merge (dict "name" .name) .source | toJson }}
    {{- end }}
{{- end }}
