{{- if .Values.flowSchema -}}
# A Lease's renewal must not queue behind our lists, or behind other service accounts' requests.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "topostream.name" . }}-leases
  {{ include "topostream.labels" . }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250 # After Kubernetes' own schemas for leader election, and before service-accounts
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "topostream.name" . }}, {{ include "topostream.namespace" . }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ quote .Release.Namespace }}]
{{- end }}
