{{/* A release named topostream gets the names of the plain manifests. */}}
{{- define "topostream.name" -}}
{{- contains "topostream" .Release.Name | ternary .Release.Name (printf "%s-topostream" .Release.Name) -}}
{{- end -}}

{{- define "topostream.prefix" -}}
{{- .Values.prefix | default (include "topostream.name" .) -}}
{{- end -}}

{{- define "topostream.workloadKind" -}}
{{- .Values.storage.persistent | ternary "StatefulSet" "Deployment" -}}
{{- end -}}

{{/* A selector cannot be changed, so this stays as in the first release's Deployment. */}}
{{- define "topostream.selector" -}}
{app: {{ include "topostream.name" . }}}
{{- end -}}

{{- define "topostream.labels" -}}
labels: {app: {{ include "topostream.name" . }}, app.kubernetes.io/name: topostream}
{{- end -}}

{{- define "topostream.namespace" -}}
namespace: {{ .Release.Namespace | quote }}
{{- end -}}
