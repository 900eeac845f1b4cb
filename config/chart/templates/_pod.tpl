{{- define "topostream.pod" -}}
{{- $name := include "topostream.name" . -}}
{{- $embedded := not .Values.kafka.brokers -}}
{{- $scratch := and $embedded (not .Values.storage.persistent) | ternary "scratch,data" "scratch" -}}
{{- $secrets := include "topostream.kafkaSecrets" . | fromYaml -}}
metadata:
  {{- include "topostream.labels" . | nindent 2 }}
  annotations:
    {{- /* Without this, cluster-autoscaler would never remove the node that we run on. */}}
    {{- $evictable := dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" $scratch }}
    {{- mergeOverwrite $evictable .Values.podAnnotations | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ $name }}
  priorityClassName: {{ .Values.priorityClassName | default $name | quote }}
  enableServiceLinks: false # A Service named topostream-kafka would otherwise set our variables.
  securityContext: {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with .Values.nodeSelector }}
  nodeSelector: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .Values.tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  affinity:
    {{- with .Values.affinity }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {{ include "topostream.selector" . }}
    {{- end }}
  containers:
    - name: topostream
      image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - run
        - --policy=/etc/topostream/policy.yaml
        - --lease-namespace={{ .Release.Namespace }}
        {{- if $embedded }}
        - --data-limit={{ include "topostream.dataLimit" . }}
        {{- end }}
        {{- range $option := list "replication" "partitions" }}
        {{- with get $.Values.kafka $option }}
        - --{{ $option }}={{ . }}
        {{- end }}
        {{- end }}
      env: {{- include "topostream.env" . | trim | nindent 8 }}
      {{- with .Values.envFrom }}
      envFrom: {{- toYaml . | nindent 8 }}
      {{- end }}
      ports:
        - {name: metrics, containerPort: 9464}
        {{- if .Values.page.expose }}
        - {name: page, containerPort: 8464}
        {{- end }}
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        timeoutSeconds: 10
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        timeoutSeconds: 10
      resources: {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: policy, mountPath: /etc/topostream, readOnly: true}
        - {name: scratch, mountPath: /tmp}
        {{- if $embedded }}
        - {name: data, mountPath: /var/lib/topostream}
        {{- end }}
        {{- range $volume, $_ := $secrets }}
        - {name: {{ $volume }}, mountPath: /etc/topostream-{{ $volume }}, readOnly: true}
        {{- end }}
  volumes:
    - name: policy
      configMap: {name: {{ $name }}-policy}
    - name: scratch
      emptyDir: {}
    {{- if and $embedded (not .Values.storage.persistent) }}
    - name: data
      emptyDir: {sizeLimit: {{ .Values.storage.size }}}
    {{- end }}
    {{- range $volume, $secret := $secrets }}
    - name: {{ $volume }}
      {{- if $secret.audience }}
      projected:
        sources:
          - serviceAccountToken: {audience: {{ toJson $secret.audience }}, path: token}
      {{- else }}
      secret:
        secretName: {{ quote $secret.name }}
        items:
          {{- /* Only these keys, since a CA's Secret may hold its private key too. */}}
          {{- range $secret.files }}
          - {key: {{ . }}, path: {{ . }}}
          {{- end }}
      {{- end }}
    {{- end }}
{{- end -}}

{{/* Half of the volume. The rest is for the write-ahead log, and for what is written between two trims. */}}
{{- define "topostream.dataLimit" -}}
{{- $size := .Values.storage.size -}}
{{- regexFind "[0-9]+" $size | mul 512 }}{{ hasSuffix "Gi" $size | ternary "Mi" "Ki" -}}
{{- end -}}
