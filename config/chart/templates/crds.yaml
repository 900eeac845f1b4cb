{{- /*
These kinds are other projects', so we only create those that are missing.

They are hooks, since Helm never changes or deletes a hook's CRD later, and another project may replace ours at any
time. The folder crds/ would not do: Helm 4 applies it over the definitions that exist.

A kind that another scheduler has in its own group is left out too, or `kubectl get podgroups` could come to mean ours.
Without a cluster to look at, as in `helm template`, none is known to be missing.
*/ -}}
{{- if and .Values.crds (lookup "v1" "Namespace" "" "kube-system") -}}
{{- $served := join " " .Capabilities.APIVersions -}}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" -}}
{{- $crd := $.Files.Get $path | fromYaml -}}
{{- $inAnyGroup := regexMatch (printf `(^| )scheduling\.[^ ]+/%s( |$)` $crd.spec.names.kind) $served -}}
{{- if not (or $inAnyGroup (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name)) }}
---
{{ dict "metadata" (dict "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade")) | merge $crd | toYaml }}
{{- end -}}
{{- end -}}
{{- end }}
