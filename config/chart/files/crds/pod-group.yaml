# For clusters without Koordinator, which brings a fuller definition of its own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.sigs.k8s.io
  annotations:
    # The API server refuses a group under k8s.io without this.
    api-approved.kubernetes.io: unapproved, as the coscheduling plugin first defined it
spec:
  group: scheduling.sigs.k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                minMember: {type: integer}
                scheduleTimeoutSeconds: {type: integer}
                minResources: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
