apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "topostream.name" . }}-policy
  {{ include "topostream.namespace" . }}
  {{ include "topostream.labels" . }}
data:
  policy.yaml: | {{- toYaml .Values.policy | nindent 4 }}
