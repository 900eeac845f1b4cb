apiVersion: apps/v1
kind: {{ include "topostream.workloadKind" . }}
metadata:
  name: {{ include "topostream.name" . }}
  {{ include "topostream.namespace" . }}
  {{ include "topostream.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "topostream.selector" . }}
  template: {{- include "topostream.pod" . | nindent 4 }}
  {{- if .Values.storage.persistent }}
  serviceName: {{ include "topostream.name" . }}
  podManagementPolicy: Parallel # A replica that cannot start must not keep the others back.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
  {{- end }}
