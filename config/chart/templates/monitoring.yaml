{{- $name := include "topostream.name" . -}}
{{- $ours := (include "topostream.labels" . | fromYaml).labels -}}
{{- with .Values.monitoring }}
{{- if .serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  {{ include "topostream.namespace" $ }}
  labels: {{ merge dict .labels $ours | toJson }}
spec:
  selector:
    matchLabels: {{ include "topostream.selector" $ }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  {{ include "topostream.namespace" $ }}
  labels: {{ merge dict .labels $ours | toJson }}
spec: {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  {{ include "topostream.namespace" $ }}
  labels: {{ merge dict .dashboardLabels $ours | toJson }}
data:
  topostream.json: | {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
