{{- if .Values.disruptionBudget -}}
# A drain takes one replica at a time. It is never blocked by a lone replica, or by one that is not ready.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "topostream.name" . }}
  {{ include "topostream.namespace" . }}
  {{ include "topostream.labels" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "topostream.selector" . }}
{{- end }}
