{{- $name := include "topostream.name" . -}}
{{- $roles := list "reader" "binder" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{ include "topostream.namespace" . }}
  {{ include "topostream.labels" . }}
---
# All that `topostream record --kubeconfig` needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-reader
  {{ include "topostream.labels" . }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [scheduling.koordinator.sh]
    resources: [devices, clusternetworktopologies, reservations]
    verbs: [list, watch]
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.sigs.k8s.io, scheduling.x-k8s.io]
    resources: [elasticquotas]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh, scheduling.run.ai]
    resources: [queues]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-binder
  {{ include "topostream.labels" . }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]  # Preemption deletes its victims, as kube-scheduler does.
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status, persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  {{- if .Values.rbac.resourceClaims }}
  # The rest is only for Dynamic Resource Allocation.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]  # Kubernetes asks for the second from 1.36 on.
    verbs: [update, patch]
  # If a DeviceClass serves a pod's extended resources, we make the pod's claim, and the pod owns it.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
  {{- end }}
{{- if .Values.rbac.tainter }}
{{- $roles = append $roles "tainter" }}
---
# Optional. While room is cleared for a pod, a taint keeps other schedulers off its node; see docs/preemption.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-tainter
  {{ include "topostream.labels" . }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
{{- end }}
{{- if .Values.rbac.enqueuer }}
{{- $roles = append $roles "enqueuer" }}
---
# Optional. Jobs with a Volcano PodGroup get no pods until we have admitted it; see docs/gangs.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-enqueuer
  {{ include "topostream.labels" . }}
rules:
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
  - apiGroups: [batch.volcano.sh, kubeflow.org]
    resources: [jobs, pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs]
    verbs: [get]
{{- end }}
{{- if .Values.rbac.quotaStatus }}
{{- $roles = append $roles "quota-status" }}
---
# Optional. It lets us write each ElasticQuota's status.used; see docs/teams.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-quota-status
  {{ include "topostream.labels" . }}
rules:
  - apiGroups: [scheduling.sigs.k8s.io]
    resources: [elasticquotas]  # Koordinator's CRD has no status subresource, so this right covers the spec too.
    verbs: [patch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [elasticquotas/status]
    verbs: [patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-leases
  {{ include "topostream.namespace" . }}
  {{ include "topostream.labels" . }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-leases
  {{ include "topostream.namespace" . }}
  {{ include "topostream.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-leases}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, {{ include "topostream.namespace" . }}}
{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-{{ . }}
  {{ include "topostream.labels" $ }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-{{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, {{ include "topostream.namespace" $ }}}
{{- end }}
