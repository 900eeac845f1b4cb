# For clusters without Koordinator, which brings a fuller definition of its own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.sigs.k8s.io
  annotations:
    # The API server refuses a group under k8s.io without this.
    api-approved.kubernetes.io: unapproved, as the capacity scheduling plugin first defined it
spec:
  group: scheduling.sigs.k8s.io
  scope: Namespaced
  names: {kind: ElasticQuota, plural: elasticquotas, singular: elasticquota, shortNames: [eq, eqs]}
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
                min: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                max: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
