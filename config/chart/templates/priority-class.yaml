{{- if not .Values.priorityClassName -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "topostream.name" . }}
  {{ include "topostream.labels" . }}
value: 1000000000 # No class of a user's can be higher.
preemptionPolicy: Never # An install or an upgrade must not end someone's job.
description: For the scheduler itself, so that no pod that it schedules can preempt it.
{{- end }}
