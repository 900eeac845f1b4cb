apiVersion: v1
kind: Service
metadata:
  name: {{ include "topostream.name" . }}
  {{ include "topostream.namespace" . }}
  {{ include "topostream.labels" . }}
spec:
  selector: {{ include "topostream.selector" . }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
    {{- if .Values.page.expose }}
    - {name: page, port: 8464, targetPort: page}
    {{- end }}
